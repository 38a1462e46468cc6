"""Layers that the networks share."""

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
    rows = x.reshape(-1, x.shape[-1]).astype(dtype)
    product = jnp.dot(rows, kernel.astype(dtype), preferred_element_type=jnp.float32)
    return product.reshape(*x.shape[:-1], -1)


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
