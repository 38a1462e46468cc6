"""The first stage of the dense head, which finds the people whom DETR misses, on its backbone.

python train.py configs/dense_head.py --workdir runs/dense_head
"""

from mp3d_jax.datasets.coco import Coco
from mp3d_jax.datasets.lsp import Lsp
from mp3d_jax.training.dense_head_task import DenseHeadTask
from mp3d_jax.training.keypoint_task import Source
from mp3d_jax.training.recipe import Optimiser, Recipe, Run
from mp3d_jax.weights.parts import DetectorConfig

_COCO = Coco("coco/annotations/person_keypoints_train.json", "coco/train")

recipe = Recipe(
    task=DenseHeadTask(
        sources=(Source(_COCO, share=0.8, held_out=160),),
        with_bystanders=(Source(Lsp("lspet"), share=0.2),),
        detector=DetectorConfig(min_box_score=0.7),
    ),
    run=Run(steps=2400, batch_size=4, save_every=200, evaluate_every=800),
    optimiser=Optimiser(
        learning_rate=2e-3, weight_decay=0.05, schedule="cosine", decay_share=0.9, ema_decay=0.995
    ),
)
