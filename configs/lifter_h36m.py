"""HG-RCNN's lifter on Human3.6M, from the 2D joints that the COCO-trained network finds there.

python -m mp3d_jax.training.cache configs/lifter_h36m.py
python train.py configs/lifter_h36m.py --workdir runs/lifter_h36m

The paper (Tables 3 and 4): MPJPE 73.0 mm on subjects 9 and 11. We have not run this.
It gives the optimiser and its drop after 40 epochs. The batch size and the 60 epochs are ours.
"""

import math

from mp3d_jax.datasets.human36m import Human36m
from mp3d_jax.datasets.pose_pairs import PosePairs
from mp3d_jax.geometry.skeletons import H36M
from mp3d_jax.models.box_lifter import BoxLifterConfig
from mp3d_jax.training.box_lifter_task import BoxLifterTask
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

_DETECTIONS = "detections/hg_rcnn"
_POSES = 312_364  # At 10 Hz from four cameras, by the frame counts in metadata.xml.
_EPOCHS, _BATCH = 60, 64

recipe = Recipe(
    task=BoxLifterTask(
        train=PosePairs(Human36m("h36m", subjects=(1, 5, 6, 7, 8)), _DETECTIONS),
        held_out=PosePairs(Human36m("h36m", subjects=(9, 11)), _DETECTIONS),
        network=BoxLifterConfig(H36M.joints),
    ),
    run=Run(
        steps=_EPOCHS * _POSES // _BATCH,
        batch_size=_BATCH,
        log_every=1000,
        save_every=10_000,
        evaluate_every=10_000,
    ),
    optimiser=Optimiser(
        method="rmsprop",
        learning_rate=2.5e-4,
        warmup_share=0.0,
        drop_shares=(40 / _EPOCHS,),
        clip_norm=math.inf,
    ),
    base="runs/hg_rcnn/model",
)
