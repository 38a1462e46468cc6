"""Any source of predictions, scored on any benchmark.

report = evaluate(benchmarks.mupots(folder), from_function(my_model, folder))
"""

from mp3d_jax.evaluation import benchmarks
from mp3d_jax.evaluation.reports.report import Report, evaluate
from mp3d_jax.evaluation.reports.saving import save
from mp3d_jax.evaluation.reports.tables import show
from mp3d_jax.evaluation.sources.core import from_model, from_true_joints, lifted
from mp3d_jax.evaluation.sources.functions import Batch, from_function, lifted_by_function
from mp3d_jax.evaluation.sources.stored import from_keypoints, from_poses

__all__ = [
    "Batch",
    "Report",
    "benchmarks",
    "evaluate",
    "from_function",
    "from_keypoints",
    "from_model",
    "from_poses",
    "from_true_joints",
    "lifted",
    "lifted_by_function",
    "save",
    "show",
]
