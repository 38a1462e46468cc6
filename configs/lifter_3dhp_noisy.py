"""Table 4's "MPI-INF GT + noise": lifter_3dhp_true.py with noise on its training inputs.

python -m mp3d_jax.training.cache configs/lifter_3dhp_noisy.py
python train.py configs/lifter_3dhp_noisy.py --workdir runs/lifter_3dhp_noisy

The paper: MPJPE 118.16 mm on Human3.6M. We have not run this. The noise's size is our choice.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.training.box_lifter_task import BoxLifterTask
from mp3d_jax.training.command import load_recipe

_true = load_recipe(Path(__file__).with_name("lifter_3dhp_true.py"))
assert isinstance(_true.task, BoxLifterTask)

recipe = replace(_true, task=replace(_true.task, noise_cells=1.5))
