"""The first stage of the shipped lifter, from CMU and HDM05 motion capture.

python train.py configs/lifter.py --workdir runs/lifter
"""

from mp3d_jax.datasets.mocap import AsfAmc
from mp3d_jax.training.lifter_task import LifterTask
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

recipe = Recipe(
    task=LifterTask(AsfAmc("mocap/asf_amc.tar.xz"), held_out_subjects=("02", "HDM_mm")),
    run=Run(steps=10_000, batch_size=1024, log_every=500, save_every=1000, evaluate_every=2000),
    optimiser=Optimiser(learning_rate=1.5e-3, weight_decay=0.05),
)
