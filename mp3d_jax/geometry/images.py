"""Resampling on the device. A canvas, a tile and a crop are each an affine view of one image."""

from typing import NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from mp3d_jax.geometry.arrays import Values, largest, namespace
from mp3d_jax.geometry.crops import OUTSIDE_RGB, transform

Size = tuple[int, int]
"""Width and height."""
Region = tuple[int, int, int, int]
"""Left, top, right and bottom, as in a slice."""

_LEAST_STEP = 0.85
"""A view reads the coarsest level on which its pixels are at least so many cells apart."""
_COARSEST_PX = 64
_MAP_STEPS, _WEIGHT_STEPS = np.array([2**13, 2**13, 2**8], np.float32), 2**8


@flax.struct.dataclass
class Mipmap:
    """An image and its halvings, so that a small view of it costs little and does not alias."""

    cells: Shaped[Array, "*batch cell 3"]
    """Level after level, row after row."""
    size_px: Int[Array, "*batch 2"]
    shapes: tuple[tuple[int, int], ...] = flax.struct.field(pytree_node=False)


def mipmap(pixels: Shaped[Array, "height width 3"], size_px: Int[Values, "2"]) -> Mipmap:
    """Of the image that fills `size_px` at the top left of `pixels`. The rest is never read."""
    levels, rounded = [pixels], pixels.dtype == jnp.uint8
    while min(shape := levels[-1].shape[:2]) >= 2 and max(shape) >= 2 * _COARSEST_PX:
        rows, columns = shape[0] // 2, shape[1] // 2
        x = levels[-1][: 2 * rows, : 2 * columns].astype(jnp.uint16 if rounded else pixels.dtype)
        x = (x[::2] + x[1::2]).reshape(rows, columns, 6)
        total = x[..., :3] + x[..., 3:]
        levels.append(((total + 2) >> 2).astype(jnp.uint8) if rounded else total / 4)
    cells = jnp.concatenate([level.reshape(-1, 3) for level in levels])
    return Mipmap(cells, jnp.asarray(size_px), tuple((x.shape[0], x.shape[1]) for x in levels))


def resample(
    image: Mipmap, T_image_view: Float[Values, "2 3"], size_px: Size
) -> Float[Array, "height width 3"]:
    """Bilinear, and differentiable in both the pixels and the map.

    Bytes are read in fixed point, as by a GPU's texture unit, so that every program gets the same
    bits. In bfloat16, a network would amplify the least difference until some joints move.
    """

    def fixed(x: Array, steps: ArrayLike) -> Array:
        if image.cells.dtype != jnp.uint8:
            return x
        return jnp.round(x * steps) / steps + (x - jax.lax.stop_gradient(x))

    (a, b, x0), (c, d, y0) = fixed(jnp.asarray(T_image_view, jnp.float32), _MAP_STEPS)
    room = jnp.minimum(image.size_px.min(), image.size_px.max() / _COARSEST_PX)
    step = jnp.minimum(jnp.sqrt(abs(a * d - b * c) + 1e-12) / _LEAST_STEP, room)
    level = jnp.sum(step >= 2 ** np.arange(1, len(image.shapes)))
    start = jnp.asarray(np.cumsum([0, *map(np.prod, image.shapes)]), jnp.int32)[level]
    stride = jnp.array(image.shapes)[level, 1]

    def taps(position: Array, side_px: Array) -> tuple[Array, Array, Array, Array]:
        last = (side_px >> level) - 1
        cell = jnp.clip((position + 0.5) / (1 << level) - 0.5, 0, last)
        low = jnp.floor(cell).astype(jnp.int32)
        # The edge fades over one pixel, or a moving box would change its crop in jumps.
        inside = jnp.clip(jnp.minimum(position + 1.5, side_px + 0.5 - position), 0, 1)
        share, inside = (fixed(x, _WEIGHT_STEPS)[..., None] for x in (cell - low, inside))
        return low, jnp.minimum(low + 1, last), share, inside

    column, row = jnp.arange(size_px[0]), jnp.arange(size_px[1])[:, None]
    left, right, across, in_x = taps(a * column + b * row + x0, image.size_px[0])
    top, bottom, down, in_y = taps(c * column + d * row + y0, image.size_px[1])

    def along(y: Array) -> Array:
        first, second = (
            image.cells.at[start + y * stride + x].get(mode="clip") for x in (left, right)
        )
        return (1 - across) * first + across * second

    outside = jnp.array(OUTSIDE_RGB, jnp.float32)
    return outside + in_x * in_y * ((1 - down) * along(top) + down * along(bottom) - outside)


class Letterbox(NamedTuple):
    """Where a region of an image lies on a network's canvas: at the top left, scaled to fit."""

    T_image_canvas: Float[Values, "*batch 2 3"]
    size_hw: Int[Values, "*batch 2"]
    """How much of the canvas it fills."""

    def to_image(self, xy_px: Float[Values, "*points 2"]) -> Float[Values, "*points 2"]:
        """Points of one canvas in the image's pixels."""
        return transform(self.T_image_canvas, xy_px)

    def clip(self, xy_px: Float[Values, "*points 2"]) -> Float[Values, "*points 2"]:
        """Points of the image, moved onto the region's outermost pixels if they lie beyond."""
        xp = namespace(*self, xy_px)
        edges = self.to_image(xp.stack([0 * self.size_hw, self.size_hw[::-1]]) - 0.5)
        return xp.clip(xy_px, edges.min(axis=0) + 0.5, edges.max(axis=0) - 0.5)

    def boxes_to_image(self, boxes_xyxy_px: Float[Values, "box 4"]) -> Float[Values, "box 4"]:
        corners = self.clip(self.to_image(boxes_xyxy_px.reshape(-1, 2, 2)))
        return namespace(corners).concatenate([-largest(-corners, 1), largest(corners, 1)], axis=-1)


def letterbox(region: Region, limits_px: Size) -> tuple[Letterbox, Size]:
    """Scale a region until its longer or its shorter side meets its limit.

    Also gives the canvas, which is `limits_px` turned to be wide or tall like the region.
    """
    size = region[2] - region[0], region[3] - region[1]
    canvas = limits_px if size[0] >= size[1] else (limits_px[1], limits_px[0])
    scale = min(canvas[0] / size[0], canvas[1] / size[1])
    width, height = (max(round(scale * side), 1) for side in size)
    return Letterbox(stretched(region, (width, height)), np.array([height, width], "i4")), canvas


def stretched(region: Region, size_px: Size) -> Float[np.ndarray, "2 3"]:
    """`T_image_view` of a view that the region fills."""
    dx, dy = (region[2] - region[0]) / size_px[0], (region[3] - region[1]) / size_px[1]
    return np.array([[dx, 0, region[0] + (dx - 1) / 2], [0, dy, region[1] + (dy - 1) / 2]], "f4")
