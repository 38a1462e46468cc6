"""HG-RCNN's COCO experiment: ResNeXt-101, the hourglass head, SGD at 0.02 on batches of 16.

python train.py configs/hg_rcnn_coco.py --workdir runs/hg_rcnn

The paper (Tables 6 and 7): keypoint AP 63.5 and person box AP 55.4 on val2017.
We have not run this in full. The paper gives no schedule; this is Detectron's 90,000 steps for
keypoints, doubled because the photos without people are trained on too.
"""

from mp3d_jax.datasets.coco import Coco
from mp3d_jax.models.backbones.resnet import RESNEXT_101_32X8D
from mp3d_jax.models.detection.faster_rcnn import FasterRcnnConfig
from mp3d_jax.models.hg_rcnn import HgRcnnConfig
from mp3d_jax.training.rcnn_task import RcnnTask
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

recipe = Recipe(
    task=RcnnTask(
        train=Coco("coco/annotations/person_keypoints_train2017.json", "coco/train2017"),
        held_out=Coco("coco/annotations/person_keypoints_val2017.json", "coco/val2017"),
        network=HgRcnnConfig(FasterRcnnConfig(RESNEXT_101_32X8D)),
        imagenet="timm/resnext101_32x8d.tv_in1k",
        aspects=(4 / 3, 3 / 2),
    ),
    run=Run(steps=180_000, batch_size=16, save_every=2500, evaluate_every=5000),
    optimiser=Optimiser(
        method="sgd",
        learning_rate=0.02,
        weight_decay=1e-4,
        warmup_share=1 / 180,
        drop_shares=(2 / 3, 8 / 9),
        clip_norm=10.0,
    ),
)
