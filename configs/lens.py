"""The shipped lens network: heads on frozen DINOv2-S, and how far to trust a picture's lines.

python train.py configs/lens.py --workdir runs/lens

docs/camera.md describes the data.
"""

from mp3d_jax.training.lens_task import LensTask, Source
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

_CODE_ONLY = "the repository is {}, and does not mention its photos"

recipe = Recipe(
    task=LensTask(
        sources=(
            Source(
                "panoramas", "comcastmediatechcenter/virtual-campus-tour", 50, "no licence stated"
            ),
            Source("panoramas", "code4fukui/vr-fukui", 8, "CC BY, Code for Fukui"),
            Source("panoramas", "rm-hull/photosphere", 50, _CODE_ONLY.format("MIT")),
            Source("photos", "drewnoakes/metadata-extractor-images", 6, "free for any use"),
            Source("photos", "shane0/photography", 2, "CC0"),
            Source("photos", "ianare/exif-samples", 4, "CC BY-SA 4.0, or no licence stated"),
            Source("photos", "PwnCNC/photos", 1, _CODE_ONLY.format("GPL-3.0")),
            Source("photos", "JackDougherty/jackbikes", 7, _CODE_ONLY.format("MIT")),
            Source("photos", "duetosymmetry/so-simple-theme", 7, _CODE_ONLY.format("MIT")),
            Source("photos", "hackbinghamton/hackbinghamton.github.io", 8, "MIT"),
            Source("photos", "nycu-acm/ACM_NYCU_website", 8, _CODE_ONLY.format("BSD-3")),
            Source("photos", "huntergdavis/photo-stream", 8, _CODE_ONLY.format("MIT")),
            Source("unlabelled", "coco/train", 3, "COCO; Flickr licences, some non-commercial"),
        )
    ),
    run=Run(steps=900, batch_size=48, log_every=150, save_every=300, evaluate_every=900),
    optimiser=Optimiser(learning_rate=3e-3, weight_decay=0.4, warmup_share=0.05),
)
