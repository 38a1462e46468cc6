"""The paper's MubyNet, stage 5 of 5: the attention that decodes poses, on Panoptic.

python train.py configs/mubynet_5_attention.py --workdir runs/mubynet_5

The paper (Table 2): MPJPE 58.4 mm on Human80K. We have not run this.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.mubynet_task import MubyNetTask

_base = load_recipe(Path(__file__).with_name("mubynet_3_panoptic.py"))
assert isinstance(_base.task, MubyNetTask)

recipe = replace(
    _base,
    task=replace(_base.task, trains=("attention",), start_from="runs/mubynet_4/model"),
    run=replace(_base.run, steps=20_000),
)
