"""COCO's results format, with keypoints and boxes."""

import json
import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from mp3d_jax.geometry.skeletons import COCO, Skeleton
from mp3d_jax.io.exports.shots import Shot
from mp3d_jax.io.files import replacing
from mp3d_jax.io.results.shots import from_video
from mp3d_jax.scene import Frame, Person

_COCO_NAME = re.compile(r"(?:COCO_\w+_)?([0-9]{12})")
_PERSON = 1


def write_coco(joints: tuple[str, ...], shots: Sequence[Shot], path: Path) -> None:
    frames, skeleton = [frame for shot in shots for frame in shot.frames], Skeleton(joints)
    results = (
        {"image_id": image_id, "category_id": _PERSON}
        | _measures(person, skeleton)
        | {"track_id": int(person.id), "file_name": frame.source, "frame_index": int(frame.index)}
        for frame, image_id in zip(frames, _image_ids(frames), strict=True)
        for person in frame.people
    )
    with replacing(path) as partial, partial.open("w", encoding="ascii") as file:
        file.write("[")
        for i, result in enumerate(results):
            file.write(",\n" * (i > 0) + json.dumps(result, separators=(",", ":")))
        file.write("]\n")


def _measures(person: Person, skeleton: Skeleton) -> dict:
    """An inferred joint keeps its pixels: the scorer reads no confidence, and a guess may hit."""
    xyv = COCO.take_from(skeleton, np.c_[person.joints_image, person.confidence], axis=0)
    xyv = np.where(np.isfinite(xyv).all(axis=1, keepdims=True), xyv, 0).astype(float)
    xyv[:, 2] = np.where(xyv[:, 2] > 0, np.maximum(xyv[:, 2], 1e-4), 0)
    low, high = np.reshape(person.box, (2, 2)).astype(float)
    # COCO's boxes count from the image's corner, not from its first pixel's centre.
    box = np.r_[low + 0.5, high - low] if np.isfinite(person.box).all() else np.zeros(4)
    return {
        "keypoints": xyv.round(4).ravel().tolist(),
        "bbox": box.round(3).tolist(),
        "score": round(float(person.score), 6) if np.isfinite(person.score) else 0.0,
    }


def _image_ids(frames: Sequence[Frame]) -> list[int | str]:
    """A frame without an id gets its position, counted on from the ids that others have."""
    own = [*map(_own_id, frames)]
    first = max((i + 1 for i in own if isinstance(i, int)), default=0)
    return [first + place if i is None else i for place, i in enumerate(own)]


def _own_id(frame: Frame) -> int | str | None:
    if frame.image_id is not None or from_video(frame):
        return frame.image_id
    match = _COCO_NAME.fullmatch(PureWindowsPath(frame.source).stem)
    return int(match[1]) if match else None
