"""The shipped crop network and lifter, trained together through placement on your own 3D labels.

python train.py configs/finetune_3d.py --workdir runs/my_3d \\
    --task.sources.0.reader.annotations mine/labels.json --task.sources.0.reader.images mine/photos

data/README.md gives the layout of the labels.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.pose3d_task import ChainTask, PhotoLifterTask

_keypoints = load_recipe(Path(__file__).with_name("finetune.py"))
_lifter = load_recipe(Path(__file__).with_name("finetune_lifter.py")).task
assert isinstance(_lifter, PhotoLifterTask)

recipe = replace(
    _keypoints,
    task=ChainTask(**vars(_keypoints.task), lifter=_lifter.lifter),
    optimiser=replace(_keypoints.optimiser, learning_rate=2e-4),
)
