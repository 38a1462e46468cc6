"""The shipped crop network: that of keypoints_sparse.py, trained on with photos that it labelled.

python train.py configs/keypoints_distilled.py --workdir runs/keypoints_distilled

The teacher reads large crops and their mirror images. Half of the student's are small.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.keypoint_task import KeypointTask, Source
from mp3d_jax.training.model_labels import ModelLabelled
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

_before = load_recipe(Path(__file__).with_name("keypoints_sparse.py")).task
assert isinstance(_before, KeypointTask)
_START = "runs/keypoints_sparse/model"
_SHARES = zip(_before.sources, (0.37, 0.24, 0.03, 0.05), strict=True)
_UNLABELLED = Source(ModelLabelled("stanford40", _START, every=2), share=0.31)

recipe = Recipe(
    task=replace(
        _before,
        sources=(*(replace(x, share=share) for x, share in _SHARES), _UNLABELLED),
        start_from=_START,
        averaged_with=(),
        network=replace(_before.network, small_box_px=80),
        augmentation=replace(_before.augmentation, low_resolution_chance=0.1),
        small_every=2,
        small_low_resolution_chance=0.4,
    ),
    run=Run(steps=2600, batch_size=16, seed=4, save_every=200, evaluate_every=650),
    optimiser=Optimiser(
        learning_rate=4e-4, weight_decay=0.02, schedule="cosine", decay_share=1.0, ema_decay=0.995
    ),
)
