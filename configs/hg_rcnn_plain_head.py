"""The paper's ablation: hg_rcnn_coco.py with Mask R-CNN's plain keypoint head.

python train.py configs/hg_rcnn_plain_head.py --workdir runs/plain_head

The paper (Table 5): on MuPoTS-3D, PCK 70.1 against the hourglass's 72.4, and 61.0 against 64.1
for occluded joints. We have not run this in full.
"""

from dataclasses import replace
from pathlib import Path

from mp3d_jax.models.keypoints.roi_head import RoiHeadConfig
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.rcnn_task import RcnnTask

_paper = load_recipe(Path(__file__).with_name("hg_rcnn_coco.py"))
assert isinstance(_paper.task, RcnnTask)
_network = replace(_paper.task.network, keypoints=RoiHeadConfig(predictor="plain"))

recipe = replace(_paper, task=replace(_paper.task, network=_network))
