"""A check of the whole network: from an ImageNet ResNet-18, learn 16 photos by heart.

python data/first_photos.py data/coco/annotations/person_keypoints_train2017.json \\
    data/coco/annotations/person_keypoints_16.json
python train.py configs/hg_rcnn_overfit.py --workdir runs/overfit
python eval.py coco --annotations data/coco/annotations/person_keypoints_16.json \\
    --images data/coco/train2017 --model runs/overfit/model

The paper has no such figure. Run in full on 16 photos of val2017, it reached AP 80.6.
"""

from mp3d_jax.datasets.coco import Coco
from mp3d_jax.datasets.whole_photos import NO_AUGMENTATION
from mp3d_jax.models.backbones.resnet import RESNET_18
from mp3d_jax.models.detection.faster_rcnn import FasterRcnnConfig
from mp3d_jax.models.hg_rcnn import HgRcnnConfig
from mp3d_jax.models.keypoints.roi_head import RoiHeadConfig
from mp3d_jax.training.rcnn_losses import Sampling
from mp3d_jax.training.rcnn_task import RcnnTask
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

_PHOTOS = Coco("coco/annotations/person_keypoints_16.json", "coco/train2017")
_SIDE_PX = 256

recipe = Recipe(
    task=RcnnTask(
        train=_PHOTOS,
        held_out=_PHOTOS,
        network=HgRcnnConfig(
            FasterRcnnConfig(
                RESNET_18,
                channels=48,
                box_head_width=256,
                proposals=100,
                short_side_px=_SIDE_PX,
                long_side_px=_SIDE_PX,
            ),
            RoiHeadConfig(convs=2, channels=128, hourglass_channels=32),
        ),
        imagenet="timm/resnet18.a1_in1k",
        frozen_stages=2,
        canvas_px=_SIDE_PX,
        slots=16,
        augmentation=NO_AUGMENTATION,
        sampling=Sampling(anchors=128, proposals=200, rois=64, keypoint_rois=8),
    ),
    run=Run(steps=1600, batch_size=1, log_every=80, save_every=400, evaluate_every=2000),
    optimiser=Optimiser(learning_rate=1e-3, warmup_share=0.05, decay_share=0.6),
)
