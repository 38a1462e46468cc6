"""2D keypoints from other tools, in the layout of COCO's annotation files."""

import contextlib
import dataclasses
import math
import os
import re
import reprlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.files import file_error, read_json

_MAX_PX = 10_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class KeypointImage:
    source: str
    """`file_name`, or else the image's id."""
    width: int
    height: int
    xy_px: Float[np.ndarray, "person joint 2"]
    """0 where not given."""
    confidence: Float[np.ndarray, "person joint"]
    """In (0, 1] where given, else 0."""
    scores: Float[np.ndarray, " person"]
    boxes_xyxy_px: Float[np.ndarray, "person 4"]


class _Person(NamedTuple):
    xy_px: np.ndarray
    confidence: np.ndarray
    score: float
    box_xyxy_px: np.ndarray


def read_keypoints(path: str | os.PathLike[str], skeleton: Skeleton) -> list[KeypointImage]:
    """One entry for each of the file's images, with joints in the order of `skeleton`.

    Crowd regions yield nobody. An annotation with no given joint yields a person of score 0.
    """
    return parse_keypoints(read_json(path), path, skeleton)


def parse_keypoints(
    document: Any, path: str | os.PathLike[str], skeleton: Skeleton
) -> list[KeypointImage]:
    try:
        return _parse(document, skeleton)
    except Mp3dError as error:
        raise file_error(path, str(error)) from error


def _parse(document: Any, skeleton: Skeleton) -> list[KeypointImage]:
    images, annotations, categories = (
        _table(document, name) for name in ("images", "annotations", "categories")
    )
    layouts = _layouts(categories, skeleton)
    if annotations and not any("keypoints" in annotation for annotation in annotations):
        raise Mp3dError('no annotation has "keypoints". Give a file of person keypoints.')

    headers: dict[str, tuple[str, int, int]] = {}
    for i, image in enumerate(images):
        with _at(f"images[{i}]"):
            key = _id(image, "id")
            if key in headers:
                raise Mp3dError(f"id {key} is used twice. Give each image its own.")
            source = str(image.get("file_name") or key)
            headers[key] = source, _side(image, "width"), _side(image, "height")

    people: dict[str, list[_Person]] = {key: [] for key in headers}
    for i, annotation in enumerate(annotations):
        with _at(f"annotations[{i}]"):
            if person := _person(annotation, layouts, skeleton):
                key = _id(annotation, "image_id")
                if key not in people:
                    raise Mp3dError(f'image_id {key} is not in "images". Add that image.')
                people[key].append(person)

    everyone = [person for group in people.values() for person in group]
    _require_pixels(everyone)
    # Some tools' scores exceed 1. Clipping them would lose their ranking.
    top_score = max([1.0, *(person.score for person in everyone)])
    return [
        KeypointImage(
            *headers[key],
            xy_px=np.reshape([p.xy_px for p in group], (-1, len(skeleton), 2)),
            confidence=np.reshape([p.confidence for p in group], (-1, len(skeleton))),
            scores=np.array([max(p.score, 0.0) / top_score for p in group]),
            boxes_xyxy_px=np.reshape([p.box_xyxy_px for p in group], (-1, 4)),
        )
        for key, group in people.items()
    ]


def _layouts(categories: list[dict[str, Any]], skeleton: Skeleton) -> dict[str, Skeleton]:
    """Each category's joints by its id, respelled as ours where they are."""
    ours = {spelling: joint for joint in skeleton.joints for spelling in _spellings(joint)}
    layouts: dict[str, Skeleton] = {}
    for i, category in enumerate(categories):
        with _at(f"categories[{i}]"):
            names = category.get("keypoints") or []
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise _unexpected("keypoints", names, "a list of joint names")
            joints = tuple(ours.get(_squeezed(name), "") for name in names)
            if twice := [joint for joint in skeleton.joints if joints.count(joint) > 1]:
                raise Mp3dError(f"{twice[0]} is named twice. Name each joint once.")
            key = _id(category, "id") if "id" in category else f"#{i}"
            if layouts.setdefault(key, Skeleton(joints)).joints != joints:
                raise Mp3dError(f"id {key} is used twice. Give each category its own.")
    if not any(any(layout.joints) for layout in layouts.values()):
        raise Mp3dError(
            'no category names a known joint. List the names in its "keypoints", from: '
            f"{', '.join(skeleton.joints)}."
        )
    return layouts


def _spellings(joint: str) -> set[str]:
    side, _, part = joint.partition("_")
    if side not in ("left", "right"):
        return {_squeezed(joint)}
    return {_squeezed(name) for s in (side, side[0]) for name in (s + part, part + s)}


