"""What the readers of keypoint files share, and COCO's labels, in whose terms they speak."""

import dataclasses
import math
import os
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, Skeleton
from mp3d_jax.io.annotations.image_lists import Listed, listed_images
from mp3d_jax.io.fields import (
    MAX_PX,
    about,
    identifier,
    number,
    numbers,
    score_scale,
    squeezed,
    table,
    unexpected,
    unit_score,
)
from mp3d_jax.io.files import read_json
from mp3d_jax.io.media.metadata import TaggedFocal

BY_COUNT = {count: Skeleton(COCO.joints + ("",) * (count - 17)) for count in (17, 23, 26, 133, 136)}
"""For files that name no joints. COCO's come first in COCO with feet, Halpe and COCO-WholeBody.

A joint with an empty name is passed over.
"""
THREE_D = "holds 3D joints, and lift starts from 2D ones. Give the keypoints in the image."
_FRACTIONS_BELOW = 8  # MediaPipe goes on to guess joints several image sizes outside.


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
    """The file takes it for a frame of one video, with all the others of its list."""
    focal: TaggedFocal | None = None


class Found(NamedTuple):
    xy_px: np.ndarray
    confidence: np.ndarray
    score: float
    """NaN if it is not given."""
    box_xyxy_px: np.ndarray

    def scaled(self, factors: Sequence[float | int]) -> "Found":
        box = self.box_xyxy_px * np.tile(factors, 2)
        return self._replace(xy_px=self.xy_px * factors, box_xyxy_px=box)


Images = list[tuple[Listed, list[Found]]]
Files = Iterable[tuple[str, Any]]
"""Paths, each with what its JSON holds, or else with its text."""


def read_keypoints(path: str | os.PathLike[str], skeleton: Skeleton) -> list[KeypointImage]:
    """One entry for each of the file's images, with joints in the order of `skeleton`.

    Crowd regions yield nobody. An annotation with no given joint yields a person of score 0.
    """
    document = read_json(path)
    with about(path):
        return keypoint_images(in_pixels(labelled_people(document, skeleton)), skeleton)


def labelled_people(
    document: Any, skeleton: Skeleton, *, sized: bool = True
) -> list[tuple[Listed, list[Found]]]:
    listed, annotations = listed_images(document, sized=sized), table(document, "annotations")
    layouts = named_layouts(document, skeleton) or counted_layouts(annotations, "annotations")
    people = people_by_image(annotations, layouts, skeleton, listed)
    return [(listed[key], people[key]) for key in listed]


def people_by_image(
    annotations: list[dict[str, Any]],
    layouts: dict[str, Skeleton],
    skeleton: Skeleton,
    keys: Iterable[str],
    name: str = "annotations",
) -> dict[str, list[Found]]:
    if annotations and not any("keypoints" in annotation for annotation in annotations):
        if any("3d" in key.lower() for key in annotations[0]):
            raise Mp3dError(THREE_D)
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
    scale = score_scale([person.score for _, group in images for person in group])
    return [
        KeypointImage(
            image.source,
            *image.required_size_px(),
            xy_px=np.reshape([p.xy_px for p in group], (-1, len(skeleton), 2)),
            confidence=np.reshape([p.confidence for p in group], (-1, len(skeleton))),
            scores=np.array([unit_score(p.score, scale) for p in group]),
            boxes_xyxy_px=np.reshape([p.box_xyxy_px for p in group], (-1, 4)),
            image_id=image.image_id,
            index=image.index,
            time=image.time,
            one_shot=image.one_shot,
            focal=image.focal,
        )
        for image, group in images
    ]


def in_pixels(images: Images) -> Images:
    """Fractions of the image are multiplied by its size."""
    if not are_fractions(images):
        return images
    scaled: Images = []
    for image, group in images:
        size_px, people = image.required_size_px(), []
        for person in group:
            people.append(larger := person.scaled(size_px))
            if np.abs(person.box_xyxy_px).max() >= _FRACTIONS_BELOW:
                people[-1] = larger._replace(box_xyxy_px=person.box_xyxy_px)
        scaled.append((image, people))
    return scaled


