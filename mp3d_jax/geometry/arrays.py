"""Code that serves JAX's arrays on the device and NumPy's on the host."""

from types import ModuleType
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

if TYPE_CHECKING:  # These unions would have to be narrowed at every use. Tests check them instead.
    Values = Any
    ValuesOrNumbers = Any
    Unset = Any
else:
    Values, ValuesOrNumbers, Unset = jax.Array | np.ndarray, jax.typing.ArrayLike, None


def namespace(*arrays: Any) -> ModuleType:
    """NumPy for the host's arrays, whose varying shapes JAX would compile anew each time."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def largest(values: Values, axis: int = -1, keepdims: bool = False) -> Any:
    """`max`, with a gradient that stays finite.

    JAX's own divides by the number of entries that equal the maximum. That is 0 where XLA works the
    entries out a second time and rounds them differently.
    """
    xp = namespace(values)
    best = xp.take_along_axis(values, values.argmax(axis, keepdims=True), axis)
    return best if keepdims else best.squeeze(axis)
