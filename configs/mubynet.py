"""MubyNet on DINOv2-S, from the default model's crop network, with model-labelled 3D poses.

python train.py configs/mubynet.py --workdir runs/mubynet

This is the shipped one. It takes about 90 CPU-minutes with bfloat16.
"""

from mp3d_jax.datasets.coco import Coco
from mp3d_jax.datasets.lsp import Lsp
from mp3d_jax.models.backbones.dinov2 import Dinov2Config
from mp3d_jax.models.mubynet.encoder import EncoderConfig, Stage
from mp3d_jax.models.mubynet.network import GroupingConfig
from mp3d_jax.training.mubynet_task import MubyNetTask, Photos
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

recipe = Recipe(
    task=MubyNetTask(
        sources=(
            # The crop network has not seen these 80 either.
            Photos(Coco("coco/annotations/person_keypoints_train.json", "coco/train"), 0.72, 80),
            Photos(Lsp("lspet"), 0.19, bystanders=True),
            Photos(Lsp("lsp"), 0.09, bystanders=True),
        ),
        encoder=EncoderConfig(
            stages=(Stage((64, 96, 128, 128), (80,)), Stage((32, 64), (80,))),
            dinov2=Dinov2Config(adapted_blocks=8, rank=16),
        ),
        grouping=GroupingConfig(fewest_joints=4),  # Three are often one stray leg.
        start_from="default",
        labeller="default",
        early_windows=((0.6, 224), (0.88, 308)),
    ),
    run=Run(steps=4000, batch_size=4, save_every=200, evaluate_every=2000),
    optimiser=Optimiser(learning_rate=8e-4, weight_decay=0.02),
)
