"""A closer look at the quarters of a large image, for people too small to find in the whole."""

import numpy as np
from jaxtyping import Bool, Float

from mp3d_jax.inference.detections import Boxes
from mp3d_jax.weights.parts import DetectorConfig

Region = tuple[int, int, int, int]

_SHARE = 0.58
"""Of each side, in a quarter. Anyone smaller than the overlap is whole in one of them."""
_LARGEST_SCALE = 0.7
"""An image that is shrunk less than this onto the canvas has no detail left to show."""
_SMALL_ON_CANVAS_PX = 40
_HINT_SCORE = 0.5
_SAME_IOU = 0.4


def worth_a_look(
    candidates: Boxes, size_px: tuple[int, int], scale: float, config: DetectorConfig
) -> list[Region]:
    """The quarters to search. `scale` is from the image to the detector's canvas."""
    if config.closer_look == "never" or scale > _LARGEST_SCALE:
        return []
    small = candidates.longer_side_px * scale < _SMALL_ON_CANVAS_PX
    hints = candidates.xyxy_px[small & (candidates.scores > _HINT_SCORE)]
    sides = {tuple(box[:2] + box[2:] > size_px) for box in hints}
    size, extent = np.array(size_px), np.ceil(_SHARE * np.array(size_px)).astype(int)
    return [
        tuple(np.r_[corner := (size - extent) * side, corner + extent].tolist())
        for side in np.ndindex(2, 2)
        if config.closer_look == "always" or side in sides
    ]


def merged(found: Boxes, closer: Boxes, region: Region, size_px: tuple[int, int]) -> Boxes:
    """`found`, with the small people of `closer`, whose boxes are in the pixels of `region`."""
    corners = closer.xyxy_px + np.tile(region[:2], 2)
    small = np.all(corners[:, 2:] - corners[:, :2] < (2 * _SHARE - 1) * np.array(size_px), axis=-1)
    new = Boxes(corners, closer.scores).where(small & ~cut_off(corners, region, size_px))
    old = found.where(~np.any(iou(found.xyxy_px, new.xyxy_px) > _SAME_IOU, axis=-1))
    return Boxes(*map(np.concatenate, zip(old, new, strict=True)))


def cut_off(
    xyxy_px: Float[np.ndarray, "box 4"], region: Region, size_px: tuple[int, int]
) -> Bool[np.ndarray, " box"]:
    """Whether each box reaches an edge of `region` that is not the image's own."""
    size = np.tile(size_px, 2)
    inner_edge = np.not_equal(region, size * (0, 0, 1, 1))
    room_px = (xyxy_px - region) * (1, 1, -1, -1)
    return np.any(inner_edge & (room_px < 0.005 * size), axis=-1)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """In NumPy, since the numbers of boxes vary."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(0).prod(axis=-1)
    area_a, area_b = ((x[:, 2:] - x[:, :2]).prod(axis=-1) for x in (a, b))
    return shared / np.maximum(area_a[:, None] + area_b - shared, 1e-9)
