"""The crop network of keypoints.py, trained on with tighter and busier crops.

python train.py configs/keypoints_refined.py --workdir runs/keypoints_refined
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.datasets.person_crops import CropAugmentation
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.keypoint_task import KeypointTask
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

_first = load_recipe(Path(__file__).with_name("keypoints.py")).task
assert isinstance(_first, KeypointTask)

recipe = Recipe(
    task=replace(
        _first,
        start_from="runs/keypoints/model",
        network=replace(_first.network, margin=1.08),
        augmentation=CropAugmentation(
            log_scale=0.07, box_jitter=0.03, occluder_chance=0.15, neighbour_chance=0.15
        ),
        early_crops=((0.5, 140, 238),),
        similarity_weight=1.5,
    ),
    run=Run(steps=3400, batch_size=16, seed=1, save_every=200, evaluate_every=850),
    optimiser=Optimiser(learning_rate=7e-4, weight_decay=0.02, decay_share=0.85),
)
