"""The pixels behind a scene's frames, read again for drawing."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import UInt8

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.media.photos import read_preview
from mp3d_jax.io.media.pixels import rotated
from mp3d_jax.io.media.span import Span
from mp3d_jax.io.media.video import video_frames
from mp3d_jax.io.results.shots import from_video
from mp3d_jax.scene import Frame

# Frames are found by their index. Their time only says where to begin, and may be rounded.
_LEAD_S = 0.2


def backgrounds(
    shot: Sequence[Frame], enough_px: int | None = None
) -> Iterator[UInt8[np.ndarray, "_height _width 3"] | None]:
    """Each frame's image, or None where its file is gone or is now another of the same name.

    With `enough_px`, a photo may come scaled down, to no less than that on its longer side.
    """
    if from_video(shot[0]):
        files = _video_pixels(shot)
    else:
        files = (_photo_pixels(frame, enough_px) for frame in shot)
    for frame, pixels in zip(shot, files, strict=True):
        yield pixels if frame.pixels is None else frame.pixels


def _photo_pixels(frame: Frame, enough_px: int | None) -> np.ndarray | None:
    if frame.pixels is None:
        with contextlib.suppress(Mp3dError):
            pixels, size = read_preview(frame.source, enough_px)
            return _as_seen(frame, pixels, size)
    return None


def _as_seen(frame: Frame, pixels: np.ndarray, size: tuple[int, ...]) -> np.ndarray | None:
    fits = (size[::-1] if frame.rotate % 180 else size) == (frame.camera.width, frame.camera.height)
    return rotated(pixels, frame.rotate) if fits else None


def _video_pixels(shot: Sequence[Frame]) -> Iterator[np.ndarray | None]:
    done = 0
    with contextlib.suppress(Mp3dError):
        span = Span(max((shot[0].time or 0) - _LEAD_S, 0))
        with contextlib.closing(video_frames(shot[0].source, span)) as video:
            for index, _, read in video:
                while done < len(shot) and shot[done].index <= index:
                    if shot[done].index == index:
                        yield _as_seen(shot[done], pixels := read(), pixels.shape[1::-1])
                    else:
                        yield None
                    done += 1
                if done == len(shot):
                    break
    yield from [None] * (len(shot) - done)
