"""Whatever `mp3d lift` is given: which format it is in, and which images it belongs to."""

import dataclasses
import numbers
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io import fields
from mp3d_jax.io.annotations import image_lists, openpose
from mp3d_jax.io.annotations.image_lists import Listed, is_folder, is_labels, listed_images
from mp3d_jax.io.annotations.joint_orders import RESULTS
from mp3d_jax.io.annotations.keypoints import (
    Found,
    KeypointImage,
    keypoint_images,
    labelled_people,
    layouts_of,
    people_by_image,
    require_pixels,
)
from mp3d_jax.io.fields import MAX_PX, about, table
from mp3d_jax.io.files import file_error, read_json
from mp3d_jax.io.results.poses_json import is_scene, parse_scene
from mp3d_jax.scene import Scene

_Images = list[tuple[Listed, list[Found]]]
_Size = tuple[int, int]


def read_keypoint_input(
    path: str | os.PathLike[str],
    skeleton: Skeleton,
    *,
    images: str | os.PathLike[str] | None = None,
    image_size: Sequence[Any] | None = None,
) -> Scene | list[KeypointImage]:
    """A `poses.json`, COCO labels or results, or OpenPose's folder or one of its files.

    Args:
        images: The photos' folder, the video, or COCO labels that list them.
        image_size: Instead, the width and height of every image.
    """
    path, size_px = os.fspath(path), _checked_size(image_size, images)
    where = None if images is None else os.fspath(images)
    if is_folder(path):
        return _openpose(path, openpose.openpose_files(path), skeleton, where, size_px)
    document = read_json(path)
    if is_scene(document):
        if where is not None or size_px:
            raise file_error(path, "knows its images. Leave out --images and --image-size.")
        return parse_scene(document, path)
    if openpose.is_openpose(document):
        return _openpose(path, [path], skeleton, where, size_px)
    if isinstance(document, list):
        found = _results(document, path, skeleton, where if is_labels(where) else None)
    elif is_labels(where):
        raise file_error(path, "lists its own images. Give --images their folder or their video.")
    else:
        with about(path):
            found = labelled_people(document, skeleton, sized=where is None and not size_px)
    return _located(path, found, skeleton, where, size_px, whole=isinstance(document, list))


def _openpose(
    path: str, files: list[str], skeleton: Skeleton, where: str | None, size_px: _Size | None
) -> list[KeypointImage]:
    found = openpose.read_openpose(files, skeleton)
    with about(path):
        require_pixels(found, "Run OpenPose with --keypoint_scale 0.")
    if where is None:
        found = [
            (dataclasses.replace(image, source=file), people)
            for file, (image, people) in zip(files, found, strict=True)
        ]
    elif is_labels(where):
        found = _named_in(found, where)
    return _located(path, found, skeleton, where, size_px, whole=False)


def _located(
    path: str,
    found: _Images,
    skeleton: Skeleton,
    where: str | None,
    size_px: _Size | None,
    *,
    whole: bool,
) -> list[KeypointImage]:
    sized = all(image.size_px for image, _ in found)
    if where is not None and not is_labels(where):
        found = _with_pixels(found, where, whole=whole)
    with about(path):
        if size_px:
            found = [(image.of_size(size_px), people) for image, people in found]
        images = keypoint_images(found, skeleton)
        if not sized:
            _require_inside(images)
        return images


def _checked_size(size: Sequence[Any] | None, images: Any) -> _Size | None:
    if size is None:
        return None
    if images is not None:
        raise Mp3dError("Give either --images or --image-size, not both.")
    whole = all(isinstance(x, numbers.Integral) and 1 <= int(x) <= MAX_PX for x in size)
    if len(size) != 2 or not whole:
        raise Mp3dError(f"The image size is {list(size)}; give a width and a height in pixels.")
    return int(size[0]), int(size[1])


def _results(document: list[Any], path: str, skeleton: Skeleton, labels: str | None) -> _Images:
    listed, layouts = None, {}
    if labels:
        labelled = image_lists.read_labels(labels)
        with about(labels):
            listed = listed_images(labelled)
            # Labels of boxes alone, or COCO's test-dev, may name no joints.
            if any(c.get("keypoints") for c in table({"categories": []} | labelled, "categories")):
                layouts = layouts_of(labelled, skeleton)
    with about(path):
        results = table({"results": document}, "results")
        counts = set()
        for i, result in enumerate(results):
            with about(f"results[{i}]"):
                if result.get("keypoints"):
                    counts.add(fields.numbers(result, "keypoints").size)
        if not counts <= {3 * len(layout) for layout in layouts.values()}:
            if unknown := counts - {3 * count for count in RESULTS}:
                raise Mp3dError(
                    f'"keypoints" has {min(unknown)} numbers, where COCO\'s 17 joints have 51. '
                    "For other joints, give --images a COCO labels file that names them."
                )
            layouts = {f"#{count}": RESULTS[count // 3] for count in counts}
        listed = image_lists.images_of_results(results) if listed is None else listed
        people = people_by_image(results, layouts, skeleton, listed, "results")
        if counts and not any(p.confidence.any() for group in people.values() for p in group):
            raise Mp3dError("no joint has a v above 0. Give each x, y and a confidence.")
    return [(listed[key], people[key]) for key in listed]


def _named_in(found: _Images, labels: str) -> _Images:
    """OpenPose's images, as COCO labels list them."""
    document = image_lists.read_labels(labels)
    with about(labels):
        by_name: dict[str, list[Listed]] = {}
        for image in listed_images(document).values():
            name = (image_lists.name_parts(image.source) or ("",))[-1]
            by_name.setdefault(image_lists.short_name(name), []).append(image)
        named = []
        for image, people in found:
            if len(same := by_name.get(image_lists.short_name(image.source), [])) != 1:
                raise Mp3dError(f"lists {len(same)} images named {image.source}. List one.")
            named.append((dataclasses.replace(same[0], index=image.index), people))
    return named


def _with_pixels(found: _Images, images: str, *, whole: bool) -> _Images:
    """With `whole`, a video's frames that the file passes over are there too, with nobody."""
    listed = [image for image, _ in found]
    if is_folder(images):
        located = image_lists.in_folder(listed, images)
        return [(image, people) for image, (_, people) in zip(located, found, strict=True)]
    numbered = dict(zip(image_lists.frame_numbers(listed, images), found, strict=True))
    result: _Images = []
    for index, frame in enumerate(image_lists.video_frames(images, max(numbered, default=0))):
        if index in numbered:
            image, people = numbered[index]
            image.of_size(frame.required_size_px())
            result.append((dataclasses.replace(frame, image_id=image.image_id), people))
        elif whole:
            result.append((frame, []))
    return result


def _require_inside(images: list[KeypointImage]) -> None:
    """A wrong size would move the principal point, and so everyone, without a sign."""
    outside = given = 0
    for image in images:
        xy_px = image.xy_px[image.confidence > 0]
        outside += np.any(xy_px > (image.width, image.height), axis=-1).sum()
        given += len(xy_px)
    if 2 * outside > given:
        raise Mp3dError(
            f"most keypoints lie outside an image {images[0].width} wide and {images[0].height} "
            "high. Give the size of the images that they were found in."
        )
