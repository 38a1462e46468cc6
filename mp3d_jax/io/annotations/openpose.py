"""OpenPose's JSON files, one for each frame."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.annotations.image_lists import Listed, counts_up
from mp3d_jax.io.annotations.keypoints import BY_COUNT, THREE_D, Files, Found, Images, person_of
from mp3d_jax.io.fields import about, numbers, table
from mp3d_jax.io.files import file_error

_VIDEO_DIGITS = 12


def _sides(*parts: str) -> tuple[str, ...]:
    return tuple(f"{side}_{part}" for side in ("right", "left") for part in parts)


# OpenPose's "neck" is midway between the shoulders, and so below ours.
_UPPER = ("nose", "thorax", *_sides("shoulder", "elbow", "wrist"))
_LOWER = (*_sides("hip", "knee", "ankle"), *_sides("eye"), *_sides("ear"))
_ORDERS = BY_COUNT | {
    18: Skeleton(_UPPER + _LOWER),
    25: Skeleton((*_UPPER, "pelvis", *_LOWER, *("",) * 6)),
}


def is_openpose(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("people"), list)


def read_openpose(files: Files, skeleton: Skeleton) -> Images:
    """Each file's image, named as OpenPose had it, and its people in no lasting order."""
    paths, people, bodies = [], [], []
    for path, document in files:
        with about(path):
            rows = [_xyc(row, i) for i, row in enumerate(table(document, "people"))]
            bodies += (own := [xyc for xyc in rows if len(xyc)])
            people.append([_person(xyc, skeleton) for xyc in own])
        paths.append(path)
    if _are_body_25b([xyc for xyc in bodies if len(xyc) == 25]):
        problem = "has 25 joints in another order than BODY_25, such as BODY_25B's. Use BODY_25."
        raise file_error(paths[0], problem)
    return list(zip(_images(paths), people, strict=True))


def _xyc(row: dict[str, Any], i: int) -> Float[np.ndarray, "joint 3"]:
    with about(f"people[{i}]"):
        key = next((key for key in ("pose_keypoints_2d", "pose_keypoints") if key in row), None)
        if row.get("pose_keypoints_3d") and not row.get(key or ""):
            raise Mp3dError(THREE_D)
        if key is None:
            raise Mp3dError('"pose_keypoints_2d" is missing. Give what OpenPose wrote.')
        values = numbers(row, key)
        if values.size and values.size / 3 not in _ORDERS:
            raise Mp3dError(
                f'"{key}" has {values.size} numbers, in no order that is known. '
                "Use the BODY_25 or the COCO model, which give 75 and 54."
            )
        return values.reshape(-1, 3)


def _person(xyc: Float[np.ndarray, "joint 3"], skeleton: Skeleton) -> Found:
    # OpenPose gives a person no score.
    score = float(np.nan_to_num(xyc[:, 2]).clip(0, 1).mean())
    return person_of(xyc, _ORDERS[len(xyc)], skeleton, score=score)


def _are_body_25b(bodies: list[np.ndarray]) -> bool:
    """Joints 15 and 16 are BODY_25's eyes, but BODY_25B's ankles, whose eyes are 1 and 2."""
    xyc = np.reshape(bodies, (-1, 25, 3))[:, [0, 1, 2, 15, 16]]
    xy = xyc[(xyc[..., 2] > 0).all(axis=1) & np.isfinite(xyc).all(axis=(1, 2)), :, :2]
    from_nose = np.abs(xy - xy[:, :1]).max(axis=-1)
    votes = from_nose[:, 3:].min(axis=1) > 4 * from_nose[:, 1:3].max(axis=1)
    return bool(2 * votes.sum() > len(votes))


def _images(paths: Sequence[str]) -> list[Listed]:
    """OpenPose names a file after its photo, or after its video and the frame's number."""
    names = [re.sub(r"_(keypoints|pose)$", "", Path(path).stem) for path in paths]
    groups: dict[str, list[str]] = {}
    for name in names:
        stem = name.rstrip("0123456789")
        groups.setdefault(stem, []).append(name[len(stem) :])
    videos = [stem for stem, digits in groups.items() if _are_video(digits)]
    if videos and len(groups) > 1:
        other = next(stem for stem in groups if stem != videos[0])
        problem = f"mixes the frames {videos[0]}* with {other}*. Give each video its own folder."
        raise file_error(Path(paths[0]).parent, problem)
    digits, *others = groups.values()
    indices = [int(number) if 0 < len(number) <= _VIDEO_DIGITS else None for number in digits]
    if others or not (videos or counts_up(indices)):
        return [Listed(name) for name in names]
    return [
        Listed(name, index=index, one_shot=bool(videos))
        for name, index in zip(names, indices, strict=True)
    ]


def _are_video(digits: list[str]) -> bool:
    """COCO's photos have twelve digits too, but at random."""
    if len(digits) < 2 or any(len(number) != _VIDEO_DIGITS for number in digits):
        return False
    steps = np.diff(indices := [*map(int, digits)])
    step = int(steps.min()) if len(digits) > 3 else 1
    return counts_up(indices, step) or (indices[0] == 0 and bool(steps.all()))
