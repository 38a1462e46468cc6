"""Cache a model's 2D joints on the 3D datasets of a lifter's config. Run it again to resume.

python -m mp3d_jax.training.cache configs/lifter_h36m.py --base runs/hg_rcnn/model
"""

import dataclasses
import hashlib
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from mp3d_jax.datasets.footage import Take
from mp3d_jax.datasets.pose_pairs import Cache, Pairs
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.boxes import pairwise_iou
from mp3d_jax.geometry.people import People
from mp3d_jax.inference.estimator import MIN_SCORE, load
from mp3d_jax.runtime import keep_freed_memory
from mp3d_jax.training.box_lifter_task import BoxLifterTask
from mp3d_jax.training.command import load_recipe, parse_flags
from mp3d_jax.training.recipe import Recipe
from mp3d_jax.weights.folder import read_folder

_USAGE = "usage: python -m mp3d_jax.training.cache configs/NAME.py [--FIELD VALUE ...] [--help]"
_LEAST_IOU = 0.3
"""Low, because a label's box is only a guess from its joints."""


@dataclasses.dataclass(frozen=True)
class CacheOptions:
    """Cache a model's 2D joints on the 3D datasets of a lifter's config."""

    min_score: float = MIN_SCORE
    """People who score lower are not found, as in `mp3d predict`."""


def cache_detections(recipe: Recipe, min_score: float = MIN_SCORE) -> None:
    """Run `recipe.base` over each take that is not in the task's caches yet."""
    task = recipe.task
    sources = (task.train, task.held_out) if isinstance(task, BoxLifterTask) else ()
    caches = [(s.footage, Cache(recipe.data / s.detections)) for s in sources if s.detections]
    if not caches:
        raise Mp3dError("This config reads no detections. Give one like configs/lifter_h36m.py.")
    if recipe.base is None:
        raise Mp3dError("There is no model to run. Give one as --base.")
    if not 0 <= min_score <= 1:
        raise Mp3dError(f"--min-score is {min_score}. Give a number from 0 to 1.")
    # Missing labels are reported at once, and not after the other dataset's hours.
    work = [(footage, cache, footage.takes(recipe.data)) for footage, cache in caches]
    for footage, cache, takes in work:
        footage.require([take.video for take in takes if not cache.path(footage, take).exists()])

    find = load(recipe.base).first_pass
    joints = list(find.skeleton.joints)
    settings = {"weights": _fingerprint(recipe.base), "joints": joints, "min_score": min_score}
    for footage, cache, takes in work:
        cache.claim(recipe.base, settings)
        for take in track(takes, footage.folder, console=Console(stderr=True), transient=True):
            if not cache.path(footage, take).exists():
                cache.write(footage, take, match(take, find(take.pixels(), min_score), len(joints)))
        found = sum(len(cache.read(footage, take).numbers) for take in takes)
        print(
            f"{cache.folder}: found the person in {found} of "
            f"{sum(len(take.numbers) for take in takes)} frames of {footage}"
        )


def match(take: Take, frames: Iterable[People], joints: int) -> Pairs:
    """In each frame, whoever's box overlaps the labelled person's most, if anyone's does enough."""
    rows, people = [], []
    for row, (box, seen) in enumerate(zip(take.boxes_xyxy_px(), frames, strict=False)):
        overlap = pairwise_iou(box[None], seen.box)[0]
        if len(seen) and overlap.max() >= _LEAST_IOU:
            rows.append(row)
            people.append(seen.take(np.array([overlap.argmax()])))
    return Pairs(
        take.numbers[rows],
        np.array([person.box for person in people], "f4").reshape(-1, 4),
        np.array([person.joints_image for person in people], "f4").reshape(-1, joints, 2),
        np.array([person.confidence for person in people], "f4").reshape(-1, joints),
        take.joints_camera_m[rows],
    )


def _fingerprint(model: str) -> str:
    """Of the parts that find 2D joints, so that another lifter may share the cache."""
    digest = hashlib.sha256()
    for name, part in sorted(read_folder(model).parts.items()):
        if name != "lifter":
            digest.update(repr((part.architecture, part.config, part.trunk)).encode())
            for key in sorted(part.tensors):
                digest.update(part.tensors[key].tobytes())
    return digest.hexdigest()


def main(arguments: list[str]) -> None:
    if not arguments or arguments[0].startswith("-"):
        sys.exit(_USAGE)
    try:
        recipe, options = parse_flags(load_recipe(Path(arguments[0])), arguments[1:], CacheOptions)
        cache_detections(recipe, options.min_score)
    except Mp3dError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    keep_freed_memory()
    main(sys.argv[1:])
