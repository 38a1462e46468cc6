"""HG-RCNN and its lifter, fine-tuned together on COCO and Human3.6M, from lifter_h36m.py's export.

python train.py configs/hg_rcnn_end_to_end.py --workdir runs/end_to_end

The paper (Tables 3 and 4): MPJPE 65.2 mm, from 73.0. We have not run this.
It gives no mix, loss weight or schedule. Ours go on at the lifter's last learning rate.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.training.box_lifter_task import BoxLifterTask
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.end_to_end_task import EndToEndTask
from mp3d_jax.training.rcnn_task import RcnnTask
from mp3d_jax.training.recipe import Optimiser, Recipe

_coco = load_recipe(Path(__file__).with_name("hg_rcnn_coco.py"))
_lifter = load_recipe(Path(__file__).with_name("lifter_h36m.py")).task
assert isinstance(_coco.task, RcnnTask)
assert isinstance(_lifter, BoxLifterTask)

recipe = Recipe(
    task=EndToEndTask(
        **vars(replace(_coco.task, start_from="runs/lifter_h36m/model", imagenet=None)),
        train_3d=_lifter.train.footage,
        held_out_3d=_lifter.held_out.footage,
        lifter=_lifter.network,
    ),
    run=replace(_coco.run, steps=40_000),
    optimiser=Optimiser(method="rmsprop", learning_rate=2.5e-5, clip_norm=10.0),
    base=None,
)
