"""Frames that came as arrays, kept on disk until they are drawn."""

import contextlib
import tempfile
from pathlib import Path
from typing import BinaryIO

import numpy as np
from jaxtyping import UInt8

from mp3d_jax.io.files import writing


class Spool:
    """Images of one size, in a temporary file that lasts as long as any array that maps it."""

    def __init__(self) -> None:
        self._file: BinaryIO | None = None
        self._shape: tuple[int, ...] = ()

    def add(self, pixels: UInt8[np.ndarray, "height width 3"]) -> None:
        with writing(Path(tempfile.gettempdir())):
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(pixels.tobytes())
            self._file.flush()
        self._shape = pixels.shape

    def images(self) -> UInt8[np.ndarray, "image height width 3"] | None:
        """All that were added, if any. This ends the spool's use."""
        if self._file is None:
            return None
        with contextlib.closing(self._file):
            return np.asarray(np.memmap(self._file, np.uint8, "r+")).reshape(-1, *self._shape)
