"""The feature pyramid (FPN), with all levels in one table so that a box can index any of them.

Like the rest of the R-CNN's inner parts, this counts pixels from the image's corner, as
torchvision does. `models.hg_rcnn` converts to and from pixel centres.
"""

import functools
from collections.abc import Sequence

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from mp3d_jax.models.convolution import Conv, clear_padding
from mp3d_jax.models.derivatives import with_pullback

CANVAS_MULTIPLE = 32
"""Of a canvas's sides: the stride of the trunk's last stage."""


@flax.struct.dataclass
class Pyramid:
    """P2 to P6. Level 0 is P2, with a stride of 4, and each later one doubles that."""

    cells: Float[Array, "*batch cell channel"]
    """Level after level, row after row. Zero beyond each image's `extent`."""
    size_hw: Int[Array, "*batch 2"]
    shapes: tuple[tuple[int, int], ...] = flax.struct.field(pytree_node=False)

    @property
    def starts(self) -> Int[np.ndarray, " level"]:
        return np.cumsum([0, *(rows * columns for rows, columns in self.shapes[:-1])])

    def maps(self) -> list[Float[Array, "..."]]:
        levels = jnp.split(self.cells, self.starts[1:], axis=-2)
        return [
            x.reshape(*x.shape[:-2], *shape, x.shape[-1])
            for x, shape in zip(levels, self.shapes, strict=True)
        ]

    def index(self, level: Array, row: Array, column: Array) -> Int[Array, "..."]:
        widths = jnp.array(self.shapes)[:, 1]
        return jnp.asarray(self.starts)[level] + row * widths[level] + column

    def locate(self, index: Array) -> tuple[Array, Array, Array]:
        """The level, row and column of each cell."""
        level = jnp.sum(index[..., None] >= self.starts[1:], axis=-1)
        within = index - jnp.asarray(self.starts)[level]
        return level, *jnp.divmod(within, jnp.array(self.shapes)[level, 1])


def padded_size(size_px: Array) -> Array:
    return -(-size_px // CANVAS_MULTIPLE) * CANVAS_MULTIPLE


def extent(size_px: Array, level: Array | int) -> Array:
    """How many cells of a level an image would fill if it were alone on the smallest canvas.

    Nothing reads beyond these, so a result depends neither on the canvas nor on the batch.
    """
    return -(-padded_size(size_px) // (4 << level))


class Fpn(nnx.Module):
    def __init__(
        self, inputs: Sequence[int], channels: int, *, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.dtype = dtype
        conv = functools.partial(Conv, dtype=dtype, gain=1.0, rngs=rngs)
        self.lateral = nnx.List(conv(width, channels, 1) for width in inputs)
        self.output = nnx.List(conv(channels, channels, 3) for _ in inputs)

    def __call__(
        self, stages: Sequence[Float[Array, "batch _ _ _"]], size_hw: Int[Array, "batch 2"]
    ) -> Pyramid:
        maps: list[Array] = []
        above = None
        for level in reversed(range(len(stages))):
            x, size = self.lateral[level](stages[level]), extent(size_hw, level)
            if above is not None:
                x += above.repeat(2, axis=1).repeat(2, axis=2)
            above = clear_padding(x, size)
            maps.insert(0, clear_padding(self.output[level](above), size).astype(self.dtype))
        maps.append(maps[-1][:, ::2, ::2])
        cells = jnp.concatenate([x.reshape(len(x), -1, x.shape[-1]) for x in maps], axis=1)
        return Pyramid(cells, size_hw, tuple((x.shape[1], x.shape[2]) for x in maps))


def blend_cells(
    cells: Float[Array, "cell channel"],
    index: Int[Array, "tap *points"],
    weight: Float[Array, "tap *points"],
) -> Float[Array, "*points channel"]:
    """A weighted sum of cells for each point, in float32. Only `cells` gets a gradient."""
    return _blend(cells, index, jax.lax.stop_gradient(weight))


def _blend_forward(cells: Array, index: Array, weight: Array) -> Array:
    # Unrolled, so that XLA fuses the sum and never holds the cells of all taps at once.
    return functools.reduce(
        jnp.add,
        (
            cells.at[index[tap]].get(mode="clip").astype(jnp.float32) * weight[tap, ..., None]
            for tap in range(len(index))
        ),
    )


def _blend_pullback(cells: Array, index: Array, weight: Array, g: Array) -> tuple:
    """One float32 table for all taps; autodiff would make one for each, and sum in bfloat16."""

    def add(total: Array, tap: tuple[Array, Array]) -> tuple[Array, None]:
        return total.at[tap[0]].add(g * tap[1][..., None], mode="clip"), None

    total, _ = jax.lax.scan(add, jnp.zeros_like(cells, jnp.float32), (index, weight))
    return total.astype(cells.dtype), None, jnp.zeros_like(weight)


_blend = with_pullback(_blend_forward, _blend_pullback)
