"""The Gaussian-mixture prior on poses."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

_TYPICAL_SD = 0.25
"""In radians. Parameters are in units of it, so that they suit the network's learning rate."""


class PosePrior(nnx.Module):
    """Full covariances, each as a triangular factor of its inverse."""

    def __init__(self, size: int, components: int, *, rngs: nnx.Rngs) -> None:
        self.logits = nnx.Param(jnp.zeros(components))
        self.means = nnx.Param(0.1 * jax.random.normal(rngs.params(), (components, size)))
        self.log_scales = nnx.Param(jnp.zeros((components, size)))
        self.shears = nnx.Param(jnp.zeros((components, size, size)))

    def __call__(self, pose: Float[Array, "batch size"]) -> Float[Array, " batch"]:
        """The negative logarithm of the density."""
        size = pose.shape[-1]
        shears = jnp.eye(size) + jnp.triu(self.shears[...], 1)
        sheared = (pose / _TYPICAL_SD - self.means[...][:, None]) @ shears
        whitened = sheared * jnp.exp(self.log_scales[...])[:, None]
        log_peaks = jax.nn.log_softmax(self.logits[...]) + self.log_scales[...].sum(axis=-1)
        log_parts = log_peaks[:, None] - 0.5 * jnp.sum(whitened**2, axis=-1)
        return size * np.log(_TYPICAL_SD * (2 * np.pi) ** 0.5) - jax.nn.logsumexp(log_parts, axis=0)
