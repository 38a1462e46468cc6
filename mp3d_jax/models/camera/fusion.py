"""Weigh the fits to a picture's lines against what its appearance suggests."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from mp3d_jax.geometry.arrays import ValuesOrNumbers, largest
from mp3d_jax.geometry.cameras import ASSUMED_FOV_DEG, focal_from_fov
from mp3d_jax.models.camera.manhattan import LOG_FOCALS, Frames
from mp3d_jax.models.layers import Dense

_GRID_SD = 0.05
"""Half a step of `LOG_FOCALS`."""
_MODE_WIDTH = np.array([0.3, 0.1, 0.1], np.float32)
"""How far a component may lie from the estimate and still pull at it."""
_SCORE_GAIN = 0.3
"""Log-likelihood for each unit of a fit's score, before training."""


class Belief(NamedTuple):
    """Of ln(focal length / longer side), pitch and roll."""

    mean: Float[ValuesOrNumbers, "*batch 3"]
    sd: Float[ValuesOrNumbers, "*batch 3"]

    def log_density(self, value: ArrayLike, freedom: int = 4) -> Float[Array, "*batch 3"]:
        """Of Student's t on each axis, less a constant. Some pictures deceive."""
        squared = ((value - self.mean) / self.sd) ** 2
        return -(freedom + 1) / 2 * jnp.log1p(squared / (freedom - 2)) - jnp.log(self.sd)


PRIOR = Belief(
    np.array([np.log(focal_from_fov(ASSUMED_FOV_DEG, 1, 1)), 0, 0], np.float32),
    np.array([0.45, np.radians(20), np.radians(10)], np.float32),
)


class Mixture(NamedTuple):
    log_weight: Float[Array, "*batch component"]
    components: Belief

    def summary(self) -> Belief:
        """The mean, moved towards the main mode, and the spread about that point."""
        means, sds = self.components
        weight = jnp.exp(self.log_weight)[..., None]
        centre = (weight * means).sum(-2, keepdims=True)
        for _ in range(2):
            near = weight / (1 + ((means - centre) / _MODE_WIDTH) ** 2)
            centre = (near * means).sum(-2, keepdims=True) / near.sum(-2, keepdims=True)
        variance = (weight * ((means - centre) ** 2 + sds**2)).sum(-2)
        return Belief(centre[..., 0, :], jnp.sqrt(variance))


def from_lines(frames: Frames, prior: Belief = PRIOR) -> Mixture:
    """The posterior from the lines alone, with nothing learned."""
    fits = _fits(frames, frames.angles_sd)
    sd = jnp.asarray(prior.sd)[..., None, None, :]
    prior = Belief(jnp.asarray(prior.mean)[..., None, None, :], jnp.hypot(sd, fits.sd))
    evidence = _SCORE_GAIN * frames.score - jnp.log(frames.copies)
    return _mixture(evidence + prior.log_density(fits.mean).sum(-1), fits)


