"""Photos, folders and videos as one stream of pictures, grouped into shots."""

import contextlib
import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.files import file_error, reading
from mp3d_jax.io.media.file_types import PHOTO_SUFFIXES, VIDEO_SUFFIXES, is_video
from mp3d_jax.io.media.metadata import TaggedFocal, video_focal
from mp3d_jax.io.media.photos import Photo, decoded_ahead
from mp3d_jax.io.media.span import WHOLE, Span
from mp3d_jax.io.media.video import count_frames, video_frames

_Report = Callable[[Mp3dError], None]
Done = Mapping[int, float | None]
"""The times of some of a shot's pictures, by their indices."""


@dataclasses.dataclass(frozen=True, eq=False)
class Picture:
    source: str
    """The photo's own file, or the video's."""
    index: int
    """Position in the whole video or sequence. What was skipped or unreadable leaves a gap."""
    time: float | None
    """Seconds from a video's first frame."""
    pixels: UInt8[np.ndarray, "height width 3"] = dataclasses.field(repr=False)
    """Upright RGB. May be read-only."""
    focal: TaggedFocal | None
    shot: int
    """Shared by the pictures of one camera, which come together and have one size."""


def read_media(
    inputs: Sequence[str | os.PathLike[str]],
    *,
    sequence: bool = False,
    on_error: Callable[[Mp3dError], None] | None = None,
    span: Span = WHOLE,
    done: Callable[[int, list[str]], Done] = lambda shot, files: {},
) -> Iterator[Picture]:
    """Decode the inputs in order. Threads work a few pictures ahead.

    A video is a shot, and so is each photo. With `sequence`, a folder's photos are one shot, as
    are photos listed next to each other. A bad file raises, or is passed to `on_error`.
    The times of `span` apply to each video, and its stride to each video and sequence.
    `done` is asked first which pictures of each shot to leave out.
    """
    report = on_error or _raise
    shots = [
        (sources, is_video(sources[0]), done(shot, sources))
        for shot, sources in enumerate(_shots(inputs, sequence, report))
    ]
    wanted = (
        source
        for sources, video, old in shots
        if not video
        for _, source in _to_read(sources, span.stride, old)
    )
    with contextlib.closing(decoded_ahead(wanted)) as photos:
        for shot, (sources, video, old) in enumerate(shots):
            if video:
                with _reported(report):
                    yield from _video_shot(sources[0], shot, span, old)
            else:
                read = _photo_shot(_to_read(sources, span.stride, old), shot, photos, report)
                yield from (picture for picture in read if picture.index not in old)


def count_pictures(
    inputs: Sequence[str | os.PathLike[str]], span: Span = WHOLE, *, sequence: bool = False
) -> int | None:
    """Roughly how many pictures `read_media` yields; None if a video does not say."""
    total = 0
    for sources in _shots(inputs, sequence, lambda error: None):
        with contextlib.suppress(Mp3dError):
            count: int | None = len(sources[:: span.stride])
            if is_video(sources[0]):
                count = count_frames(sources[0], span)
            if count is None:
                return None
            total += count
    return total


def _shots(
    inputs: Sequence[str | os.PathLike[str]], sequence: bool, report: _Report
) -> Iterator[list[str]]:
    """The files of each shot."""
    given = [os.fspath(path) for path in inputs]
    # Unlike Path.is_dir, this never raises, and does not take "" for the current folder.
    for are_folders, paths in itertools.groupby(given, os.path.isdir):
        if not are_folders:
            yield from _group(list(paths), sequence)
            continue
        for folder in paths:
            with _reported(report):
                sources = _list_folder(folder)
                # A video among the frames of a sequence must not cut it in two.
                yield from _group(sorted(sources, key=is_video) if sequence else sources, sequence)


def _group(sources: list[str], sequence: bool) -> Iterator[list[str]]:
    for are_videos, run in itertools.groupby(sources, is_video):
        if sequence and not are_videos:
            yield list(run)
        else:
            yield from ([source] for source in run)


def _list_folder(folder: str) -> list[str]:
    with reading(folder), os.scandir(folder) as entries:
        sources = [
            entry.path
            for entry in entries
            if not entry.name.startswith(".")
            and Path(entry.name).suffix.lower() in PHOTO_SUFFIXES | VIDEO_SUFFIXES
            and not entry.is_dir()
        ]
    if not sources:
        raise file_error(folder, "holds no photos or videos. Give the folder that they lie in.")
    return sorted(sources, key=natural_key)


def natural_key(source: str) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", Path(source).stem.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], source


def _to_read(sources: list[str], stride: int, done: Done) -> list[tuple[int, str]]:
    """A sequence's first frame is read again, since it sets the size of the others."""
    first = min(done, default=None) if len(sources) > 1 else None
    return [(i, sources[i]) for i in range(0, len(sources), stride) if i == first or i not in done]


def _photo_shot(
    sources: list[tuple[int, str]],
    shot: int,
    photos: Iterator[Callable[[], Photo]],
    report: _Report,
) -> Iterator[Picture]:
    shape = None
    for index, source in sources:
        with _reported(report):
            pixels, focal = next(photos)()
            shape = shape or pixels.shape
            if pixels.shape != shape:
                problem = f"is {_size(pixels.shape)} in a sequence of {_size(shape)} frames."
                raise file_error(source, f"{problem} Remove it, or leave out --sequence.")
            yield Picture(source, index, None, pixels, focal, shot)


def _video_shot(source: str, shot: int, span: Span, done: Done) -> Iterator[Picture]:
    # A gap is damage, which has to be met again to be reported again.
    if done and max(done) - min(done) == (len(done) - 1) * span.stride:
        span = dataclasses.replace(span, start_s=done[max(done)])
    focal = functools.cache(functools.partial(video_focal, source))
    for index, time_s, read in video_frames(source, span):
        if index not in done:
            pixels = read()
            yield Picture(source, index, time_s, pixels, focal(pixels.shape[1::-1]), shot)


def _size(shape: tuple[int, ...]) -> str:
    return f"{shape[1]}x{shape[0]}"


@contextlib.contextmanager
def _reported(report: _Report) -> Iterator[None]:
    try:
        yield
    except Mp3dError as error:
        report(error)


def _raise(error: Mp3dError) -> None:
    raise error
