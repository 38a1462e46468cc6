"""MediaPipe's landmarks as CSV. It has no writer of its own, so every user names the columns."""

import math
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, LIMBS, Skeleton
from mp3d_jax.io.annotations.image_lists import FRAME_COLUMNS, SOURCE_COLUMNS, Listed
from mp3d_jax.io.annotations.keypoints import THREE_D, Files, Images, person_of, respelled
from mp3d_jax.io.fields import Csv, about, squeezed
from mp3d_jax.io.media.file_types import PHOTO_SUFFIXES

_MEDIAPIPE = dict(zip((0, 2, 5, 7, 8, *range(11, 17), *range(23, 29)), COCO.joints, strict=True))
_LAST = 32
_HOLISTIC = (75, 501, 543, 553)
"""How many landmarks there are where the hands' or the face's follow the body's."""
_AXES = {
    "x": ("x", "xpx", "xpixel", "xnorm"),
    "y": ("y", "ypx", "ypixel", "ynorm"),
    "z": ("z",),
    "v": ("visibility", "vis", "v", "confidence", "conf", "score", "c"),
}
_LANDMARK_COLUMNS = ("landmark", "keypoint", "joint", "point", "")
_NUMBERED = re.compile(r"([a-z]*)([0-9]{1,4})([a-z]*)")

_Points = dict[str, list[float]]
"""One person's x, y and visibility, by the file's name for each landmark."""


def is_landmark_csv(text: Any) -> bool:
    return isinstance(text, str) and Csv.parse(text[:200_000], _is_header) is not None


def read_landmark_csv(files: Files, skeleton: Skeleton) -> Images:
    images: Images = []
    for path, text in files:
        with about(path):
            if images or not (table := Csv.parse(str(text), _is_header)):
                raise Mp3dError("lies among other files of keypoints. Give one table at a time.")
            images = _read(table, Path(path).stem, skeleton)
    return images


def _is_header(header: list[str]) -> bool:
    return len(_wide_columns(header)) > 2 or bool(_landmark_column(header))


def _landmark_column(header: list[str]) -> str:
    """Of a table that has a row for each landmark."""
    names = (a + b for a in _LANDMARK_COLUMNS for b in ("name", "id", "index", "idx", ""))
    return next((n for n in names if n and {n, "x", "y"} <= set(header)), "")


def _wide_columns(header: list[str]) -> dict[str, dict[str, str]]:
    """Each landmark's column for each axis. The axis may stand before or after the landmark."""
    known, readings = set(header), []
    for pattern in "{landmark}{axis}", "{axis}{landmark}":
        columns: dict[str, dict[str, str]] = {}
        for name in header:
            for x in _AXES["x"]:
                landmark = name.removesuffix(x) if pattern[1] == "l" else name.removeprefix(x)
                if landmark in (name, ""):
                    continue
                own = {
                    axis: column
                    for axis, spellings in _AXES.items()
                    for spelling in reversed(spellings)
                    if (column := pattern.format(landmark=landmark, axis=spelling)) in known
                }
                if "y" in own:
                    columns[landmark] = own
        readings.append(columns)
    return max(readings, key=len)


