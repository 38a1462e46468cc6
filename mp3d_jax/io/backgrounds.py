"""The pixels behind a scene's frames, read again for drawing."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import UInt8

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.photos import read_photo
from mp3d_jax.io.shots import from_video
from mp3d_jax.io.video import read_video
from mp3d_jax.scene import Frame


def backgrounds(shot: Sequence[Frame]) -> Iterator[UInt8[np.ndarray, "_height _width 3"] | None]:
    """Each frame's image, or None where its file is gone."""
    files = _video_pixels(shot) if from_video(shot[0]) else map(_photo_pixels, shot)
    for frame, pixels in zip(shot, files, strict=True):
        if frame.pixels is not None:
            pixels = frame.pixels
        elif pixels is not None and pixels.shape[:2] != (frame.camera.height, frame.camera.width):
            pixels = None  # Another image of the same name.
        yield pixels


def _photo_pixels(frame: Frame) -> np.ndarray | None:
    if frame.pixels is None:
        with contextlib.suppress(Mp3dError, ValueError):
            return read_photo(frame.source)[0]
    return None


def _video_pixels(shot: Sequence[Frame]) -> Iterator[np.ndarray | None]:
    with contextlib.closing(read_video(shot[0].source)) as video:
        decoded = enumerate(video)
        for frame in shot:
            try:
                yield next((pixels for i, (_, pixels) in decoded if i == frame.index), None)
            except Mp3dError:
                yield None
