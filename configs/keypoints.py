"""The crop network's first stage: an hourglass on DINOv2-S, with low-rank changes to the trunk.

python train.py configs/keypoints.py --workdir runs/keypoints
"""

from mp3d_jax.datasets.coco import Coco
from mp3d_jax.datasets.lsp import Lsp
from mp3d_jax.models.backbones.dinov2 import Dinov2Config
from mp3d_jax.models.keypoints.crop_network import CropNetworkConfig
from mp3d_jax.training.keypoint_task import KeypointTask, Source
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

_COCO = Coco("coco/annotations/person_keypoints_train.json", "coco/train")

recipe = Recipe(
    task=KeypointTask(
        sources=(
            Source(_COCO, share=0.62, held_out=80),
            Source(Lsp("lspet"), share=0.26),
            Source(Lsp("lsp"), share=0.12),
        ),
        network=CropNetworkConfig(trunk=Dinov2Config(adapted_blocks=8, rank=32)),
        early_crops=((0.6, 112, 196), (0.85, 140, 238)),
    ),
    run=Run(steps=4000, batch_size=16, save_every=200, evaluate_every=800),
    optimiser=Optimiser(learning_rate=1e-3, weight_decay=0.02),
)
