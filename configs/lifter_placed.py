"""The second stage of the shipped lifter: trained on through placement, with more motion.

python train.py configs/lifter_placed.py --workdir runs/lifter_placed

docs/placement.md compares it with --task.no-through-solver.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.datasets.bvh_folder import Bvh
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.lifter_task import LifterTask
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

_first = load_recipe(Path(__file__).with_name("lifter.py")).task
assert isinstance(_first, LifterTask)

recipe = Recipe(
    task=replace(
        _first,
        start_from="runs/lifter/model",
        more_motion=(Bvh("bvh"),),
        bone_weight=0.3,
        root_weight=0.5,
    ),
    run=Run(steps=5000, batch_size=1024, seed=1, log_every=500, evaluate_every=2000),
    optimiser=Optimiser(learning_rate=1e-3, weight_decay=0.05, decay_share=0.8),
)
