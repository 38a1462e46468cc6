"""Whatever `mp3d lift` is given: which format it is in, and which images it belongs to."""

import dataclasses
import itertools
import numbers
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.annotations import image_lists
from mp3d_jax.io.annotations.image_lists import Listed, is_folder, is_labels, listed_images
from mp3d_jax.io.annotations.keypoints import (
    THREE_D,
    Files,
    Images,
    KeypointImage,
    are_fractions,
    counted_layouts,
    in_pixels,
    keypoint_counts,
    keypoint_images,
    labelled_people,
    named_layouts,
    people_by_image,
)
from mp3d_jax.io.annotations.landmark_csv import is_landmark_csv, read_landmark_csv
from mp3d_jax.io.annotations.mmpose import is_mmpose, read_mmpose
from mp3d_jax.io.annotations.openpose import is_openpose, read_openpose
from mp3d_jax.io.annotations.ultralytics import is_ultralytics, read_ultralytics
from mp3d_jax.io.fields import MAX_PX, about, table
from mp3d_jax.io.files import as_path, file_error, read_json_or_text, reading
from mp3d_jax.io.media.file_types import PHOTO_SUFFIXES
from mp3d_jax.io.media.video import stretch
from mp3d_jax.io.results.poses_json import is_scene, parse_scene
from mp3d_jax.scene import Scene

_Size = tuple[int, int]


class Format(NamedTuple):
    name: str
    recognises: Callable[[Any], bool]
    """From what a file's JSON holds, or else from its text."""
    read: Callable[[Files, Skeleton], Images]


FORMATS = (
    Format("OpenPose's JSON", is_openpose, read_openpose),
    Format("MMPose's JSON", is_mmpose, read_mmpose),
    Format("Ultralytics' labels", is_ultralytics, read_ultralytics),
    Format("a CSV of MediaPipe's landmarks", is_landmark_csv, read_landmark_csv),
)
"""Those that name their images after their files. Any other JSON is taken for COCO's."""


def read_keypoint_input(
    path: str | os.PathLike[str],
    skeleton: Skeleton,
    *,
    images: str | os.PathLike[str] | None = None,
    image_size: Sequence[Any] | None = None,
) -> Scene | list[KeypointImage]:
    """A `poses.json`, COCO labels or results, or a file or a folder in one of `FORMATS`.

    Args:
        images: The photo, the photos' folder, the video, or COCO labels that list them.
        image_size: Instead, the width and height of every image.
    """
    path, size_px = os.fspath(path), _checked_size(image_size, images)
    where = None if images is None else as_path(images, "images")
    labels = where if where and is_labels(where) and not _is_photo(where) else None
    paths = _files_in(path) if is_folder(path) else [path]
    files = ((file, read_json_or_text(file)) for file in paths)
    # The file of an image with nobody is empty, and shows no format.
    first = []
    for file, content in files:
        first.append((file, content))
        if content.strip() if isinstance(content, str) else content:
            break
    with about(file):
        kind = next((kind for kind in FORMATS if kind.recognises(content)), None)
    if kind:
        found = kind.read(itertools.chain(first, files), skeleton)
        if labels:
            found = _named_in(found, labels)
        elif where is None and len(found) == len(paths):
            pairs = zip(paths, found, strict=True)
            found = [(dataclasses.replace(i, source=file), people) for file, (i, people) in pairs]
    elif isinstance(content, str) or file != path:
        raise file_error(file, _unknown(content))
    elif is_scene(content):
        if where is not None or size_px:
            raise file_error(path, "knows its images. Leave out --images and --image-size.")
        return parse_scene(content, path)
    elif isinstance(content, list):
        found = _coco_results(content, path, skeleton, labels)
    elif labels:
        raise file_error(path, "lists its own images. Give --images their folder or their video.")
    else:
        with about(path):
            found = labelled_people(content, skeleton, sized=where is None and not size_px)
    whole = kind is None and isinstance(content, list)
    return _located(path, found, skeleton, None if labels else where, size_px, whole=whole)