class Fusion(nnx.Module):
    """A mixture of the fits, and of the appearance alone for when the lines mislead."""

    def __init__(self, width: int, *, rngs: nnx.Rngs) -> None:
        self.calibration = _Mlp(6, width // 2, 6, rngs=rngs)
        self.trust = _Mlp(16, width, 4, rngs=rngs)
        self.pitch_coupling = nnx.Param(jnp.zeros(()))
        self.widening = nnx.Param(jnp.zeros((2, 3)))

    def calibrated(self, appearance: Belief) -> Belief:
        """A network is too sure, and too bold, about scenes that it has not seen."""
        offset, log_sd = appearance.mean - PRIOR.mean, jnp.log(appearance.sd / PRIOR.sd)
        features = jnp.concatenate([jnp.abs(offset) / PRIOR.sd, log_sd + 1], axis=-1)
        gain, widening = jnp.split(self.calibration(features), 2, axis=-1)
        sd = PRIOR.sd * jnp.exp(log_sd / 2 + widening)
        return Belief(PRIOR.mean + offset * (1 + gain / 2), sd)

    def __call__(self, appearance: Belief, frames: Frames) -> Mixture:
        mean, sd = (jnp.asarray(x)[..., None, None, :] for x in appearance)
        # A horizon at one height in the image means less pitch under a longer lens.
        longer = LOG_FOCALS[:, None, None] - mean[..., :1]
        pitch = mean[..., 1:2] * (1 - self.pitch_coupling[...] * jnp.tanh(longer))
        seen = Belief(
            jnp.concatenate(jnp.broadcast_arrays(mean[..., :1], pitch, mean[..., 2:]), -1), sd
        )

        deficit = largest(largest(frames.score))[..., None, None] - frames.score
        trust, gain, *widening = jnp.unstack(self.trust(_features(frames, deficit)), axis=-1)
        angles_sd = jnp.hypot(frames.angles_sd, 0.004) * 2 * jnp.exp(jnp.stack(widening, axis=-1))
        fits = _fits(frames, angles_sd)
        agreement = Belief(seen.mean, jnp.hypot(sd, fits.sd)).log_density(fits.mean).sum(-1)
        evidence = 3 * trust - _SCORE_GAIN * jnp.exp(gain) * deficit - jnp.log(frames.copies)
        # With no segments there are no fits. The offset starts training at about even odds.
        lines = evidence + agreement + jnp.log(frames.total + 1e-3)[..., None, None] / 2 - 6

        share = (fits.sd**2 / (fits.sd**2 + sd**2)).at[..., 0].set(0)
        joined = Belief(fits.mean + share * (seen.mean - fits.mean), fits.sd * jnp.sqrt(1 - share))
        alone = Belief(
            seen.mean.at[..., 0].set(LOG_FOCALS[:, None]),
            jnp.broadcast_to(sd, seen.mean.shape).at[..., 0].set(_GRID_SD),
        )
        no_lines = Belief(seen.mean, jnp.hypot(sd, _GRID_SD)).log_density(alone.mean)[..., 0]
        return _mixture(
            jnp.concatenate([lines, no_lines], axis=-1),
            Belief(*(jnp.concatenate(pair, axis=-2) for pair in zip(joined, alone, strict=True))),
        )

    def widened(self, belief: Belief) -> Belief:
        """A mixture's far components make its spread a poor guide to the usual error."""
        offset, power = self.widening[...]
        return Belief(
            belief.mean, belief.sd * jnp.exp(offset + power * jnp.log(belief.sd / PRIOR.sd))
        )


class _Mlp(nnx.Module):
    def __init__(self, inputs: int, width: int, outputs: int, *, rngs: nnx.Rngs) -> None:
        self.hidden = Dense(inputs, width, dtype=jnp.float32, rngs=rngs)
        self.output = Dense(width, outputs, dtype=jnp.float32, gain=0.05, rngs=rngs)

    def __call__(self, x: Array) -> Array:
        return self.output(jnp.tanh(self.hidden(x)))


def _features(frames: Frames, deficit: Array) -> Float[Array, "*batch focal start 16"]:
    """What says how far to trust a fit, but not what its lens is."""
    total = frames.total[..., None, None] + 5
    best = frames.score + deficit
    behind_others = largest(frames.score, keepdims=True) - frames.score
    # How much the score depends on the focal length at all.
    relief = -largest(-deficit, keepdims=True).mean(-2, keepdims=True)
    logs = [*jnp.unstack(frames.support, axis=-1), deficit, behind_others, relief, total / 8]
    shares = [*jnp.unstack(frames.support, axis=-1), best - total / 2, 2 * deficit, 2 * relief]
    features = [
        *(jnp.log1p(x / 2) - 2 for x in logs),
        *(4 * x / total - 0.5 for x in shares),
        *(jnp.log(x) + 5 for x in jnp.unstack(frames.angles_sd, axis=-1)),
        frames.copies - 1.5,
    ]
    return jnp.stack(jnp.broadcast_arrays(*features), axis=-1)


def _fits(frames: Frames, angles_sd: Array) -> Belief:
    log_focal = jnp.broadcast_to(LOG_FOCALS[:, None], frames.score.shape)[..., None]
    return Belief(
        jnp.concatenate([log_focal, frames.angles], axis=-1),
        jnp.concatenate([jnp.full_like(log_focal, _GRID_SD), angles_sd], axis=-1),
    )


def _mixture(logits: Float[Array, "*batch focal start"], components: Belief) -> Mixture:
    batch = logits.shape[:-2]
    flat = Belief(*(jnp.reshape(x, (*batch, -1, 3)) for x in components))
    return Mixture(jax.nn.log_softmax(logits.reshape(*batch, -1)), flat)