def _squeezed(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _person(
    annotation: dict[str, Any], layouts: dict[str, Skeleton], skeleton: Skeleton
) -> _Person | None:
    if _number(annotation, "iscrowd", 0.0):
        return None
    values = _numbers(annotation, "keypoints")
    if not annotation.get("keypoints"):
        return None
    layout = _layout_of(annotation, values.size, layouts)
    if values.shape not in ((3 * len(layout),), (len(layout), 3)):
        raise Mp3dError(
            f'"keypoints" has {" x ".join(map(str, values.shape))} numbers, but its category '
            f"names {len(layout)} joints. Give x, y, v for each, {3 * len(layout)} in all."
        )
    xyv = skeleton.take_from(layout, values.reshape(-1, 3), axis=0)
    given = ~np.isnan(xyv).any(axis=1) & (xyv[:, 2] > 0)
    xyv[~given] = 0
    xy_px = xyv[:, :2]
    if np.abs(xy_px).max() > _MAX_PX:
        raise Mp3dError(f"a joint lies at {np.abs(xy_px).max():g} px. Set its v to 0.")
    score = _number(annotation, "score", 1.0) if given.any() else 0.0
    return _Person(xy_px, np.minimum(xyv[:, 2], 1), score, _box(annotation, xy_px[given]))


def _layout_of(annotation: dict[str, Any], count: int, layouts: dict[str, Skeleton]) -> Skeleton:
    if annotation.get("category_id") is not None:
        key = _id(annotation, "category_id")
        if key in layouts:
            return layouts[key]
    named = {layout for layout in layouts.values() if len(layout)}
    fitting = {layout for layout in named if 3 * len(layout) == count} or named
    if len(fitting) > 1:
        raise Mp3dError(f'several categories fit. Set "category_id" to one of {list(layouts)}.')
    return fitting.pop()


def _box(
    annotation: dict[str, Any], given_xy_px: Float[np.ndarray, "given 2"]
) -> Float[np.ndarray, "4"]:
    xywh = _numbers(annotation, "bbox").ravel()
    if not np.nan_to_num(xywh).any():
        points = given_xy_px if len(given_xy_px) else np.zeros((1, 2))
        return np.concatenate([points.min(axis=0), points.max(axis=0)])
    if xywh.size != 4 or not (np.abs(xywh) <= _MAX_PX).all() or (xywh[2:] < 0).any():
        raise _unexpected("bbox", annotation["bbox"], "[x, y, width, height] in pixels")
    return np.concatenate([xywh[:2], xywh[:2] + xywh[2:]])


def _require_pixels(people: list[_Person]) -> None:
    """Fractions of the image, as MediaPipe and YOLO give, would put everyone kilometres away."""
    tiny = all(np.abs(person.xy_px).max() < 2 for person in people)
    if tiny and any((person.xy_px % 1).any() for person in people):
        raise Mp3dError(
            "all keypoints lie within 2 px of the corner, like fractions of the image. "
            "Multiply x by the width and y by the height."
        )


def _table(document: Any, name: str) -> list[dict[str, Any]]:
    rows = document.get(name) if isinstance(document, dict) else None
    if not isinstance(rows, list):
        raise Mp3dError(
            f'has no "{name}" list. Use the layout of COCO\'s annotation files: an object with '
            '"images", "annotations" and "categories".'
        )
    for i, row in enumerate(rows):
        if not isinstance(row, dict):
            raise _unexpected(f"{name}[{i}]", row, "an object")
    return rows


def _id(row: dict[str, Any], field: str) -> str:
    """As text, so that 7, 7.0 and "7" are one id."""
    value = row.get(field)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, int | str):
        raise _unexpected(field, value, "a whole number or text")
    return str(value)


def _side(image: dict[str, Any], field: str) -> int:
    value = _number(image, field, math.nan)
    if not (1 <= value <= _MAX_PX and value.is_integer()):
        raise _unexpected(field, image.get(field), "the image's size in whole pixels")
    return int(value)


def _number(row: dict[str, Any], field: str, default: float) -> float:
    if row.get(field) is None:
        return default
    value = _numbers(row, field)
    if value.size != 1 or not np.isfinite(value).all():
        raise _unexpected(field, row[field], "a number")
    return value.item()


def _numbers(row: dict[str, Any], field: str) -> Float[np.ndarray, "..."]:
    """NaN stands for null, and for a missing field."""
    try:
        return np.array(row.get(field), dtype=float, ndmin=1)
    except (ValueError, TypeError, OverflowError) as error:
        raise _unexpected(field, row[field], "numbers only") from error


def _unexpected(field: str, value: Any, expected: str) -> Mp3dError:
    found = "missing" if value is None else reprlib.repr(value)
    return Mp3dError(f'"{field}" is {found}. Give {expected}.')


@contextlib.contextmanager
def _at(place: str) -> Iterator[None]:
    try:
        yield
    except Mp3dError as error:
        raise Mp3dError(f"{place}: {error}") from error
