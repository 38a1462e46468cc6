"""Photos a second, beside PyTorch in the same run.

    pip install torch torchvision transformers timm
    python benchmarks/throughput.py PHOTO_FOLDER

Ours is timed from decoded pixels to placed people. The peers are timed on their networks alone,
with the same photos and as many people as our detector sends on, at our sizes of crop.
"""

import time
from collections import Counter
from collections.abc import Callable
from itertools import chain
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
import tyro

import mp3d_jax
from mp3d_jax.functional.duplicates import MIN_SCORE
from mp3d_jax.functional.keypoints import load_keypoint_stage
from mp3d_jax.inference.finder import upload
from mp3d_jax.io.media.reading import read_media
from mp3d_jax.runtime import compute_dtype, keep_freed_memory
from mp3d_jax.weights.folder import read_folder

Run = Callable[[slice], object]
_BLOCK = 10


def main(folder: Path, /, photos: int = 60, model: str = "default") -> None:
    """Time `photos` of the folder's photos, taken evenly from all of it."""
    keep_freed_memory()  # For the peers too.
    paths = sorted(folder.glob("*.jpg"))
    images = [p.pixels for p in read_media(paths[:: max(len(paths) // photos, 1)][:photos])]
    estimator = mp3d_jax.load(model)
    stage = load_keypoint_stage(read_folder(model), estimator.skeleton, compute_dtype())
    found = [estimator.first_pass.search([upload(image)])[0][0] for image in images]
    boxes = [own.take(stage.worth_a_crop(own, MIN_SCORE)) for own in found]
    people = [len(own.scores) for own in boxes]
    sizes = [stage.letterbox((0, 0, *x.shape[1::-1]))[0].size_hw[::-1].tolist() for x in images]
    crops = (stage.crops(own, np.zeros(2, int), np.zeros(len(own.scores), int)) for own in boxes)
    crop_sizes = [list(map(stage.crop_size, own.small.tolist())) for own in crops]
    runs: dict[str, Run] = {f"mp3d_jax, {compute_dtype()}": lambda s: estimator.predict(images[s])}
    for dtype in (torch.float32, torch.bfloat16):
        name = str(dtype).removeprefix("torch.")
        runs[f"transformers' trunks, {name}"] = _trunks(sizes, crop_sizes, dtype)
        runs[f"Keypoint R-CNN, {name}"] = _keypoint_rcnn(images, people, dtype)

    estimator.predict(images)  # Compiles every shape.
    seconds = dict.fromkeys(runs, 0.0)
    with torch.inference_mode():
        for run in runs.values():
            run(slice(1))
        # In turns, so that a busy spell of the machine hits all alike.
        for start in range(0, len(images), _BLOCK):
            for name, run in runs.items():
                began = time.perf_counter()
                run(slice(start, start + _BLOCK))
                seconds[name] += time.perf_counter() - began

    print(f"{len(images)} photos, {np.mean(people):.1f} people each, torch {torch.__version__}")
    ours = next(iter(seconds.values()))
    for name, total in seconds.items():
        print(
            f"{name:32} {len(images) / total:5.2f} photos/s   ours is {total / ours:.2f} times that"
        )


def _trunks(sizes: list, crop_sizes: list[list], dtype: torch.dtype) -> Run:
    detr = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    detr = detr.to(dtype, memory_format=torch.channels_last).eval()
    dinov2 = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small").to(dtype).eval()
    pixels = [
        torch.rand(1, 3, h, w, dtype=dtype).to(memory_format=torch.channels_last) for w, h in sizes
    ]
    crops = {(w, h): torch.rand(8, 3, h, w, dtype=dtype) for w, h in set(chain(*crop_sizes))}

    def run(block: slice) -> None:
        for image in pixels[block]:
            detr(image)
        for size, count in Counter(chain(*crop_sizes[block])).items():
            for done in range(0, count, 8):
                dinov2(crops[size][: count - done])

    return run


def _keypoint_rcnn(images: list[np.ndarray], people: list[int], dtype: torch.dtype) -> Run:
    """With its default sizes. Random weights cost the same, once the detections are counted."""
    torch.manual_seed(0)
    network = torchvision.models.detection.keypointrcnn_resnet50_fpn(
        weights=None, weights_backbone=None, box_score_thresh=0.0
    )
    network = network.to(memory_format=torch.channels_last).eval()
    pixels = [torch.tensor(image).permute(2, 0, 1) / 255 for image in images]

    def run(block: slice) -> None:
        with torch.autocast("cpu", dtype, enabled=dtype != torch.float32):
            for image, count in zip(pixels[block], people[block], strict=True):
                network.roi_heads.detections_per_img = count
                network([image])

    return run


if __name__ == "__main__":
    tyro.cli(main)
