"""Whether a camera stands still, judged by the background."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, UInt8

_TILE_PX = 16
_NOISE = 3.0
"""Grey levels that compression alone may change."""
_FEWEST_TILES = 8
_MOVED_SHARE = 0.02


class Background:
    """Compares small copies of a shot's frames with its first, tile by tile, away from people."""

    def __init__(
        self, pixels: UInt8[np.ndarray, "height width 3"], boxes_px: Float[np.ndarray, "person 4"]
    ) -> None:
        self._tiles = _tiles(pixels)
        self._clear = self._outside(boxes_px)
        # What a shift of one pixel would change, in the direction in which it shows least.
        steps = (np.mean(np.diff(self._tiles, axis=axis) ** 2, axis=(2, 3)) for axis in (2, 3))
        self._texture = np.minimum(*steps)

    def stayed(
        self, pixels: UInt8[np.ndarray, "height width 3"], boxes_px: Float[np.ndarray, "person 4"]
    ) -> bool | None:
        """Whether it is within about a pixel of where it was. None if too little of it shows."""
        clear = self._clear & self._outside(boxes_px)
        changed = np.var(_tiles(pixels) - self._tiles, axis=(2, 3)) > self._texture + _NOISE**2
        moved = np.sum(clear & changed)
        kept = np.sum(clear & ~changed & (self._texture > _NOISE**2))
        return bool(kept > moved) if max(kept, moved) >= _FEWEST_TILES else None

    def _outside(self, boxes_px: Float[np.ndarray, "person 4"]) -> Bool[np.ndarray, "row column"]:
        clear = np.ones(self._tiles.shape[:2], bool)
        for x0, y0, x1, y1 in np.maximum(boxes_px // _TILE_PX, 0).astype(int):
            clear[y0 : y1 + 1, x0 : x1 + 1] = False
        return clear


def stood_still(verdicts: Sequence[bool | None]) -> bool:
    """From `Background.stayed` of a shot's frames. It takes evidence: a blank wall gives False."""
    stayed, moved = verdicts.count(True), verdicts.count(False)
    return stayed >= max(len(verdicts) / 2, 1) and moved <= _MOVED_SHARE * stayed


def _tiles(pixels: UInt8[np.ndarray, "height width 3"]) -> Float[np.ndarray, "row column 16 16"]:
    rows, columns = pixels.shape[0] // _TILE_PX, pixels.shape[1] // _TILE_PX
    green = pixels[: rows * _TILE_PX, : columns * _TILE_PX, 1].astype(np.float32)
    return green.reshape(rows, _TILE_PX, columns, _TILE_PX).swapaxes(1, 2)
