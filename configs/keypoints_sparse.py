"""The crop network of keypoints_large.py, trained on to read fewer patches.

python train.py configs/keypoints_sparse.py --workdir runs/keypoints_sparse

It also learns people at any angle, and people who are far away.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.datasets.coco import Coco
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.keypoint_task import KeypointTask, Source
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

_before = load_recipe(Path(__file__).with_name("keypoints_large.py")).task
assert isinstance(_before, KeypointTask)
_SHARES = zip(_before.sources, (0.45, 0.38, 0.05), strict=True)
_MORE = Coco("coco/annotations/person_keypoints_train2017_part.json", "coco/train2017")

recipe = Recipe(
    task=replace(
        _before,
        sources=(*(replace(x, share=share) for x, share in _SHARES), Source(_MORE, share=0.12)),
        start_from="runs/keypoints_large/model",
        averaged_with=(("runs/keypoints_large/model", 0.3),),
        network=replace(
            _before.network,
            crop_size_px=(224, 336),
            small_crop_size_px=(168, 252),
            small_box_px=44,
            token_share=0.6,
            margin=1.08,
        ),
        augmentation=replace(
            _before.augmentation,
            box_jitter=0.05,
            rotation_deg=25.0,
            any_angle_chance=0.1,
            low_resolution_chance=0.2,
        ),
    ),
    run=Run(steps=1050, batch_size=16, seed=3, save_every=100, evaluate_every=350),
    optimiser=Optimiser(
        learning_rate=4e-4, weight_decay=0.02, schedule="cosine", decay_share=1.0, ema_decay=0.99
    ),
)
