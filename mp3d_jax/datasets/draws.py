"""Random numbers for per-example augmentation under `jit`."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float


class Draws:
    """Hands out slices of one block of random numbers.

    A key for each of fifty small draws would take longer to compile than the network.
    """

    def __init__(self, key: Array, size: int = 512) -> None:
        self._pool = jax.random.uniform(key, (size,), minval=1e-6, maxval=1 - 1e-6)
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
