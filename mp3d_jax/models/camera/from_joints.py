"""From the 2D joints of everyone in a shot to its focal length and the direction of gravity.

One body says little about the lens: how far from above its feet are seen, how it leans toward
the image's edge, how large it is. The network weighs such hints over people and frames.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from mp3d_jax.geometry.rotations import unit
from mp3d_jax.geometry.skeletons import MP3D, Skeleton
from mp3d_jax.models.layers import Dense, product, standardise

Features = Float[Array, "batch slot width"]


@dataclasses.dataclass(frozen=True)
class CameraNetworkConfig:
    joints: tuple[str, ...] = MP3D.joints
    slots: int = 32
    """How many detections it reads at once."""
    width: int = 192
    rounds: int = 2
    """Of exchange between the detections."""


class Sighted(NamedTuple):
    """Lengths are shares of the image's longer side, and positions count from its centre."""

    xy: Float[Array, "batch slot joint 2"]
    confidence: Float[Array, "batch slot joint"]
    """All 0 in an empty slot."""
    shot: Int[Array, "batch slot"]
    person: Int[Array, "batch slot"]
    focal: Float[Array, "batch slot"]
    """0 where it is not known."""


class CameraGuess(NamedTuple):
    """The same in all slots of a shot, but for `relief`."""

    log_focal: Float[Array, "batch slot"]
    log_focal_sd: Float[Array, "batch slot"]
    up: Float[Array, "batch slot 3"]
    up_sd: Float[Array, "batch slot"]
    relief_m: Float[Array, "batch slot joint"]
    """Each joint's depth less the body's mean. Learning it teaches the network which way is far."""


class CameraNetwork(nnx.Module):
    def __init__(self, config: CameraNetworkConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        joints, width = len(config.joints), config.width
        self.embed = Dense(4 * joints + 9, width, dtype=jnp.float32, rngs=rngs)
        self.alone = nnx.List(_Gated(width, dtype, rngs) for _ in range(2))
        self.exchanges = nnx.List(
            Dense(2 * width, width, dtype=dtype, gain=0.3, rngs=rngs) for _ in range(config.rounds)
        )
        self.together = nnx.List(_Gated(width, dtype, rngs) for _ in range(config.rounds))
        self.to_relief = Dense(width, joints, dtype=dtype, gain=0.1, rngs=rngs)
        self.decide = _Gated(width, dtype, rngs)
        self.readout = Dense(width, 6, dtype=jnp.float32, gain=0.05, rngs=rngs)

    def __call__(self, seen: Sighted) -> CameraGuess:
        filled = jnp.any(seen.confidence > 0, axis=-1)
        in_shot = (seen.shot[:, :, None] == seen.shot[:, None]) & filled[:, None]
        in_track = in_shot & (seen.person[:, :, None] == seen.person[:, None])
        counts = jnp.log1p(jnp.stack([in_shot.sum(axis=-1), in_track.sum(axis=-1)], axis=-1))
        x = self.embed(jnp.concatenate([_features(seen), counts - 1.5], axis=-1))
        for block in self.alone:
            x = block(x)
        for exchange, block in zip(self.exchanges, self.together, strict=True):
            x = block(x + exchange(jnp.concatenate([_mean(x, in_shot), _mean(x, in_track)], -1)))
        out = self.readout(self.decide(_mean(x, in_shot)))
        return CameraGuess(
            log_focal=0.5 * out[..., 0] - 0.1,
            log_focal_sd=0.02 + jax.nn.sigmoid(out[..., 1] - 0.7),
            up=unit(0.3 * out[..., 2:5] - jnp.array([0.0, 1.0, 0.0])),
            up_sd=0.003 + jax.nn.sigmoid(out[..., 5] - 2),
            relief_m=0.3 * self.to_relief(x),
        )

    def symmetric(self, seen: Sighted) -> CameraGuess:
        """The mean of the answers for the shot and for its mirror image."""
        swap, flip = Skeleton(self.config.joints).mirror, jnp.array([-1.0, 1.0, 1.0])
        mirrored = seen._replace(
            xy=seen.xy[..., swap, :] * flip[:2], confidence=seen.confidence[..., swap]
        )
        both = self(jax.tree.map(lambda *pair: jnp.concatenate(pair), seen, mirrored))
        first = jax.tree.map(lambda x: x[: len(seen.xy)], both)
        second = jax.tree.map(lambda x: x[len(seen.xy) :], both)
        second = second._replace(up=second.up * flip, relief_m=second.relief_m[..., swap])
        return jax.tree.map(lambda a, b: (a + b) / 2, first, second)


class _Gated(nnx.Module):
    """A residual block that multiplies features, as the geometry and the weighing both need."""

    def __init__(self, width: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.first = Dense(width, 2 * width, dtype=dtype, rngs=rngs)
        self.second = Dense(width, width, dtype=dtype, gain=0.5, rngs=rngs)

    def __call__(self, x: Features) -> Features:
        gate, value = jnp.split(self.first(standardise(x)), 2, axis=-1)
        return x + self.second(jax.nn.silu(gate) * value)


def _mean(x: Features, among: Bool[Array, "batch slot slot"]) -> Features:
    return product(among / jnp.maximum(among.sum(axis=-1, keepdims=True), 1), x, jnp.float32)


def _features(seen: Sighted) -> Float[Array, "batch slot feature"]:
    confidence = seen.confidence[..., None]
    given = confidence > 0
    weight = confidence / jnp.maximum(confidence.sum(axis=-2, keepdims=True), 1e-6)
    xy = jnp.where(given, seen.xy, 0)
    centre = jnp.sum(weight * xy, axis=-2)
    offsets = given * (xy - centre[..., None, :])
    size = jnp.sqrt(jnp.sum(weight * offsets**2, axis=(-2, -1)) + 1e-6)[..., None]
    shape = jnp.clip(3 * offsets / size[..., None], -15, 15)
    per_joint = jnp.concatenate([shape, given - 0.5, confidence - given], axis=-1)
    known = seen.focal[..., None] > 0
    lens = [2.0 * known, 6 * jnp.log(jnp.where(known, seen.focal[..., None], 1))]
    # In units of the body's size, the offset from the image's centre does not depend on the lens.
    place = [10 * jnp.clip(centre, -1, 1), 2 * jnp.arcsinh(centre / size), 3 * jnp.log(size) + 7]
    return jnp.concatenate([per_joint.reshape(*size.shape[:-1], -1), *place, *lens], axis=-1)
