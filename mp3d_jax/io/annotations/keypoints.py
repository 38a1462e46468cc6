"""2D keypoints from other tools, in the layout of COCO's annotation files."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.annotations.image_lists import Listed, listed_images
from mp3d_jax.io.fields import (
    MAX_PX,
    about,
    identifier,
    number,
    numbers,
    squeezed,
    table,
    unexpected,
)
from mp3d_jax.io.files import read_json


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
    image_id: int | str | None = None
    """In a COCO file."""
    index: int | None = None
    """Its position in a shot, where the file says: frames that are missing leave a gap."""
    time: float | None = None
    """Seconds from its video's first frame."""
    one_shot: bool = False
    """It is a frame of one video, with all the others of its list."""
    exif_focal_px: float | None = None


class Found(NamedTuple):
    xy_px: np.ndarray
    confidence: np.ndarray
    score: float
    box_xyxy_px: np.ndarray


def read_keypoints(path: str | os.PathLike[str], skeleton: Skeleton) -> list[KeypointImage]:
    """One entry for each of the file's images, with joints in the order of `skeleton`.

    Crowd regions yield nobody. An annotation with no given joint yields a person of score 0.
    """
    document = read_json(path)
    with about(path):
        return keypoint_images(labelled_people(document, skeleton), skeleton)


def labelled_people(
    document: Any, skeleton: Skeleton, *, sized: bool = True
) -> list[tuple[Listed, list[Found]]]:
    listed, annotations = listed_images(document, sized=sized), table(document, "annotations")
    people = people_by_image(annotations, layouts_of(document, skeleton), skeleton, listed)
    return [(listed[key], people[key]) for key in listed]


def people_by_image(
    annotations: list[dict[str, Any]],
    layouts: dict[str, Skeleton],
    skeleton: Skeleton,
    keys: Iterable[str],
    name: str = "annotations",
) -> dict[str, list[Found]]:
    if annotations and not any("keypoints" in annotation for annotation in annotations):
        raise Mp3dError('no annotation has "keypoints". Give a file of person keypoints.')
    people: dict[str, list[Found]] = {key: [] for key in keys}
    for i, annotation in enumerate(annotations):
        with about(f"{name}[{i}]"):
            if person := parse_person(annotation, layouts, skeleton):
                key = str(identifier(annotation, "image_id"))
                if key not in people:
                    raise Mp3dError(f'image_id {key} is not in "images". Add that image.')
                people[key].append(person)
    return people


def keypoint_images(
    images: list[tuple[Listed, list[Found]]], skeleton: Skeleton
) -> list[KeypointImage]:
    require_pixels(images, "Multiply x by the width and y by the height.")
    # Some tools' scores exceed 1. Clipping them would lose their ranking.
    top_score = max([1.0, *(person.score for _, group in images for person in group)])
    return [
        KeypointImage(
            image.source,
            *image.required_size_px(),
            xy_px=np.reshape([p.xy_px for p in group], (-1, len(skeleton), 2)),
            confidence=np.reshape([p.confidence for p in group], (-1, len(skeleton))),
            scores=np.array([max(p.score, 0.0) / top_score for p in group]),
            boxes_xyxy_px=np.reshape([p.box_xyxy_px for p in group], (-1, 4)),
            image_id=image.image_id,
            index=image.index,
            time=image.time,
            one_shot=image.one_shot,
            exif_focal_px=image.exif_focal_px,
        )
        for image, group in images
    ]


def layouts_of(document: Any, skeleton: Skeleton) -> dict[str, Skeleton]:
    """Each category's joints by its id, respelled as ours where they are."""
    ours = {spelling: joint for joint in skeleton.joints for spelling in _spellings(joint)}
    layouts: dict[str, Skeleton] = {}
    for i, category in enumerate(table(document, "categories")):
        with about(f"categories[{i}]"):
            names = category.get("keypoints") or []
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise unexpected("keypoints", names, "a list of joint names")
            joints = tuple(ours.get(squeezed(name), "") for name in names)
            if twice := [joint for joint in skeleton.joints if joints.count(joint) > 1]:
                raise Mp3dError(f"{twice[0]} is named twice. Name each joint once.")
            key = str(identifier(category, "id")) if "id" in category else f"#{i}"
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
        return {squeezed(joint)}
    return {squeezed(name) for s in (side, side[0]) for name in (s + part, part + s)}


def parse_person(
    annotation: dict[str, Any], layouts: dict[str, Skeleton], skeleton: Skeleton
) -> Found | None:
    if number(annotation, "iscrowd", 0.0):
        return None
    values = numbers(annotation, "keypoints")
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
    if np.abs(xy_px).max() > MAX_PX:
        raise Mp3dError(f"a joint lies at {np.abs(xy_px).max():g} px. Set its v to 0.")
    score = number(annotation, "score", 1.0) if given.any() else 0.0
    return Found(xy_px, np.minimum(xyv[:, 2], 1), score, _box(annotation, xy_px[given]))


def _layout_of(annotation: dict[str, Any], count: int, layouts: dict[str, Skeleton]) -> Skeleton:
    if annotation.get("category_id") is not None:
        key = str(identifier(annotation, "category_id"))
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
    xywh = numbers(annotation, "bbox").ravel()
    if not np.nan_to_num(xywh).any():
        points = given_xy_px if len(given_xy_px) else np.zeros((1, 2))
        return np.concatenate([points.min(axis=0), points.max(axis=0)])
    if xywh.size != 4 or not (np.abs(xywh) <= MAX_PX).all() or (xywh[2:] < 0).any():
        raise unexpected("bbox", annotation["bbox"], "[x, y, width, height] in pixels")
    return np.concatenate([xywh[:2], xywh[:2] + xywh[2:]])


def require_pixels(images: list[tuple[Listed, list[Found]]], remedy: str) -> None:
    """Fractions of the image, as MediaPipe and YOLO give, would put everyone kilometres away."""
    people = [person for _, group in images for person in group]
    tiny = all(np.abs(person.xy_px).max() < 2 for person in people)
    if tiny and any((person.xy_px % 1).any() for person in people):
        raise Mp3dError(
            f"all keypoints lie within 2 px of the corner, like fractions of the image. {remedy}"
        )
