"""The last stage of the shipped lifter: it reads which way is up, and sees more floor work.

python train.py configs/lifter_gravity.py --workdir runs/lifter_gravity
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.lifter_task import LifterTask
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

_before = load_recipe(Path(__file__).with_name("lifter_photos.py")).task
assert isinstance(_before, LifterTask)

recipe = Recipe(
    task=replace(
        _before,
        start_from="runs/lifter_photos/model",
        network=replace(_before.network, reads_gravity=True),
        floor_weight=4.0,
        posture_share=0.28,
    ),
    run=Run(steps=8000, batch_size=1024, seed=4, log_every=500, evaluate_every=4000),
    optimiser=Optimiser(learning_rate=7e-4, weight_decay=0.05, decay_share=0.9, ema_decay=0.997),
)
