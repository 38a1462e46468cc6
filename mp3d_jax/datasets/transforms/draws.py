"""Random numbers for per-example augmentation under `jit`."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float


def block(key: Array, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Uniform in (0, 1). Each random word gives two numbers, since hashing takes the time."""
    words = jax.random.bits(key, (*shape[:-1], (shape[-1] + 1) // 2))
    halves = jnp.concatenate([words >> 16, words & 0xFFFF], axis=-1)[..., : shape[-1]]
    return jax.lax.optimization_barrier((halves + 0.5) / 2**16)


class Draws:
    """Hands out slices of one block of random numbers.

    A key for each of fifty small draws would take longer to compile than the network.
    """

    def __init__(self, numbers: Array) -> None:
        """`numbers` is a row of `block`, or a key to make one from."""
        self._pool = numbers if numbers.ndim else block(numbers, (512,))
        self._used = 0

    def uniform(
        self, shape: tuple[int, ...] = (), low: float = 0.0, high: float = 1.0
    ) -> Float[Array, "..."]:
        start, self._used = self._used, self._used + math.prod(shape)
        return low + (high - low) * self._pool[start : self._used].reshape(shape)

    def normal(self, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        return 2**0.5 * jax.lax.erf_inv(self.uniform(shape, -1.0, 1.0))

    def exponential(self, shape: tuple[int, ...] = ()) -> Float[Array, "..."]:
        return -jnp.log(self.uniform(shape))

    def chance(self, probability: ArrayLike, shape: tuple[int, ...] = ()) -> Bool[Array, "..."]:
        return self.uniform(shape) < probability
