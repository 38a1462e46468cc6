"""Whether someone looks like a child, from features that the crop network has already computed."""

import dataclasses

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

AGES = 4
"""An adult, and children of about 1.4, 1.15 and 0.9 m, as placement has them."""


@dataclasses.dataclass(frozen=True)
class AgeHeadConfig:
    features: int
    """How many the crop network gives."""


class AgeHead(nnx.Module):
    """A linear classifier that says less of people who are small in the image."""

    def __init__(self, config: AgeHeadConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        self.kernel = nnx.Param(jnp.zeros((config.features, AGES - 1)))
        self.bias = nnx.Param(jnp.zeros(AGES - 1))
        self.half_trust_px = nnx.Param(jnp.ones(()))

    def __call__(
        self, features: Float[Array, "batch feature"], box_px: Float[Array, " batch"]
    ) -> Float[Array, "batch age"]:
        """The log likelihood ratio of each age to an adult. `box_px` is the box's longer side."""
        # A sum, since a GPU would round the factors of a product.
        log_odds = (features[..., None] * self.kernel[...]).sum(-2) + self.bias[...]
        return trusted(log_odds, box_px, self.half_trust_px[...])


def trusted(
    log_odds: Float[Array, "batch child_age"], box_px: Float[Array, " batch"], half_px: Array
) -> Float[Array, "batch age"]:
    """Halved for a box of `half_px`, and with the adult's 0 in front."""
    trust = box_px**2 / (box_px**2 + half_px**2)
    return jnp.pad(trust[:, None] * log_odds, ((0, 0), (1, 0)))
