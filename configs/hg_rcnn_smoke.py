"""A tiny HG-RCNN on generated stick figures. It needs no data and no download.

python train.py configs/hg_rcnn_smoke.py --workdir runs/smoke

The paper has no such figure. Run in full, it reaches a keypoint recall of about 0.8.
"""

from mp3d_jax.datasets.stick_figures import StickFigures
from mp3d_jax.models.backbones.resnet import ResNetConfig
from mp3d_jax.models.detection.faster_rcnn import FasterRcnnConfig
from mp3d_jax.models.hg_rcnn import HgRcnnConfig
from mp3d_jax.models.keypoints.roi_head import RoiHeadConfig
from mp3d_jax.training.rcnn_losses import Sampling
from mp3d_jax.training.rcnn_task import RcnnTask
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

recipe = Recipe(
    task=RcnnTask(
        train=StickFigures(4096),
        held_out=StickFigures(16, seed=1),
        network=HgRcnnConfig(
            FasterRcnnConfig(
                ResNetConfig(depths=(1, 1, 1, 1), bottleneck=False, stem_width=8),
                channels=16,
                box_head_width=64,
                proposals=32,
                short_side_px=96,
                long_side_px=96,
            ),
            RoiHeadConfig(convs=2, channels=32, hourglass_channels=16),
        ),
        imagenet=None,
        frozen_stages=0,
        canvas_px=96,
        slots=4,
        sampling=Sampling(anchors=64, proposals=64, rois=32, keypoint_rois=2),
    ),
    run=Run(steps=200, batch_size=2, log_every=20, save_every=100),
    optimiser=Optimiser(learning_rate=4e-3, warmup_share=0.05, decay_share=0.5),
)