def _read(table: Csv, name: str, skeleton: Skeleton) -> Images:
    frame_column, source_column = table.column(*FRAME_COLUMNS), table.column(*SOURCE_COLUMNS)
    wide, landmark_column = _wide_columns(table.header), _landmark_column(table.header)
    if landmark_column:
        wide = {"": {axis: table.column(*spellings) for axis, spellings in _AXES.items()}}
        landmarks = {_landmark(row, landmark_column) for _, row in table.rows()} - {""}
    else:
        landmarks = set(wide)
    joints = _joints(landmarks, skeleton)
    # MediaPipe's z is a guess beside its pixels. Without its landmarks, z means 3D.
    axes = {axis for own in wide.values() for axis, column in own.items() if column}
    mediapipe = len(landmarks) > _LAST or any("footindex" in landmark for landmark in landmarks)
    if "z" in axes and "v" not in axes and not mediapipe:
        raise Mp3dError(THREE_D)
    used = {key: own for key, own in wide.items() if key in joints or landmark_column}
    for own in used.values():
        table.column(own["x"]), table.column(own["y"])  # They raise if they stand twice.

    images: dict[tuple[str, int | None, str], list[_Points]] = {}
    for place, row in table.rows():
        with about(place):
            source, frame = row.get(source_column, ""), table.frame(row, frame_column)
            if frame_column and frame is None:
                raise Mp3dError(f'has no "{frame_column}". Fill it in, or remove the line.')
            photo = Path(source).suffix.lower() in PHOTO_SUFFIXES
            own_row = "" if photo or frame_column or landmark_column else place
            people = images.setdefault((source, None if photo else frame, own_row), [])
            points = {key: _point(table, row, own) for key, own in used.items()}
            if landmark_column:
                points = {_landmark(row, landmark_column): points[""]}
            if not people or points.keys() & people[-1].keys():
                people.append({})
            people[-1] |= points
    if landmark_column and not (frame_column or source_column):
        rows = [points for people in images.values() for points in people]
        images = {("", None, f"pose {i}"): [points] for i, points in enumerate(rows, 1)}

    layout, found = Skeleton(tuple(joints.values())), []
    for people in images.values():
        xyv = (np.array([p.get(key, [math.nan] * 3) for key in joints]) for p in people)
        with_joints = (person_of(values, layout, skeleton) for values in xyv)
        found.append([person for person in with_joints if person.confidence.any()])
    listed = _listed(name, list(images))
    return sorted(zip(listed, found, strict=True), key=lambda pair: pair[0].index or 0)


def _landmark(row: dict[str, str], column: str) -> str:
    return squeezed(re.sub(r"[.,]0+$", "", row.get(column, "")))


def _point(table: Csv, row: dict[str, str], columns: dict[str, str]) -> list[float]:
    x, y = (table.number(row, columns[axis], math.nan) for axis in "xy")
    # Zeros fill the rows of frames with nobody.
    return [x, y, table.number(row, columns.get("v", ""), 1.0) if x or y else 0.0]


def _joints(landmarks: Collection[str], skeleton: Skeleton) -> dict[str, str]:
    """Our joint for each of the file's landmarks that has one: by name, or else by number."""
    names = sorted(landmarks)
    bare = [re.sub(r"^(pose)?(landmarks?)?", "", name) for name in names]
    named = {k: v for k, v in zip(names, respelled(bare, skeleton).joints, strict=True) if v}
    if set(named.values()) & set(LIMBS.joints):
        return named
    series: dict[str, dict[int, str]] = {}
    for name in names:
        if (parts := _NUMBERED.fullmatch(name)) and not re.search("face|hand", name):
            series.setdefault(parts[1] + parts[3], {})[int(parts[2])] = name
    for _, numbered in sorted(series.items(), key=lambda pair: "world" in pair[0]):
        count, first = len(numbered), min(numbered)
        whole = max(numbered) - first + 1 == count and first <= 1
        if whole and count == len(COCO):
            return {numbered[first + i]: joint for i, joint in enumerate(COCO.joints)}
        if whole and count in (_LAST + 1, *_HOLISTIC):
            return {numbered[first + i]: joint for i, joint in _MEDIAPIPE.items()}
    raise Mp3dError(
        f"has {len(names)} landmarks, which are neither MediaPipe's 33 nor COCO's 17. "
        "Name the columns after the joints, as in left_hip_x."
    )


def _listed(name: str, keys: list[tuple[str, int | None, str]]) -> list[Listed]:
    """From each image's file, its frame, and its place in the table."""
    videos = sorted({source for source, frame, _ in keys if frame is not None})
    if len(videos) > 1:
        raise Mp3dError(f"mixes the videos {videos[0]} and {videos[1]}. Give each its own file.")
    first = int(min((frame for _, frame, _ in keys if frame is not None), default=0) == 1)
    listed = []
    for source, frame, place in keys:
        if frame is not None:
            listed.append(Listed(f"{name}_{frame - first:06d}", index=frame - first, one_shot=True))
        else:
            listed.append(Listed(f"{name} ({place})", one_shot=True) if place else Listed(source))
    return listed
