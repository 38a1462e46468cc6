"""Layers that the networks share."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Shaped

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


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def product(a: Array, b: Array, dtype: DTypeLike) -> Array:
    """`a @ b` for stacks of matrices, whose gradients are multiplied in `dtype` too."""
    return jnp.matmul(a.astype(dtype), b.astype(dtype), preferred_element_type=jnp.float32)


def transposed(x: Float[Array, "*batch m n"], dtype: DTypeLike) -> Float[Array, "*batch n m"]:
    """A transpose that stays out of the next product, where it would halve the CPU's speed."""
    *batch, m, n = x.shape
    x = x.astype(dtype)
    if jax.default_backend() != "cpu" or n % 2:
        return x.mT
    # XLA sees through a barrier, but folds only a plain swap of two axes into a product.
    return jnp.moveaxis(x.reshape(*batch, m, 2, n // 2), -3, -1).reshape(*batch, n, m)


def _product_forward(a: Array, b: Array, dtype: DTypeLike) -> tuple[Array, tuple[Array, Array]]:
    return product(a, b, dtype), (a, b)


def _product_backward(dtype: DTypeLike, saved: tuple[Array, Array], g: Array) -> tuple[Array, ...]:
    a, b = saved
    return (
        product(g, transposed(b, dtype), dtype).astype(a.dtype),
        product(transposed(a, dtype), g, dtype).astype(b.dtype),
    )


product.defvjp(_product_forward, _product_backward)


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
