"""The shipped auto-encoder from joints to Anny's pose and shape, or one for your own SMPL.

python train.py configs/body.py --workdir runs/anny
python train.py configs/body.py --workdir runs/smpl --task.network.body SMPL_NEUTRAL.pkl
"""

from mp3d_jax.datasets.mocap import AsfAmc
from mp3d_jax.training.body_task import BodyTask
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

recipe = Recipe(
    task=BodyTask(AsfAmc("mocap/asf_amc.tar.xz"), held_out_subjects=("02", "HDM_mm")),
    run=Run(steps=4000, batch_size=128, log_every=250, save_every=1000, evaluate_every=4000),
    optimiser=Optimiser(learning_rate=2e-3),
    base=None,
)