def are_fractions(images: Images) -> bool:
    """Raises for metres, which are as small, but centred on the body."""
    people = [person for _, group in images for person in group]
    if not people or any(np.abs(person.xy_px).max() >= _FRACTIONS_BELOW for person in people):
        return False
    xy = np.concatenate([p.xy_px[p.confidence > p.confidence.max() / 2] for p in people])
    if 3 * np.any(xy < 0, axis=1).sum() > len(xy):
        raise Mp3dError(
            "has small coordinates of either sign, like 3D joints in metres. Give 2D keypoints in "
            "pixels, or in fractions of the image from 0 to 1."
        )
    return bool((xy % 1).any())


def named_layouts(document: Any, skeleton: Skeleton) -> dict[str, Skeleton]:
    """Each category's joints by its id. Empty if none names any, as in Halpe's labels."""
    layouts: dict[str, Skeleton] = {}
    for i, category in enumerate(table({"categories": []} | document, "categories")):
        with about(f"categories[{i}]"):
            names = category.get("keypoints") or []
            if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
                raise unexpected("keypoints", names, "a list of joint names")
            layout = respelled(names, skeleton)
            key = str(identifier(category, "id")) if "id" in category else f"#{i}"
            if layouts.setdefault(key, layout) != layout:
                raise Mp3dError(f"id {key} is used twice. Give each category its own.")
    if not any(layouts.values()):
        return {}
    if not any(any(layout.joints) for layout in layouts.values()):
        raise Mp3dError(
            'no category names a known joint. List the names in its "keypoints", from: '
            f"{', '.join(skeleton.joints)}."
        )
    return layouts


def counted_layouts(annotations: list[dict[str, Any]], name: str) -> dict[str, Skeleton]:
    layouts = {}
    for count in keypoint_counts(annotations, name):
        if count / 3 not in BY_COUNT:
            raise Mp3dError(
                f'"keypoints" has {count} numbers, where COCO\'s 17 joints have 51. Other joints '
                "need a COCO labels file that names them; for results, give it as --images."
            )
        layouts[f"#{count}"] = BY_COUNT[count // 3]
    return layouts


def keypoint_counts(annotations: list[dict[str, Any]], name: str) -> set[int]:
    counts = set()
    for i, annotation in enumerate(annotations):
        with about(f"{name}[{i}]"):
            if annotation.get("keypoints"):
                counts.add(numbers(annotation, "keypoints").size)
    return counts


def respelled(names: Sequence[str], skeleton: Skeleton) -> Skeleton:
    """As we name the joints, with "" for those that `skeleton` lacks."""
    ours = {spelling: joint for joint in skeleton.joints for spelling in _spellings(joint)}
    theirs = [*map(squeezed, names)]
    # In CrowdPose, Halpe and MMPose's Human3.6M, the head is its top. Ours is its centre.
    crowdpose = len(theirs) == 14 and theirs[-2:] == ["head", "neck"]
    top = "head" if crowdpose or {"hip", "neckbase"} & set(theirs) else "tophead"
    if "headtop" not in theirs:
        ours[top] = ours.get("headtop", "")
    joints = tuple(ours.get(name, "") for name in theirs)
    if twice := [joint for joint in skeleton.joints if joints.count(joint) > 1]:
        raise Mp3dError(f"{twice[0]} is named twice. Name each joint once.")
    return Skeleton(joints)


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
    if values.size == 3 * len(COCO) and layout.joints[: len(COCO)] == COCO.joints:
        layout = COCO  # Human-Art names four more, which it keeps in another field.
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
    score = number(annotation, "score", math.nan) if given.any() else 0.0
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


def person_of(
    xyv: Float[np.ndarray, "joint 3"], layout: Skeleton, skeleton: Skeleton, **fields: Any
) -> Found:
    """`fields` may give a `score` and a `bbox`, as COCO has them."""
    person = parse_person({"keypoints": xyv.tolist(), **fields}, {"": layout}, skeleton)
    assert person
    return person
