"""The shipped crop network, trained further on your own photos, with any joints that they add.

python train.py configs/finetune.py --workdir runs/mine \\
    --task.sources.0.reader.annotations mine/labels.json --task.sources.0.reader.images mine/photos

The labels are in COCO's layout. Paths are absolute, or within --data.
"""

from mp3d_jax.datasets.coco import Coco
from mp3d_jax.datasets.person_crops import CropAugmentation
from mp3d_jax.models.keypoints.crop_network import CropNetworkConfig
from mp3d_jax.training.keypoint_task import KeypointTask, Source
from mp3d_jax.training.recipe import Optimiser, Recipe, Run
from mp3d_jax.weights.folder import parse_config, read_folder

_SHIPPED = read_folder("default").parts["keypoints"]
assert _SHIPPED.trunk is not None

recipe = Recipe(
    task=KeypointTask(
        sources=(Source(Coco("labels.json", "photos"), held_out=0.1),),
        network=parse_config(CropNetworkConfig, _SHIPPED.config),
        trunk=_SHIPPED.trunk,
        start_from="default",
        add_joints=True,
        distillation_weight=1.0,
        augmentation=CropAugmentation(log_scale=0.08, neighbour_chance=0.15),
        similarity_weight=1.5,
    ),
    run=Run(steps=1000, batch_size=16, log_every=20, save_every=200, evaluate_every=200),
    optimiser=Optimiser(learning_rate=5e-4, weight_decay=0.02, warmup_share=0.05),
)
