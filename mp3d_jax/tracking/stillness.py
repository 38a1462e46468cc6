"""What the background says: whether the camera stands still, and whether someone has entered."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, UInt8

from mp3d_jax.geometry.boxes import longer_side

_TILE_PX = 16
_NOISE = 3.0
"""Grey levels that compression alone may change."""
_ENTERING = 6 * _NOISE
_FEWEST_TILES = 8
_MOVED_SHARE = 0.02


@dataclasses.dataclass(frozen=True, eq=False)
class Background:
    """Compares small copies of a shot's frames with its first, tile by tile, away from people."""

    pixels: UInt8[np.ndarray, "height width 3"]
    boxes_px: Float[np.ndarray, "person 4"]

    def stayed(
        self, pixels: UInt8[np.ndarray, "height width 3"], boxes_px: Float[np.ndarray, "other 4"]
    ) -> bool | None:
        """Whether it is within about a pixel of where it was. None if too little of it shows."""
        tiles, texture = self._tiles_and_texture
        clear = outside(np.vstack([self.boxes_px, boxes_px]), texture.shape, _TILE_PX)
        changed = np.var(as_tiles(pixels[..., 1], _TILE_PX) - tiles, axis=(2, 3))
        changed = changed > texture + _NOISE**2
        moved = np.sum(clear & changed)
        kept = np.sum(clear & ~changed & (texture > _NOISE**2))
        return bool(kept > moved) if max(kept, moved) >= _FEWEST_TILES else None

    @functools.cached_property
    def _tiles_and_texture(self) -> tuple[np.ndarray, np.ndarray]:
        tiles = as_tiles(self.pixels[..., 1], _TILE_PX)
        # What a shift of one pixel would change, in the direction in which it shows least.
        steps = (np.mean(np.diff(tiles, axis=axis) ** 2, axis=(2, 3)) for axis in (2, 3))
        return tiles, np.minimum(*steps)


def stood_still(verdicts: Sequence[bool | None]) -> bool:
    """From `Background.stayed` of a shot's frames. It takes evidence: a blank wall gives False."""
    stayed, moved = verdicts.count(True), verdicts.count(False)
    return stayed >= max(len(verdicts) / 2, 1) and moved <= _MOVED_SHARE * stayed


def changed_elsewhere(
    before: UInt8[np.ndarray, "height width 3"],
    now: UInt8[np.ndarray, "height width 3"],
    boxes_px: Float[np.ndarray, "person 4"],
) -> bool:
    """Whether a part of the picture has changed away from the boxes, as when someone enters.

    A moving camera or a change of light alters most of it, and that is no sign of anyone.
    """
    step = as_tiles(now[..., 1], _TILE_PX // 2) - as_tiles(before[..., 1], _TILE_PX // 2)
    reach_px = longer_side(boxes_px)[:, None] / 4 * [-1, -1, 1, 1]  # For limbs and shadows.
    clear = outside(boxes_px + reach_px, step.shape[:2], _TILE_PX // 2)
    changed = np.sum(clear & (np.abs(step).mean(axis=(2, 3)) > _ENTERING))
    return bool(1 < changed < clear.sum() / 4)


def outside(
    boxes_px: Float[np.ndarray, "person 4"], shape: tuple[int, ...], tile_px: int
) -> Bool[np.ndarray, "row column"]:
    """The tiles that no box touches."""
    clear = np.ones(shape, bool)
    for x0, y0, x1, y1 in np.maximum(boxes_px // tile_px, 0).astype(int):
        clear[y0 : y1 + 1, x0 : x1 + 1] = False
    return clear


def as_tiles(grey: np.ndarray, side_px: int) -> Float[np.ndarray, "row column side side"]:
    rows, columns = grey.shape[0] // side_px, grey.shape[1] // side_px
    whole = grey[: rows * side_px, : columns * side_px].astype(np.float32)
    return whole.reshape(rows, side_px, columns, side_px).swapaxes(1, 2)
