"""Axis-aligned boxes, always as (x0, y0, x1, y1)."""

from typing import Any, NamedTuple

from jaxtyping import Bool, Float

from mp3d_jax.geometry.arrays import Values, largest, namespace
from mp3d_jax.geometry.serialisation import exportable

BODY_SHARE = 0.53
"""Of their box, that a person usually covers."""


@exportable
class Detections(NamedTuple):
    """A detector's output, padded to a fixed number of boxes."""

    boxes_xyxy_px: Float[Values, "*batch box 4"]
    scores: Float[Values, "*batch box"]
    valid: Bool[Values, "*batch box"]

    def take(self, index: Any) -> "Detections":
        return Detections(*(values[index] for values in self))


def area(boxes_xyxy: Float[Values, "*batch 4"]) -> Any:
    return (boxes_xyxy[..., 2:] - boxes_xyxy[..., :2]).clip(0).prod(axis=-1)


def longer_side(boxes_xyxy: Float[Values, "*batch 4"]) -> Any:
    return largest(boxes_xyxy[..., 2:] - boxes_xyxy[..., :2])


def pairwise_iou(
    a_xyxy: Float[Values, "*#batch a 4"],
    b_xyxy: Float[Values, "*#batch b 4"],
    *,
    over_b: bool = False,
) -> Float[Values, "*batch a b"]:
    """Each pair's intersection over their union, or over the area of `b`. Empty boxes give 0."""
    xp = namespace(a_xyxy, b_xyxy)
    # Without an axis of corners, millions of pairs fuse into one vectorised loop.
    ax0, ay0, ax1, ay1 = (a_xyxy[..., :, None, i] for i in range(4))
    bx0, by0, bx1, by1 = (b_xyxy[..., None, :, i] for i in range(4))
    width = xp.maximum(xp.minimum(ax1, bx1) - xp.maximum(ax0, bx0), 0)
    both = width * xp.maximum(xp.minimum(ay1, by1) - xp.maximum(ay0, by0), 0)
    b_area = (bx1 - bx0) * (by1 - by0)
    return both / xp.maximum(b_area if over_b else (ax1 - ax0) * (ay1 - ay0) + b_area - both, 1e-9)
