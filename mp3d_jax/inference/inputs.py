"""From what a user passes in to images and people, grouped into shots."""

import collections
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.detections import Boxes
from mp3d_jax.inference.lens import Lens
from mp3d_jax.inference.origins import Origin, from_saved
from mp3d_jax.io.annotations.boxes import UserBoxes
from mp3d_jax.io.annotations.keypoints import KeypointImage
from mp3d_jax.io.fields import about
from mp3d_jax.io.files import file_error
from mp3d_jax.io.media.reading import as_rgb, read_media
from mp3d_jax.io.media.span import Span
from mp3d_jax.io.media.spool import Spool
from mp3d_jax.io.results.shots import shots_of
from mp3d_jax.scene import Scene

OnError = Callable[[Mp3dError], None]
Seen = list[tuple[Origin, People]]

MOST_PEOPLE = 1000
"""In one image. Following them from frame to frame costs more than their square."""


@dataclasses.dataclass(frozen=True)
class OwnBoxes:
    file: UserBoxes
    min_score: float
    waiting: collections.deque[Boxes] = dataclasses.field(default_factory=collections.deque)
    """Those of the images that were read but not yet looked at."""


def read_images(
    inputs: Any, sequence: bool, span: Span, on_error: OnError, spool: Spool
) -> Iterator[tuple[Origin, np.ndarray]]:
    """Paths or arrays, one image at a time. A sequence's arrays go into `spool`."""
    several = isinstance(inputs, Iterable) and getattr(inputs, "ndim", 4) >= 4
    items = iter(inputs if several and not isinstance(inputs, str | bytes) else [inputs])
    first = list(itertools.islice(items, 1))
    as_paths = all(isinstance(item, str | os.PathLike) for item in first)
    items = map(functools.partial(_checked, as_paths=as_paths), itertools.chain(first, items))
    if as_paths:
        for p in read_media(list(items), sequence=sequence, on_error=on_error, span=span):
            size = _size(p.pixels)
            yield Origin(p.source, size, p.shot, p.index, p.time, p.exif_focal_px), p.pixels
        return
    if span != Span():
        raise Mp3dError("start, end and stride apply to files. Slice the arrays instead.")
    origin = None
    for i, item in enumerate(items):
        array = as_rgb(item).copy()  # A camera's reader may fill one buffer again and again.
        origin = _next_origin(origin, f"array_{i}", _size(array), sequence)
        if sequence:
            spool.add(array)
        yield origin if sequence else dataclasses.replace(origin, pixels=array), array


def usable_images(
    images: Iterable[tuple[Origin, np.ndarray]], lens: Lens, own: OwnBoxes | None, report: OnError
) -> Iterator[tuple[Origin, np.ndarray]]:
    """Less those that the calibration or the boxes do not fit, each file being reported once."""
    reported = set()
    for origin, pixels in images:
        try:
            with about(origin.source):
                lens.camera(*origin.size_px, None)
            if own:
                corners, scores, image_id = own.file.of(origin.source, origin.index, origin.size_px)
                boxes = Boxes(corners, scores).where(scores >= own.min_score)
                check_crowd(origin.source, len(boxes.scores))
                own.waiting.append(boxes)
                origin = dataclasses.replace(origin, image_id=image_id)
        except Mp3dError as error:
            if origin.source not in reported:
                reported.add(origin.source)
                report(error)
        else:
            yield origin, pixels


def from_keypoints(images: Sequence[KeypointImage], min_score: float, sequence: bool) -> Seen:
    if not all(isinstance(image, KeypointImage) for image in images):
        raise Mp3dError("lift takes the path of a JSON file. Save the keypoints to one.")
    seen, origin = [], None
    for k in images:
        joined = sequence or k.one_shot
        origin = _next_origin(origin, k.source, (k.width, k.height), joined, k.index)
        known = dataclasses.replace(
            origin, time=k.time, exif_focal_px=k.exif_focal_px, image_id=k.image_id, given=True
        )
        people = People.unpadded(k.boxes_xyxy_px, k.scores, k.xy_px, k.confidence)
        seen.append((known, people.take(np.flatnonzero(k.scores >= min_score))))
    return seen


def from_scene(scene: Scene, target: Skeleton, min_score: float, sequence: bool) -> Seen:
    shots, skeleton = shots_of(scene.frames), Skeleton(scene.joints)
    if not set(scene.joints) & set(target.joints):
        raise Mp3dError("The model knows none of the saved joints. Give the one that found them.")
    seen = [
        (origin, people.renamed(skeleton, target))
        for origin, people in from_saved(shots, skeleton, min_score)
    ]
    if sequence and len(shots) == len(seen) > 1:
        new = None
        for i, (origin, people) in enumerate(seen):
            new = _next_origin(new, origin.source, origin.size_px, True)
            # The ids of separate photos only number their people, so they are assigned anew.
            seen[i] = dataclasses.replace(origin, shot=0, index=new.index, ids=None), people
    return seen


def check_crowd(source: str, people: int) -> None:
    if people > MOST_PEOPLE:
        advice = "Raise --min-score, or split the image."
        raise file_error(source, f"has {people} people, and the limit is {MOST_PEOPLE}. {advice}")


def _checked(item: Any, as_paths: bool) -> Any:
    if item is None:
        raise Mp3dError("An input is None. If it came from cv2.imread, check that path.")
    if isinstance(item, str | os.PathLike) != as_paths:
        raise Mp3dError("The inputs mix paths and images. Pass each kind in a call of its own.")
    return item


def _size(pixels: np.ndarray) -> tuple[int, int]:
    return pixels.shape[1], pixels.shape[0]


def _next_origin(
    last: Origin | None,
    source: str,
    size: tuple[int, int],
    sequence: bool,
    index: int | None = None,
) -> Origin:
    if not sequence:
        return Origin(source, size, last.shot + 1 if last else 0)
    if last is None:
        return Origin(source, size, 0, index or 0)
    if size != last.size_px:
        raise Mp3dError(
            f"{source} is {size[0]}x{size[1]}, unlike the frames before it. "
            "The frames of a sequence must have one size."
        )
    return Origin(source, size, last.shot, max(last.index + 1, index or 0))
