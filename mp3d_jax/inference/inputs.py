"""From what a user passes in to images and people, grouped into shots."""

import collections
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.boxes import Detections
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.lens import Lens, tagged_camera
from mp3d_jax.inference.origins import Origin, from_saved
from mp3d_jax.inference.rotation import rotated_boxes, rotated_camera, rotated_people, rotated_size
from mp3d_jax.inference.sequences import numbered_runs, people_carry_on
from mp3d_jax.io.annotations.boxes import UserBoxes
from mp3d_jax.io.annotations.keypoints import KeypointImage
from mp3d_jax.io.fields import about
from mp3d_jax.io.files import file_error
from mp3d_jax.io.media.live import is_feed, read_feed
from mp3d_jax.io.media.metadata import TaggedFocal, exif_focal
from mp3d_jax.io.media.pixels import as_rgb, rotated
from mp3d_jax.io.media.reading import Done, Picture, read_media
from mp3d_jax.io.media.span import Span
from mp3d_jax.io.media.spool import Spool
from mp3d_jax.io.media.video import is_video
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
    waiting: collections.deque[Detections] = dataclasses.field(default_factory=collections.deque)
    """Those of the images that were read but not yet looked at."""


def read_images(
    inputs: Any,
    sequence: bool,
    span: Span,
    on_error: OnError,
    spool: Spool | None,
    rotate: int = 0,
    done: Callable[[int, list[str]], Done] = lambda shot, files: {},
) -> Iterator[tuple[Origin, np.ndarray]]:
    """Paths or arrays, one image at a time. A sequence's arrays go into `spool`."""
    several = isinstance(inputs, Iterable) and getattr(inputs, "ndim", 4) >= 4
    items = iter(inputs if several and not isinstance(inputs, str | bytes) else [inputs])
    first = list(itertools.islice(items, 1))
    as_paths = all(isinstance(item, str | os.PathLike) for item in first)
    items = map(functools.partial(_checked, as_paths=as_paths), itertools.chain(first, items))
    if as_paths:
        read = read_media(list(items), sequence=sequence, on_error=on_error, span=span, done=done)
        yield from (_from_picture(picture, rotate) for picture in read)
        return
    if span != Span():
        raise Mp3dError("start, end and stride apply to files. Slice the arrays instead.")
    origin = None
    for i, item in enumerate(items):
        focal = exif_focal(item) if isinstance(item, Image.Image) else None
        # A camera's reader may fill one buffer again and again.
        array = rotated(as_rgb(item).copy(), rotate)
        origin = _next_origin(origin, f"array_{i}", _size(array), sequence)
        origin = _tagged(dataclasses.replace(origin, rotate=rotate), focal)
        if sequence and spool:
            spool.add(array)
        yield origin if sequence else dataclasses.replace(origin, pixels=array), array


def read_stream(frames: Any, rotate: int) -> Iterator[tuple[Origin, np.ndarray]]:
    """The frames of one camera. Arrays are not kept."""
    if isinstance(frames, str | os.PathLike) and is_feed(os.fspath(frames)):
        yield from (_from_picture(picture, rotate) for picture in read_feed(os.fspath(frames)))
        return
    for origin, pixels in read_images(frames, True, Span(), raise_error, None, rotate):
        if origin.shot:
            raise file_error(origin.source, "is a second clip. Stream one at a time.")
        yield origin, pixels


def raise_error(error: Mp3dError) -> None:
    raise error


