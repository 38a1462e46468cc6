"""The shipped dense head: that of dense_head.py, trained on with photos that DETR labelled.

python train.py configs/dense_head_distilled.py --workdir runs/dense_head_distilled

DETR boxes people well where they are large, and the mosaics then shrink and turn them.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.dense_head_task import DenseHeadTask
from mp3d_jax.training.keypoint_task import Source
from mp3d_jax.training.model_labels import ModelLabelled
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

_before = load_recipe(Path(__file__).with_name("dense_head.py")).task
assert isinstance(_before, DenseHeadTask)
_UNLABELLED = ModelLabelled("stanford40", "runs/keypoints_sparse/model", every=2)

recipe = Recipe(
    task=replace(
        _before,
        sources=(replace(_before.sources[0], share=0.66),),
        with_bystanders=(
            replace(_before.with_bystanders[0], share=0.14),
            Source(_UNLABELLED, share=0.2),
        ),
        start_from="runs/dense_head/model",
    ),
    run=Run(steps=2400, batch_size=4, seed=1, save_every=200, evaluate_every=1200),
    optimiser=Optimiser(
        learning_rate=1.2e-3, weight_decay=0.05, schedule="cosine", decay_share=0.9, ema_decay=0.997
    ),
)
