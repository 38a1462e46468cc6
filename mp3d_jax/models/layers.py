"""Layers that the networks share."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Shaped

from mp3d_jax.models.derivatives import with_pullback

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_SD = np.array([0.229, 0.224, 0.225], np.float32)


def normalise_rgb(pixels: Shaped[Array, "*image 3"]) -> Float[Array, "*image 3"]:
    """From RGB in [0, 255] to what ImageNet trunks expect."""
    return (pixels.astype(jnp.float32) / 255 - _IMAGENET_MEAN) / _IMAGENET_SD


def matmul(
    x: Float[Array, "*batch inputs"], kernel: Float[Array, "inputs outputs"], dtype: DTypeLike
) -> Float[Array, "*batch outputs"]:
    """Multiply in `dtype` and accumulate in float32."""
    rows = product(x.reshape(-1, x.shape[-1]), kernel, dtype)
    return rows.reshape(*x.shape[:-1], kernel.shape[-1])


def product(a: Array, b: Array, dtype: DTypeLike) -> Array:
    """`a @ b` for stacks of matrices, whose gradients are multiplied in `dtype` too."""
    return _product(jnp.dtype(dtype))(a, b)


def transposed(x: Float[Array, "*batch m n"], dtype: DTypeLike) -> Float[Array, "*batch n m"]:
    """A transpose that stays out of the next product, where it would halve the CPU's speed."""
    *batch, m, n = x.shape
    x = x.astype(dtype)
    if jax.default_backend() != "cpu" or n % 2:
        return x.mT
    # XLA sees through a barrier, but folds only a plain swap of two axes into a product.
    return jnp.moveaxis(x.reshape(*batch, m, 2, n // 2), -3, -1).reshape(*batch, n, m)


@functools.cache
def _product(dtype: np.dtype) -> Callable[..., Array]:
    def forward(a: Array, b: Array) -> Array:
        return jnp.matmul(a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)

    def pullback(a: Array, b: Array, g: Array) -> tuple[Array, Array]:
        of_a, of_b = forward(g, transposed(b, dtype)), forward(transposed(a, dtype), g)
        return of_a.astype(a.dtype), of_b.astype(b.dtype)

    return with_pullback(forward, pullback)


def attend(
    query: Float[Array, "batch token head channel"],
    key: Float[Array, "batch source head channel"],
    value: Float[Array, "batch source head channel"],
    dtype: DTypeLike,
    valid: Bool[Array, "batch source"] | None = None,
) -> Float[Array, "batch token head channel"]:
    """Scaled dot-product attention to the `valid` sources, multiplied in `dtype`."""
    mask = None if valid is None else valid[:, None, None]
    if jax.default_backend() != "cpu":
        query, key, value = (x.astype(dtype) for x in (query, key, value))
        return jax.nn.dot_product_attention(query, key, value, mask=mask).astype(jnp.float32)
    # A CPU needs the heads first and the keys transposed beforehand to reach its full speed.
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    logits = product(query * query.shape[-1] ** -0.5, transposed(key, dtype), dtype)
    logits = logits if mask is None else logits + jnp.where(mask, 0.0, -1e30)
    return product(jax.nn.softmax(logits), value, dtype).swapaxes(1, 2)


def standardise(x: Float[Array, "*batch channel"]) -> Float[Array, "*batch channel"]:
    """Layer normalisation without its scale and offset."""
    x = x - x.mean(axis=-1, keepdims=True)
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6)


class Dense(nnx.Module):
    """A linear layer that multiplies in `dtype`, with float32 parameters and outputs."""

    def __init__(
        self, inputs: int, outputs: int, *, dtype: DTypeLike, gain: float = 1.0, rngs: nnx.Rngs
    ) -> None:
        self.dtype = dtype
        normal = jax.random.normal(rngs.params(), (inputs, outputs))
        self.kernel = nnx.Param(normal * gain / inputs**0.5)
        self.bias = nnx.Param(jnp.zeros(outputs))

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return matmul(x, self.kernel[...], self.dtype) + self.bias[...]
