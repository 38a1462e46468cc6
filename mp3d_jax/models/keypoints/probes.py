"""What someone looks like, from features that the crop network has already computed."""

import dataclasses
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mp3d_jax.geometry.people import POSTURES


@dataclasses.dataclass(frozen=True)
class ProbeConfig:
    features: int
    """How many the crop network gives."""


class Probe(nnx.Module):
    """A linear classifier that says less of people who are small in the image."""

    classes: ClassVar[int]

    def __init__(self, config: ProbeConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        self.kernel = nnx.Param(jnp.zeros((config.features, self.classes - 1)))
        self.bias = nnx.Param(jnp.zeros(self.classes - 1))
        self.half_trust_px = nnx.Param(jnp.ones(()))

    def __call__(
        self, features: Float[Array, "batch feature"], box_px: Float[Array, " batch"]
    ) -> Float[Array, "batch kind"]:
        """The log likelihood ratio of each class to the first. `box_px` is the longer side."""
        # A sum, since a GPU would round the factors of a product.
        log_odds = (features[..., None] * self.kernel[...]).sum(-2) + self.bias[...]
        return trusted(log_odds, box_px, self.half_trust_px[...])


class AgeHead(Probe):
    """An adult, and children of about 1.4, 1.15 and 0.9 m, as placement has them."""

    classes = 4


class PostureHead(Probe):
    """A table or a bed says what hidden legs do."""

    classes = len(POSTURES)


def knees_unseen(
    confidence: Float[Array, "batch joint"], joints: tuple[str, ...]
) -> Float[Array, " batch"]:
    """From 0 to 1: how far someone's posture is left to their looks."""
    return jnp.clip(1 - (confidence * np.char.endswith(joints, "knee")).sum(-1), 0, 1)


def trusted(
    log_odds: Float[Array, "batch other_kind"], box_px: Float[Array, " batch"], half_px: Array
) -> Float[Array, "batch kind"]:
    """Halved for a box of `half_px`, and with the first class's 0 in front."""
    trust = box_px**2 / (box_px**2 + half_px**2)
    return jnp.pad(trust[:, None] * log_odds, ((0, 0), (1, 0)))
