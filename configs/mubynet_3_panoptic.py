"""The paper's MubyNet, stage 3 of 5: the 3D volume, fine-tuned on several people at once.

python train.py configs/mubynet_3_panoptic.py --workdir runs/mubynet_3

The paper (Table 2): MPJPE 72.1 mm on Panoptic. We have not run this.
It names the activities but not the recordings, so give your own; leave out those that are scored.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.datasets.panoptic import Panoptic
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.mubynet_task import MubyNetTask, Photos

_base = load_recipe(Path(__file__).with_name("mubynet_1_joints.py"))
assert isinstance(_base.task, MubyNetTask)

_PANOPTIC = Panoptic(
    "panoptic",
    sequences=("160224_haggling1", "160226_mafia1", "160224_ultimatum1"),
    cameras=tuple(f"00_{camera:02d}" for camera in range(31)),
    stride=30,
)

recipe = replace(
    _base,
    task=replace(
        _base.task,
        sources=(Photos(_PANOPTIC, held_out=256),),
        trains=("volume",),
        start_from="runs/mubynet_2/model",
    ),
    run=replace(_base.run, steps=50_000),
)
