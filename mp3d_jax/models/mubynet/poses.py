"""3D pose decoding (§2.3): one pose from the many that the volume holds along a person's limbs."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from mp3d_jax.models.layers import Dense
from mp3d_jax.models.mubynet.trees import Tree
from mp3d_jax.models.mubynet.volume import Volume, along, at, flat_fit

_MISFIT_GAIN = 30.0


class PoseDecoder(nnx.Module):
    """Its methods take one image. No gradient reaches the volume, so the mean is a fair rival."""

    def __init__(
        self, tree: Tree, inputs: int, samples: int, width: int, *, rngs: nnx.Rngs
    ) -> None:
        self.tree, self.samples = tree, samples
        joints = len(tree.joints)
        self.embed = Dense(inputs + joints + 1, width, dtype=jnp.float32, rngs=rngs)
        self.places = nnx.Param(
            jax.random.normal(rngs.params(), (joints + len(tree.limbs) * (samples - 2), width))
        )
        self.readout = Dense(width, len(tree.pose_joints), dtype=jnp.float32, gain=0.05, rngs=rngs)
        self.log_gain = nnx.Param(jnp.zeros(()))

    def attention(
        self,
        volume: Volume,
        xy_cells: Float[Array, "person joint 2"],
        seen: Bool[Array, "person joint"],
    ) -> Float[Array, "person pose_joint 3"]:
        """A weight for each sample and joint.

        Even untrained, it shuns a sample whose pose misses the person's 2D joints: that is
        someone else's, who passes in front.
        """
        volume = jax.lax.stop_gradient(volume)
        points, valid = self._points(xy_cells, seen)
        poses_m = at(volume.poses_m, points)
        _, misfit = flat_fit(poses_m[:, :, self.tree.in_pose], xy_cells[:, None], seen[:, None])
        misfit = misfit[..., None]
        cues = [at(volume.features, points), 4 * at(volume.heat, points), 4 * misfit]
        hidden = jax.nn.relu(self.embed(jnp.concatenate(cues, axis=-1)) + self.places[...])
        logits = self.readout(hidden) - _MISFIT_GAIN * jnp.exp(self.log_gain[...]) * misfit
        weights = jax.nn.softmax(jnp.where(valid[..., None], logits, -1e9), axis=1)
        return jnp.sum(weights[..., None] * poses_m, axis=1)

    def mean(
        self,
        volume: Volume,
        xy_cells: Float[Array, "person joint 2"],
        seen: Bool[Array, "person joint"],
    ) -> Float[Array, "person pose_joint 3"]:
        points, valid = self._points(xy_cells, seen)
        weights = valid / jnp.maximum(valid.sum(axis=1, keepdims=True), 1)
        return jnp.sum(weights[..., None, None] * at(volume.poses_m, points), axis=1)

    def _points(self, xy_cells: Array, seen: Array) -> tuple[Array, Array]:
        """Each joint, and points between the ends of each limb; and which of them were seen."""
        first, second = self.tree.pairs[: len(self.tree.limbs)].T
        shares = np.linspace(0, 1, self.samples, dtype="f4")[1:-1]
        between = along(xy_cells[:, first], xy_cells[:, second], shares)
        whole = jnp.repeat(seen[:, first] & seen[:, second], len(shares), axis=1)
        points = jnp.concatenate([xy_cells, between.reshape(len(seen), -1, 2)], axis=1)
        return points, jnp.concatenate([seen, whole], axis=1)
