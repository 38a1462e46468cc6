"""MubyNet whole (Fig. 1), in two steps: the second's size follows the crowd, and costs little."""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Shaped

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.convolution import clear_padding
from mp3d_jax.models.mubynet.encoder import Encoder, EncoderConfig
from mp3d_jax.models.mubynet.grouping import group
from mp3d_jax.models.mubynet.limbs import LimbScorer, geometric_scores
from mp3d_jax.models.mubynet.peaks import Peaks, find_peaks
from mp3d_jax.models.mubynet.poses import PoseDecoder
from mp3d_jax.models.mubynet.volume import Volume

_SLOTS_AT_ONCE = 16
"""With more, the types of limb are scored in turn, which keeps their samples in the cache."""
_HALF_SCORE_HEAT = 3.0
"""The sum of a person's peaks at which they score 0.5."""


@dataclasses.dataclass(frozen=True)
class GroupingConfig:
    """Of all that follows the volume. Only the last three fields need training anew."""

    scoring: Literal["learned", "geometric"] = "learned"
    decoding: Literal["attention", "mean"] = "attention"
    least_peak: float = 0.05
    least_limb: float = 0.15
    """A limb gains the program its score less this. At 0, the paper's, any strays are joined."""
    fewest_joints: int = 3
    most_peaks: int = 192
    """Of one kind of joint in one image."""
    channels: int = 32
    samples: int = 6
    """Along a limb, its ends among them."""
    width: int = 64

    def __post_init__(self) -> None:
        scores = self.scoring in ("learned", "geometric")
        if not (scores and self.decoding in ("attention", "mean")):
            raise Mp3dError(
                f"The scoring is {self.scoring!r} and the decoding {self.decoding!r}. Give learned "
                "or geometric, and attention or mean."
            )
        if not (0 <= self.least_peak < 1 and 0 <= self.least_limb < 1):
            raise Mp3dError("least_peak and least_limb are scores. Give each from 0 to below 1.")
        if self.samples < 3 or min(self.most_peaks, self.channels, self.width) < 1:
            raise Mp3dError("Make samples 3 or more, and most_peaks, channels and width 1 or more.")


class Encoded(NamedTuple):
    volume: Volume
    limb_features: Float[Array, "*batch row column channel"]


class Grouped(NamedTuple):
    """Best first. A row with nobody has no heat."""

    xy_px: Float[Array, "*batch slot joint 2"]
    heat: Float[Array, "*batch slot joint"]
    """0 for a joint that was not found."""
    scores: Float[Array, "*batch slot"]
    poses_m: Float[Array, "*batch slot pose_joint 3"]
    """From the root, in the axes of a camera that faces the person."""
    total: Int[Array, "*batch"]
    """How many were found, which may be more than the slots."""


class Grouper(nnx.Module):
    """From each image's volume to its people."""

    def __init__(
        self, config: GroupingConfig, encoder: EncoderConfig, *, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.config, self.tree, self.cell_px = config, encoder.tree, encoder.cell_px
        sizes = config.samples, config.width
        self.limbs = LimbScorer(
            self.tree, encoder.channels, config.channels, *sizes, dtype=dtype, rngs=rngs
        )
        self.poses = PoseDecoder(self.tree, encoder.channels, *sizes, rngs=rngs)

    def __call__(self, encoded: Encoded, peaks: Peaks, scoring: str | None = None) -> Grouped:
        """Give the first few slots of the peaks, as many as the images need.

        `scoring` stands in for the config's.
        """
        scoring = scoring or self.config.scoring
        return jax.vmap(lambda *one: self._people(*one, scoring=scoring))(encoded, peaks)

    def _people(self, encoded: Encoded, peaks: Peaks, *, scoring: str) -> Grouped:
        config, pairs, volume = self.config, self.tree.pairs, encoded.volume

        def score(types: Array) -> Array:
            if scoring == "geometric":
                return geometric_scores(volume, peaks, self.tree, types, config.samples)
            return jax.nn.sigmoid(self.limbs(volume, encoded.limb_features, peaks, types))

        types, slots = jnp.arange(len(pairs)), peaks.heat.shape[1]
        scores = score(types) if slots <= _SLOTS_AT_ONCE else jax.lax.map(score, types[:, None])
        both = peaks.valid[pairs[:, 0], :, None] & peaks.valid[pairs[:, 1], None, :]
        gains = jnp.where(both, scores.reshape(both.shape) - config.least_limb, 0)
        members, total = group(gains, peaks.heat, pairs, config.fewest_joints)

        seen, joint = members >= 0, jnp.arange(members.shape[1])
        xy_cells, heat = peaks.xy_cells[joint, members], peaks.heat[joint, members] * seen
        poses_m = getattr(self.poses, config.decoding)(volume, xy_cells, seen)
        strength = heat.sum(axis=-1)
        xy_px = (xy_cells + 0.5) * self.cell_px - 0.5
        return Grouped(xy_px, heat, strength / (strength + _HALF_SCORE_HEAT), poses_m, total)


class MubyNet(nnx.Module):
    def __init__(
        self, encoder: EncoderConfig, grouping: GroupingConfig, *, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.encoder = Encoder(encoder, dtype=dtype, rngs=rngs)
        self.grouper = Grouper(grouping, encoder, dtype=dtype, rngs=rngs)

    def encode(
        self, images: Shaped[Array, "batch height width 3"], size_hw: Int[Array, "batch 2"]
    ) -> tuple[Encoded, Peaks]:
        """With one slot more than `most_peaks`, which shows whether any were left out."""
        volume, _ = self.encoder(images, size_hw)
        heat = clear_padding(volume.heat, -(-size_hw // self.grouper.cell_px))
        encoded = Encoded(volume, self.grouper.limbs.features(volume))
        return encoded, self.peaks(heat, self.grouper.config.most_peaks + 1)

    def peaks(self, heat: Float[Array, "batch row column joint"], slots: int) -> Peaks:
        return jax.vmap(lambda one: find_peaks(one, slots, self.grouper.config.least_peak))(heat)
