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
