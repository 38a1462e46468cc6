"""The paper's MubyNet, stage 2 of 5: the 3D volume on Human80K, with the 2D maps fixed.

python train.py configs/mubynet_2_volume.py --workdir runs/mubynet_2

The paper (Table 2), with mean decoding: MPJPE 59.3 mm on Human80K and 150.3 mm on Panoptic.
We have not run this.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.datasets.human80k_photos import Human80k
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.mubynet_task import MubyNetTask, Photos

_base = load_recipe(Path(__file__).with_name("mubynet_1_joints.py"))
assert isinstance(_base.task, MubyNetTask)

recipe = replace(
    _base,
    task=replace(
        _base.task,
        sources=(Photos(Human80k(), held_out=256),),
        trains=("volume",),
        start_from="runs/mubynet_1/model",
    ),
    run=replace(_base.run, steps=100_000),
)
