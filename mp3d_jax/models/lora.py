"""LoRA: frozen pretrained weights, and the small low-rank updates that we train on top."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mp3d_jax.models.derivatives import with_pullback
from mp3d_jax.models.layers import matmul, product, transposed

_SCALE = 0.15
"""Slows the change down, so that it can share a learning rate with layers that start from noise."""


class Pretrained(nnx.Variable):
    """A backbone's own weight. It is never trained, and never stored in a model folder."""


class LowRankDense(nnx.Module):
    """A frozen linear layer whose kernel gains a multiple of `down @ up`, unless `rank` is 0."""

    def __init__(
        self, inputs: int, outputs: int, rank: int, *, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.dtype = dtype
        self.rank = rank
        self.kernel = Pretrained(jnp.zeros((inputs, outputs), dtype))
        self.bias = Pretrained(jnp.zeros(outputs))
        if rank:
            self.down = nnx.Param(jax.random.normal(rngs.params(), (inputs, rank)) / inputs**0.5)
            self.up = nnx.Param(jnp.zeros((rank, outputs)))

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        if not self.rank:
            return matmul(x, self.kernel[...], self.dtype) + self.bias[...]
        weights = jax.lax.stop_gradient(self.kernel[...]), self.down[...], _SCALE * self.up[...]
        rows = _adapted(jnp.dtype(self.dtype))(x.reshape(-1, x.shape[-1]), *weights)
        return rows.reshape(*x.shape[:-1], -1) + self.bias[...]

    def merge(self) -> None:
        """Fold the change into the kernel, for inference."""
        if self.rank:
            merged = jax.jit(_merged)(self.kernel[...], self.down[...], _SCALE * self.up[...])
            self.kernel.set_value(merged)
            self.rank = 0
            del self.down, self.up


def _merged(kernel: Array, down: Array, up: Array) -> Array:
    return (kernel + jnp.matmul(down, up, precision="highest")).astype(kernel.dtype)


@functools.cache
def _adapted(dtype: np.dtype) -> Callable[..., Array]:
    """One full-size product each way: plain autodiff would add one for the kernel's gradient."""

    def forward(x: Array, kernel: Array, down: Array, up: Array) -> Array:
        return product(x, _merged(kernel, down, up), dtype)

    def pullback(x: Array, kernel: Array, down: Array, up: Array, g: Array) -> tuple:
        narrow_x, narrow_g = product(x, down, dtype), product(g, transposed(up, dtype), dtype)
        return (
            product(g, transposed(_merged(kernel, down, up), dtype), dtype).astype(x.dtype),
            jnp.zeros_like(kernel),
            transposed(product(transposed(narrow_g, dtype), x, dtype), jnp.float32),
            product(transposed(narrow_x, dtype), g, dtype),
        )

    return with_pullback(forward, pullback)
