"""HG-RCNN's small hourglass: nested residuals that halve the map at each level."""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mp3d_jax.models.convolution import Conv
from mp3d_jax.models.layers import Dense, standardise

FeatureMap = Float[Array, "batch height width channel"]


class Hourglass(nnx.Module):
    """`channels` runs from the outer level to the bottleneck, so four give the paper's three."""

    def __init__(self, channels: tuple[int, ...], *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        outer, *inner = channels
        self.before = _Residual(outer, dtype=dtype, rngs=rngs)
        self.after = _Residual(outer, dtype=dtype, rngs=rngs)
        self.innermost = not inner
        if inner:
            self.down = Dense(4 * outer, inner[0], dtype=dtype, rngs=rngs)
            self.inner = Hourglass(tuple(inner), dtype=dtype, rngs=rngs)
            self.up = Dense(inner[0], 4 * outer, dtype=dtype, gain=0.3, rngs=rngs)

    def __call__(self, x: FeatureMap) -> FeatureMap:
        x = self.before(x)
        if not self.innermost:
            coarse = self.up(self.inner(self.down(fold(x))))
            x += unfold(coarse)[:, : x.shape[1], : x.shape[2]]
        return self.after(x)


def unfold(x: FeatureMap) -> Float[Array, "batch 2*height 2*width channel//4"]:
    """Spread each cell's channels over 2 × 2 cells."""
    batch, height, width, _ = x.shape
    return (
        x.reshape(batch, height, width, 2, -1)
        .swapaxes(2, 3)
        .reshape(batch, 2 * height, 2 * width, -1)
    )


def fold(x: FeatureMap) -> Float[Array, "batch (height+1)//2 (width+1)//2 4*channel"]:
    x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)))
    batch, height, width, _ = x.shape
    cells = x.reshape(batch, height // 2, 2, width // 2, -1).swapaxes(2, 3)
    return cells.reshape(batch, height // 2, width // 2, -1)


class _Residual(nnx.Module):
    # Normalised per cell, not per batch, so that a crop's result never depends on its neighbours.
    def __init__(self, channels: int, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.conv = Conv(channels, channels, 3, dtype=dtype, gain=1.0, rngs=rngs)
        self.mix = Dense(channels, channels, dtype=dtype, gain=0.3, rngs=rngs)

    def __call__(self, x: FeatureMap) -> FeatureMap:
        return x + self.mix(jax.nn.relu(self.conv(standardise(x))))
