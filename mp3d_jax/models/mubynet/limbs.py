"""Limb scoring (§2.2): how likely two joint candidates are to belong to one person."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from mp3d_jax.models.convolution import Conv
from mp3d_jax.models.layers import Dense
from mp3d_jax.models.mubynet.peaks import Peaks
from mp3d_jax.models.mubynet.trees import Tree
from mp3d_jax.models.mubynet.volume import Volume, along, at

_SLACK_M, _SLACK_CELLS = 0.12, 0.5
_CUES = 6


def geometric_scores(
    volume: Volume, peaks: Peaks, tree: Tree, types: Int[Array, " pair"], samples: int
) -> Float[Array, "pair slot slot"]:
    """The ablation, with nothing learnt: do the poses along a limb have that limb?

    A bridge may pass over anything, so only its ends are asked.
    """
    agreement = _agreement(volume, tree, types, _points(peaks, tree, types, samples))
    ends = (agreement[..., 0] + agreement[..., -1]) / 2
    return jnp.where(types[:, None, None] < len(tree.limbs), agreement.mean(axis=-1), ends)


class LimbScorer(nnx.Module):
    def __init__(
        self,
        tree: Tree,
        inputs: int,
        channels: int,
        samples: int,
        width: int,
        *,
        dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.tree, self.samples = tree, samples
        depth = inputs + len(tree.joints) + 3 * len(tree.pose_joints)
        self.conv = Conv(depth, channels, 3, dtype=dtype, gain=2**0.5, rngs=rngs)
        self.mix = Dense(channels, channels, dtype=dtype, rngs=rngs)
        self.from_samples = Dense(samples * channels, width, dtype=dtype, gain=0.5, rngs=rngs)
        self.from_cues = Dense(channels + samples + _CUES, width, dtype=dtype, rngs=rngs)
        self.types = nnx.Param(0.5 * jax.random.normal(rngs.params(), (len(tree.pairs), width)))
        self.hidden = Dense(width, width, dtype=dtype, gain=2**0.5, rngs=rngs)
        self.readout = nnx.Param(jnp.full((len(tree.pairs), width), -1 / width, jnp.float32))
        self.trust = nnx.Param(jnp.ones(()))

    def features(self, volume: Volume) -> Float[Array, "batch row column channel"]:
        """M_c. Its loss shapes the image features, but not the maps, which have their own."""
        poses = 3 * volume.poses_m.reshape(*volume.heat.shape[:-1], -1)
        maps = jax.lax.stop_gradient([4 * volume.heat, poses])
        return self.mix(jax.nn.relu(self.conv(jnp.concatenate([volume.features, *maps], axis=-1))))

    def __call__(
        self,
        volume: Volume,
        features: Float[Array, "row column channel"],
        peaks: Peaks,
        types: Int[Array, " pair"],
    ) -> Float[Array, "pair slot slot"]:
        """Logits for one image, for the pairs of these `types`."""
        volume, peaks = jax.lax.stop_gradient((volume, peaks))
        points = _points(peaks, self.tree, types, self.samples)
        sampled, agreement = at(features, points), _agreement(volume, self.tree, types, points)

        first, second = _ends(peaks.xy_cells, self.tree, types)
        length = jnp.sqrt(jnp.sum((second - first) ** 2, axis=-1, keepdims=True) + 0.25)
        scales = [at(volume.log_scale, xy)[..., None] for xy in (first, second)]
        heats = _ends(peaks.heat[..., None], self.tree, types)
        cues = [
            # Like an associative embedding: one person's features should be alike at both ends.
            jnp.abs(sampled[..., 0, :] - sampled[..., -1, :]),
            4 * agreement - 2,
            2 * (second - first) / length,
            2 * jnp.log(length) - scales[0] - scales[1] + 2,
            4 * jnp.abs(scales[0] - scales[1]),
            *(jnp.broadcast_to(4 * heat - 2, length.shape) for heat in heats),
        ]
        x = self.from_samples(sampled.reshape(*sampled.shape[:3], -1))
        x += self.from_cues(jnp.concatenate(cues, axis=-1)) + self.types[...][types, None, None]
        x = jax.nn.relu(self.hidden(jax.nn.relu(x)))
        learnt = jnp.sum(x * self.readout[...][types, None, None], axis=-1)
        return 2 * learnt + 2 * self.trust[...] * (agreement[..., 0] + agreement[..., -1] - 1)


def _ends(values: Array, tree: Tree, types: Array) -> tuple[Array, Array]:
    """From [joint, slot, ...] to the two ends of every candidate limb, which broadcast."""
    pairs = jnp.asarray(tree.pairs)[types]
    return values[pairs[:, 0], :, None], values[pairs[:, 1], None, :]


def _points(
    peaks: Peaks, tree: Tree, types: Array, samples: int
) -> Float[Array, "pair slot slot sample 2"]:
    return along(*_ends(peaks.xy_cells, tree, types), np.linspace(0, 1, samples, dtype="f4"))


def _agreement(
    volume: Volume, tree: Tree, types: Array, points: Float[Array, "pair slot slot sample 2"]
) -> Float[Array, "pair slot slot sample"]:
    """From 0 to 1: how close the candidate is to the same limb of the pose at each sample."""
    first, second = jnp.asarray(tree.in_pose[tree.pairs])[types].T
    scale = jnp.exp(volume.log_scale)[..., None, None]
    limbs = scale * (volume.poses_m[:, :, second, :2] - volume.poses_m[:, :, first, :2])
    slack = jnp.broadcast_to(_SLACK_M * scale + _SLACK_CELLS, (*limbs.shape[:-1], 1))
    expected = jax.vmap(at, (2, 0))(jnp.concatenate([limbs, slack], axis=-1), points)
    misses = expected[..., :2] - (points[..., -1:, :] - points[..., :1, :])
    return jnp.exp(-0.5 * (misses[..., 0] ** 2 + misses[..., 1] ** 2) / expected[..., 2] ** 2)
