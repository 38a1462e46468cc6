"""The paper's MubyNet, stage 1 of 5: VGG-16 and the 2D maps, on COCO.

python train.py configs/mubynet_1_joints.py --workdir runs/mubynet_1

We have not run this. The paper gives no sizes for its stages, and no schedule.
"""

from mp3d_jax.datasets.coco import Coco
from mp3d_jax.models.mubynet.encoder import EncoderConfig, Stage
from mp3d_jax.models.mubynet.network import GroupingConfig
from mp3d_jax.models.mubynet.trees import H36M_TREE
from mp3d_jax.training.mubynet_task import MubyNetTask, Photos
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

_COCO = Coco("coco/annotations/person_keypoints_train2017.json", "coco/train2017")

recipe = Recipe(
    task=MubyNetTask(
        sources=(Photos(_COCO, held_out=256),),
        encoder=EncoderConfig(
            stages=(Stage((128, 128, 128, 128), (128, 128, 128)),) * 6,
            tree=H36M_TREE,
            trunk="vgg",
            channels=128,
            logistic=False,
            canvas_px=(656, 496),
        ),
        grouping=GroupingConfig(channels=128, samples=10, width=256),
        trains=("joints",),
        imagenet="timm/vgg16.tv_in1k",
        midpoints=(
            ("pelvis", "left_hip", "right_hip"),
            ("neck", "left_shoulder", "right_shoulder"),
            ("spine", "pelvis", "neck"),
        ),
        window_px=368,
    ),
    run=Run(steps=200_000, batch_size=16, save_every=2500, evaluate_every=5000),
    optimiser=Optimiser(learning_rate=2e-4, weight_decay=0.01),
)
