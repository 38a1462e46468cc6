"""The shipped camera network, from CMU and HDM05 motion capture staged as random shots.

python train.py configs/camera.py --workdir runs/camera
"""

from mp3d_jax.datasets.mocap import AsfAmc
from mp3d_jax.training.camera_task import CameraTask
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

recipe = Recipe(
    task=CameraTask(AsfAmc("mocap/asf_amc.tar.xz"), held_out_subjects=("02", "HDM_mm")),
    run=Run(steps=10_000, batch_size=48, log_every=500, save_every=1000, evaluate_every=2000),
    optimiser=Optimiser(learning_rate=2e-3, weight_decay=0.05),
)
