"""Predictions from a user's own batched function."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike

from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation.clips import Clip
from mp3d_jax.evaluation.pose_table import PoseTable, is_someone
from mp3d_jax.evaluation.sources.core import Source, from_2d, from_images, with_camera
from mp3d_jax.geometry.skeletons import Skeleton


class Batch(NamedTuple):
    """NumPy arrays whose first axis is always as long: a short batch repeats its last frame."""

    size_px: ArrayLike
    """[batch, 2]: each image's width and height."""
    intrinsics: ArrayLike | None
    """[batch, 4]: fx, fy, cx, cy, if they are to be known."""
    images: ArrayLike | None = None
    """[batch, height, width, 3] of uint8 RGB. Smaller images lie in the top left corner."""
    joints_image: ArrayLike | None = None
    """For a lifter, in place of images: [batch, person, joint, 2]."""
    confidence: ArrayLike | None = None
    """[batch, person, joint]; 0 for a joint that is not given, and for padding."""
    box: ArrayLike | None = None
    """[batch, person, 4]."""


Function = Callable[[Batch], Any]
"""Returns a dictionary of arrays, which are named as in poses.json."""

_FIELDS = {
    "joints_image": ("joints_px", ("person", "joint", 2)),
    "joints_camera": ("joints_mm", ("person", "joint", 3)),
    "confidence": ("confidence", ("person", "joint")),
    "score": ("score", ("person",)),
    "box": ("box_xyxy_px", ("person", 4)),
    "focal": ("focal_px", ()),
}


def from_function(
    function: Function,
    folder: Path,
    *,
    joints: Sequence[str] = (),
    batch_size: int = 8,
    known_intrinsics: bool = False,
    name: str = "a function",
) -> Source:
    """A function of images. Its joints are named by `joints`, or else are the benchmark's."""

    def batches(clip: Clip, images: Iterator[np.ndarray]) -> Iterator[tuple[Batch, int]]:
        while chosen := list(itertools.islice(images, batch_size)):
            count, chosen = len(chosen), chosen + chosen[-1:] * (batch_size - len(chosen))
            sizes = np.array([image.shape[1::-1] for image in chosen], np.int32)
            canvas = np.zeros((batch_size, *sizes.max(axis=0)[::-1], 3), np.uint8)
            for place, image in zip(canvas, chosen, strict=True):
                place[: image.shape[0], : image.shape[1]] = image
            reductions = clip.sizes_px[0, 0] / sizes[:, 0]
            cameras = np.array([*map(clip.camera, reductions)], "f4") if known_intrinsics else None
            yield Batch(sizes, cameras, canvas), count

    def find(clip: Clip, images: Iterator[np.ndarray]) -> PoseTable:
        return _run(function, name, _skeleton(joints, clip), batches(clip, images))

    return from_images(with_camera(name, known_intrinsics), folder, find, max(batch_size, 16))


def lifted_by_function(
    source: Source,
    function: Function,
    *,
    joints: Sequence[str] = (),
    batch_size: int = 8,
    known_intrinsics: bool = False,
    name: str = "a function",
) -> Source:
    """A function of the 2D joints of `source`. It answers in the slots that it was given."""

    def batches(clip: Clip, people: PoseTable) -> Iterator[tuple[Batch, int]]:
        columns = np.nan_to_num(people.joints_px), people.confidence, people.box_xyxy_px
        padded = [people.padded(x, (len(clip), people.slots)) for x in columns]
        cameras = np.array([clip.camera()] * batch_size, "f4") if known_intrinsics else None
        for start in range(0, len(clip), batch_size):
            frames = np.arange(start, start + batch_size).clip(max=len(clip) - 1)
            sizes = clip.sizes_px[frames].astype(np.int32)
            batch = Batch(sizes, cameras, None, *(x[frames] for x in padded))
            yield batch, min(batch_size, len(clip) - start)

    def lift(clip: Clip, people: PoseTable) -> PoseTable:
        people = people.renamed(_skeleton(joints, clip))
        return _run(function, name, people.skeleton, batches(clip, people))

    return from_2d(source, with_camera(name, known_intrinsics), lift)


def _skeleton(joints: Sequence[str], clip: Clip) -> Skeleton:
    return Skeleton(tuple(joints)) if joints else clip.people.skeleton


def _run(
    function: Function, name: str, skeleton: Skeleton, batches: Iterator[tuple[Batch, int]]
) -> PoseTable:
    parts = []
    for batch, count in batches:
        people = _people(function(batch), batch, skeleton, name)
        parts.append((people.within(0, count), count))
    return PoseTable.joined(*zip(*parts, strict=True)).in_unit("metres", name)


def _people(result: Any, batch: Batch, skeleton: Skeleton, name: str) -> PoseTable:
    keys = set(result) if isinstance(result, Mapping) else set()
    if keys - set(_FIELDS) or not keys & {"joints_image", "joints_camera"}:
        raise Mp3dError(
            f"{name} returned {sorted(keys) or type(result).__name__}. Return a dictionary with "
            "joints_image, joints_camera or both, and any of confidence, score, box and focal."
        )
    if batch.confidence is not None:
        someone = np.any(np.asarray(batch.confidence) > 0, axis=-1)
        result = {"score": someone, "joints_image": batch.joints_image, **result}
    arrays = {key: np.asarray(values, float) for key, values in result.items()}
    people = next((values.shape[1] for values in arrays.values() if values.ndim > 1), 0)
    lengths: dict[Any, int] = {"person": people, "joint": len(skeleton)}
    for key, values in arrays.items():
        shape = np.shape(batch.size_px)[0], *(lengths.get(axis, axis) for axis in _FIELDS[key][1])
        if values.shape != shape:
            raise Mp3dError(
                f"{name} returned {key} of shape {values.shape}, not {shape}. If its joints are "
                f"not {' '.join(skeleton.joints)}, name them with --joints."
            )
    known = {_FIELDS[key][0]: values for key, values in arrays.items()}
    if "joints_mm" in known:
        known["joints_mm"] = 1000 * known["joints_mm"]
    if "focal_px" in known:
        known["focal_px"] = np.repeat(known["focal_px"][:, None], people, axis=1)
    joints = known["joints_mm" if "joints_mm" in known else "joints_px"]
    return PoseTable.from_slots(skeleton, is_someone(joints) & (known.get("score", 1) > 0), **known)
