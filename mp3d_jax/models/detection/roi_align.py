"""Multi-level RoIAlign, as torchvision's with `aligned=False` and `sampling_ratio=2`."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from mp3d_jax.geometry.boxes import area
from mp3d_jax.models.detection.pyramid import Pyramid, blend_cells, extent

_SAMPLES = 2
"""Along each side of a bin."""


def roi_align(
    pyramid: Pyramid, boxes_xyxy: Float[Array, "box 4"], bins: int
) -> Float[Array, "box {bins} {bins} channel"]:
    """The features of one image's boxes, each read from the one level that suits its size."""
    level = _level(boxes_xyxy)
    corners = boxes_xyxy / (4 << level)[:, None]
    height, width = (extent(side, level) for side in pyramid.size_hw)
    rows, row_weights = _taps(corners[:, 1], corners[:, 3], height, bins)
    columns, column_weights = _taps(corners[:, 0], corners[:, 2], width, bins)
    index = pyramid.index(level[:, None, None], rows[:, None, :, :, None], columns[:, :, None])
    weight = row_weights[:, None, :, :, None] * column_weights[:, :, None]
    shape = (len(rows) * len(columns), len(boxes_xyxy), bins, bins)
    return blend_cells(pyramid.cells, index.reshape(shape), weight.reshape(shape))


def _level(boxes_xyxy: Float[Array, "box 4"]) -> Int[Array, " box"]:
    """Eq. 1 of the FPN paper: P4 for a box of 224 px, and never beyond P2 to P5."""
    limits = 224 * 2.0 ** (jnp.array([-1, 0, 1]) - 1e-6)
    return jnp.sum(jnp.sqrt(area(boxes_xyxy))[:, None] >= limits, axis=-1)


def _taps(
    start: Float[Array, " box"], stop: Float[Array, " box"], cells: Int[Array, " box"], bins: int
) -> tuple[Int[Array, "tap box bin"], Float[Array, "tap box bin"]]:
    """Along one axis, the cells on either side of each bin's samples, and their weights."""
    shares = (jnp.arange(bins) + (jnp.arange(_SAMPLES)[:, None, None] + 0.5) / _SAMPLES) / bins
    position = start[:, None] + shares * jnp.maximum(stop - start, 1)[:, None]
    last = cells[:, None] - 1
    weight = ((position >= -1) & (position <= last + 1)) / _SAMPLES
    position = jnp.clip(position, 0, last)
    low = position.astype(jnp.int32)
    return (
        jnp.concatenate([low, jnp.minimum(low + 1, last)]),
        jnp.concatenate([weight * (1 - position + low), weight * (position - low)]),
    )
