"""Frozen pretrained weights, and the small low-rank changes that we train on top of them."""

import functools

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mp3d_jax.models.layers import matmul, product, transposed

_SCALE = 0.15
"""Slows the change down, so that it can share a learning rate with layers that start from noise."""


class Pretrained(nnx.Variable):
    """A trunk's own weight. It is never trained, and never stored in a model folder."""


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
        rows = x.reshape(-1, x.shape[-1])
        rows = _adapted(rows, self.kernel[...], self.down[...], _SCALE * self.up[...], self.dtype)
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


# One full-size product each way: plain autodiff would add one for the whole kernel's gradient.
@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def _adapted(x: Array, kernel: Array, down: Array, up: Array, dtype: DTypeLike) -> Array:
    return product(x, _merged(kernel, down, up), dtype)


def _forward(
    x: Array, kernel: Array, down: Array, up: Array, dtype: DTypeLike
) -> tuple[Array, tuple[Array, ...]]:
    kernel = _merged(kernel, down, up)
    return product(x, kernel, dtype), (x.astype(dtype), kernel, down, up)


def _backward(dtype: DTypeLike, saved: tuple[Array, ...], g: Array) -> tuple[Array | None, ...]:
    x, kernel, down, up = saved
    narrow_x, narrow_g = product(x, down, dtype), product(g, transposed(up, dtype), dtype)
    return (
        product(g, transposed(kernel, dtype), dtype),
        None,
        transposed(product(transposed(narrow_g, dtype), x, dtype), jnp.float32),
        product(transposed(narrow_x, dtype), g, dtype),
    )


_adapted.defvjp(_forward, _backward)