def _files_in(folder: str) -> list[str]:
    with reading(folder):
        names = [path.name for path in Path(folder).iterdir() if path.name[0] != "."]
    # Other files may lie beside them, such as a calibration or a list of classes.
    for ending in "_keypoints.json", ".json", ".txt":
        if own := [n for n in names if n.lower().endswith(ending) and n != "classes.txt"]:
            return [str(Path(folder, name)) for name in image_lists.in_natural_order(own)]
    raise file_error(folder, "holds no JSON files and no labels. Give the keypoints' own folder.")


def _is_photo(path: str) -> bool:
    return Path(path).suffix.lower() in PHOTO_SUFFIXES and not is_folder(path)


def _unknown(content: Any) -> str:
    if content == "":
        return "is empty. Save it again."
    if isinstance(content, str) and content.lstrip().startswith(("HIERARCHY", "PathFileType")):
        return THREE_D
    known = ", ".join(kind.name for kind in FORMATS)
    return f"holds no keypoints in a known format. Give {known}, or one file of COCO's JSON."


def _located(
    path: str,
    found: Images,
    skeleton: Skeleton,
    where: str | None,
    size_px: _Size | None,
    *,
    whole: bool,
) -> list[KeypointImage]:
    with about(path):
        fractions = are_fractions(found)
    # Fractions fit any size, and so cannot show that it is wrong.
    unchecked = not fractions and not all(image.size_px for image, _ in found)
    if where is not None:
        found = _with_pixels(found, where, whole=whole, fractions=fractions)
    with about(path):
        if size_px:
            found = [(image.of_size(size_px), people) for image, people in found]
        images = keypoint_images(in_pixels(found), skeleton)
        if unchecked:
            _require_inside(images)
        return images


def _checked_size(size: Sequence[Any] | None, images: Any) -> _Size | None:
    if size is None:
        return None
    if images is not None:
        raise Mp3dError("Give either --images or --image-size, not both.")
    sides = list(size) if np.iterable(size) else [size]
    whole = all(isinstance(x, numbers.Integral) and 1 <= int(x) <= MAX_PX for x in sides)
    if len(sides) != 2 or not whole:
        raise Mp3dError(f"The image size is {sides}; give a width and a height in pixels.")
    return int(sides[0]), int(sides[1])


def _coco_results(document: list[Any], path: str, skeleton: Skeleton, labels: str | None) -> Images:
    listed, layouts = None, {}
    if labels:
        labelled = image_lists.read_labels(labels)
        with about(labels):
            listed, layouts = listed_images(labelled), named_layouts(labelled, skeleton)
    with about(path):
        results = table({"results": document}, "results")
        counts = keypoint_counts(results, "results")
        if not counts <= {3 * len(layout) for layout in layouts.values()}:
            layouts = counted_layouts(results, "results")
        listed = image_lists.images_of_results(results) if listed is None else listed
        people = people_by_image(results, layouts, skeleton, listed, "results")
        if counts and not any(p.confidence.any() for group in people.values() for p in group):
            raise Mp3dError("no joint has a v above 0. Give each x, y and a confidence.")
    return [(listed[key], people[key]) for key in listed]


def _named_in(found: Images, labels: str) -> Images:
    """The same images, as COCO labels list them."""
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


def _with_pixels(found: Images, images: str, *, whole: bool, fractions: bool) -> Images:
    """With `whole`, a video's frames that the file passes over are there too, with nobody."""
    listed = [image for image, _ in found]
    if _is_photo(images):
        if len(found) != 1:
            raise file_error(images, f"is one photo, for {len(found)} images. Give their folder.")
        return [(image_lists.of_photo(listed[0], images), found[0][1])]
    if is_folder(images):
        located = image_lists.in_folder(listed, images)
        return [(image, people) for image, (_, people) in zip(located, found, strict=True)]
    numbered = dict(zip(image_lists.frame_numbers(listed, images), found, strict=True))
    result: Images = []
    zoom = stretch(images)
    for index, frame in enumerate(image_lists.video_frames(images, max(numbered, default=0))):
        if index in numbered:
            image, people = numbered[index]
            if image.in_stored_pixels(frame.required_size_px(), zoom) and not fractions:
                people = [person.scaled(zoom) for person in people]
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
