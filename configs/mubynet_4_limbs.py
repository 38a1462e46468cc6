"""The paper's MubyNet, stage 4 of 5: the limb scores, on COCO.

python train.py configs/mubynet_4_limbs.py --workdir runs/mubynet_4

We have not run this.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.mubynet_task import MubyNetTask

_base = load_recipe(Path(__file__).with_name("mubynet_1_joints.py"))
assert isinstance(_base.task, MubyNetTask)

recipe = replace(
    _base,
    task=replace(_base.task, trains=("limbs",), start_from="runs/mubynet_3/model"),
    run=replace(_base.run, steps=50_000),
)
