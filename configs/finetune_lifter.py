"""The shipped lifter, trained further on your own 3D labels, with any joints that they add.

python train.py configs/finetune_lifter.py --workdir runs/my_lifter \\
    --task.sources.0.reader.annotations mine/labels.json --task.sources.0.reader.images mine/photos

data/README.md gives the layout of the labels.
"""

from mp3d_jax.datasets.coco import Coco
from mp3d_jax.models.lifter import LifterConfig
from mp3d_jax.training.keypoint_task import Source
from mp3d_jax.training.pose3d_task import PhotoLifterTask
from mp3d_jax.training.recipe import Optimiser, Recipe, Run
from mp3d_jax.weights.folder import parse_config, read_folder

recipe = Recipe(
    task=PhotoLifterTask(
        sources=(Source(Coco("labels.json", "photos"), held_out=0.1),),
        lifter=parse_config(LifterConfig, read_folder("default").parts["lifter"].config),
        start_from="default",
        distillation_weight=1.0,
    ),
    run=Run(steps=2000, batch_size=128, log_every=100, save_every=500, evaluate_every=250),
    optimiser=Optimiser(learning_rate=2e-4, warmup_share=0.05),
)
