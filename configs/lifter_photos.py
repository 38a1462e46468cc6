"""The fourth stage of the shipped lifter: it learns from people's looks what their hidden legs do.

python train.py configs/lifter_photos.py --workdir runs/lifter_photos

COCO's 2D labels are weak supervision for the joints that it is not shown.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.datasets.coco import Coco
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.lifter_task import LifterTask
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

_before = load_recipe(Path(__file__).with_name("lifter_postures.py")).task
assert isinstance(_before, LifterTask)

recipe = Recipe(
    task=replace(
        _before,
        start_from="runs/lifter_postures/model",
        network=replace(_before.network, reads_posture=True),
        views=replace(_before.views, mounted_chance=0.25, blanket_chance=0.2),
        photos=Coco("coco/annotations/person_keypoints_train.json", "coco/train"),
    ),
    run=Run(steps=14_000, batch_size=1024, seed=3, log_every=500, evaluate_every=7000),
    optimiser=Optimiser(learning_rate=7e-4, weight_decay=0.05, decay_share=0.9, ema_decay=0.998),
)