def usable_images(
    images: Iterable[tuple[Origin, np.ndarray]], lens: Lens, own: OwnBoxes | None, report: OnError
) -> Iterator[tuple[Origin, np.ndarray]]:
    """Less those that the given camera or the boxes do not fit, each file being reported once."""
    reported = set()
    for origin, pixels in images:
        try:
            with about(origin.source):
                lens.require_fit(*origin.size_px)
            if own:
                size_px = rotated_size(origin.size_px, origin.rotate)
                corners, scores, image_id = own.file.of(origin.source, origin.index, size_px)
                corners = rotated_boxes(corners, size_px, origin.rotate)
                boxes = Detections(corners, scores, scores >= own.min_score).take(
                    scores >= own.min_score
                )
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
    if not isinstance(images, Sequence) or not all(isinstance(k, KeypointImage) for k in images):
        raise Mp3dError("lift takes the path of a file of keypoints. Save them to one.")
    people = [
        People.unpadded(k.boxes_xyxy_px, k.scores, k.xy_px, k.confidence).take(
            np.flatnonzero(k.scores >= min_score)
        )
        for k in images
    ]
    if not images:
        return []
    # Names and rows that count up may be unrelated photos all the same. A video's frames are not.
    certain = images[0].time is not None
    could_be = images[0].one_shot and len({(k.width, k.height) for k in images}) == 1
    joined = sequence or (could_be and (certain or people_carry_on(people) is not False))
    alone: list[dict[int, int | None]] = [{place: None} for place in range(len(images))]
    runs = _runs(images) if joined else alone
    seen: Seen = []
    for shot, run in enumerate(runs):
        own, origin = [], None
        for place, index in run.items():
            k = images[place]
            origin = _next_origin(origin, k.source, (k.width, k.height), joined, index)
            known = dataclasses.replace(
                origin, shot=shot, time=k.time, image_id=k.image_id, given=True
            )
            own.append((_tagged(known, k.focal), people[place]))
        seen += own if certain else _unlinked_if_unrelated(own)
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
            seen[i] = (
                dataclasses.replace(origin, shot=0, index=new.index, ids=None, saved=False),
                people,
            )
        return _unlinked_if_unrelated(seen)
    return seen


def turned(seen: Seen, rotate: int) -> Seen:
    """So that each image is `rotate` degrees clockwise from its source."""
    result = []
    for origin, people in seen:
        if degrees := (rotate - origin.rotate) % 360:
            people = rotated_people(people, origin.size_px, degrees)
            origin = dataclasses.replace(
                origin,
                size_px=rotated_size(origin.size_px, degrees),
                pixels=None if origin.pixels is None else rotated(origin.pixels, degrees),
                camera=origin.camera and rotated_camera(origin.camera, degrees),
                rotate=rotate,
            )
        result.append((origin, people))
    return result


def check_crowd(source: str, people: int) -> None:
    if people > MOST_PEOPLE:
        advice = "Raise --min-score, or split the image."
        raise file_error(source, f"has {people} people, and the limit is {MOST_PEOPLE}. {advice}")


def _from_picture(p: Picture, rotate: int) -> tuple[Origin, np.ndarray]:
    pixels = rotated(p.pixels, rotate)
    known = Origin(p.source, _size(pixels), p.shot, p.index, p.time, rotate=rotate)
    return _tagged(known, p.focal), pixels


def _tagged(origin: Origin, focal: TaggedFocal | None) -> Origin:
    if focal is None:
        return origin
    # Of plain tags, a sequence takes the median.
    camera = None if focal == TaggedFocal(focal.px) else tagged_camera(*origin.size_px, focal)
    return dataclasses.replace(origin, exif_focal_px=focal.px, camera=camera)


def _runs(images: Sequence[KeypointImage]) -> list[dict[int, int | None]]:
    """The frames of each video, by their place in `images`, with their numbers where known."""
    if all(k.index is None for k in images) and not images[0].one_shot:
        runs = numbered_runs([k.source for k in images])
        # A name that stands alone is no video's.
        if runs and min(map(len, runs)) > 1:
            return [dict(run) for run in runs]
    videos: dict[str, dict[int, int | None]] = {}
    names = {source: source * is_video(source) for source in {k.source for k in images}}
    for place, k in enumerate(images):
        videos.setdefault(names[k.source], {})[place] = k.index
    return list(videos.values())


def _unlinked_if_unrelated(shot: Seen) -> Seen:
    """Images from one camera that are far apart in time show other people in each."""
    if people_carry_on([people for _, people in shot]) is not False:
        return shot
    ends = np.cumsum([len(people) for _, people in shot])
    return [
        (dataclasses.replace(origin, ids=np.arange(end - len(people), end)), people)
        for (origin, people), end in zip(shot, ends, strict=True)
    ]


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
