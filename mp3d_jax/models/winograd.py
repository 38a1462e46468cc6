"""Winograd's F(2×2, 3×3) in bfloat16: 16 products for each tile of four outputs, in place of 36.

From Lavin and Gray, "Fast algorithms for convolutional neural networks". Larger tiles would save
more, but their transforms amplify bfloat16's rounding.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mp3d_jax.models.derivatives import with_pullback
from mp3d_jax.models.layers import product, transposed

_OF_INPUT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]])
_OF_KERNEL = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_TO_OUTPUT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]])


def _forward(
    x: Float[Array, "batch height width inputs"], kernel: Float[Array, "3 3 inputs outputs"]
) -> Float[Array, "batch height width outputs"]:
    return _convolved(_tiles(x, _OF_INPUT), kernel, x.shape)


def _pullback(x: Array, kernel: Array, g: Array) -> tuple[Array, Array]:
    """Both gradients from the tiles of `g`, convolved with the turned kernel and with `x`."""
    tiles = _tiles(g, _OF_INPUT)
    of_x = _convolved(tiles, transposed(kernel[::-1, ::-1], kernel.dtype), g.shape)
    sums = product(transposed(_tiles(x, _TO_OUTPUT.T), jnp.bfloat16), tiles, jnp.bfloat16)
    of_kernel = jnp.stack(_transform(_OF_KERNEL.T[::-1], list(sums))).reshape(kernel.shape)
    return of_x.astype(x.dtype), of_kernel.astype(kernel.dtype)


winograd = with_pullback(_forward, _pullback)


def _convolved(tiles: Float[Array, "16 tile inputs"], kernel: Array, shape: tuple) -> Array:
    batch, height, width, _ = shape
    taps = _transform(_OF_KERNEL, list(kernel.reshape(9, *kernel.shape[2:])))
    sums = product(tiles, _stacked(taps), jnp.bfloat16)
    sums = sums.reshape(16, batch, -(-height // 2), 1, -(-width // 2), 1, -1)
    a, b, c, d = _transform(_TO_OUTPUT, list(sums))
    y = jnp.concatenate([jnp.concatenate([a, b], 4), jnp.concatenate([c, d], 4)], 2)
    return y.reshape(batch, 2 * y.shape[1], 2 * y.shape[3], -1)[:, :height, :width]


def _tiles(x: Array, matrix: np.ndarray) -> Float[Array, "16 tile channel"]:
    """The transform of the window about each tile of 2×2."""
    _, height, width, channels = x.shape
    size = matrix.shape[1]
    margin = size // 2 - 1
    padding = [(margin, margin + side % 2) for side in (height, width)]
    # Moved as integers, since XLA on a CPU would widen to float32 for the copy.
    bits = jnp.pad(x.astype(jnp.bfloat16).view(jnp.uint16), [(0, 0), *padding, (0, 0)])
    x = jax.lax.optimization_barrier(bits).view(jnp.bfloat16)
    pairs = x.reshape(len(x), x.shape[1] // 2, 2, x.shape[2] // 2, 2, channels)
    rows, columns = -(-height // 2), -(-width // 2)
    taps = [
        pairs[:, i // 2 : i // 2 + rows, i % 2, j // 2 : j // 2 + columns, j % 2]
        for i, j in np.ndindex(size, size)
    ]
    return _stacked(_transform(matrix, taps)).reshape(16, -1, channels)


def _transform(matrix: np.ndarray, square: Sequence[Array]) -> list[Array]:
    """M X Mᵀ in float32, where each entry of X is an array. Both are in row-major order."""

    def combined(weights: np.ndarray) -> Array:
        pairs = zip(weights.tolist(), square, strict=True)
        return functools.reduce(jnp.add, (w * x.astype(jnp.float32) for w, x in pairs if w))

    return list(map(combined, np.kron(matrix, matrix)))


def _stacked(parts: Sequence[Array]) -> Array:
    return jnp.stack([x.astype(jnp.bfloat16).view(jnp.uint16) for x in parts]).view(jnp.bfloat16)
