"""MubyNet's auto-encoder: its code is a pose and a shape, and its decoder is the body itself.

Joints are in the order of `skeletons.MP3D`, in any axes, and scaled to a person of `HEIGHT_M`.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from mp3d_jax.geometry.rotations import rotate
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.models.body.first_pose import first_pose
from mp3d_jax.models.body.landmarks import CONVENTIONAL, at_rest, carriers, completed
from mp3d_jax.models.body.prior import PosePrior
from mp3d_jax.models.body.skinning import Rig
from mp3d_jax.models.body.turns import compose, from_axis_angle, swing, to_axis_angle, turned
from mp3d_jax.models.layers import Dense

HEIGHT_M = 1.72
# However odd the joints, the body stays one that a person could have.
_MAX_SHAPE, _MAX_CORRECTION, _MAX_OFFSET_M = 3.0, 0.6, 0.04
_TYPICAL_MISS_M = 0.03
_UPSTREAM = {"elbow": "shoulder", "wrist": "elbow", "knee": "hip", "ankle": "knee"}
_UP = np.array([0, 1, 0], np.float32)
_LEVEL_WITHIN, _LEVEL_NONE = np.radians([30, 65]).tolist()


@dataclasses.dataclass(frozen=True)
class AutoencoderConfig:
    body: str = "anny"
    """anny, or the path of an SMPL file (.pkl or .npz)."""
    width: int = 256
    layers: int = 3
    components: int = 8
    """Of the pose prior."""


class Code(NamedTuple):
    R_world_start: Float[Array, "*batch 3 3"]
    """The first pose's pelvis. The root turns within it, far from where axis-angle wraps around."""
    pose: Float[Array, "*batch bone 3"]
    shape: Float[Array, "*batch shape"]


class Placed(NamedTuple):
    """The joints are matched by `scale` × V(`pose`, shape) + `translation_m`."""

    pose: Float[Array, "batch bone 3"]
    scale: Float[Array, " batch"]
    translation_m: Float[Array, "batch 3"]


class Autoencoder(nnx.Module):
    def __init__(self, config: AutoencoderConfig, rig: Rig, *, rngs: nnx.Rngs) -> None:
        self.config, self.rig = config, rig
        angles = 3 * len(rig.bones)
        sizes = [7 * len(MP3D) + angles, *[config.width] * config.layers]
        self.hidden = nnx.List(
            [Dense(size, config.width, dtype=jnp.float32, rngs=rngs) for size in sizes[:-1]]
        )
        outputs = angles + len(rig.shape_directions)
        self.readout = Dense(sizes[-1], outputs, dtype=jnp.float32, gain=0.01, rngs=rngs)
        self.offsets = nnx.Param(jnp.zeros((len(CONVENTIONAL), 3)))
        self.prior = PosePrior(angles - 3, config.components, rngs=rngs)

    def encode(
        self, joints_m: Float[Array, "batch joint 3"], given: Bool[Array, "batch joint"]
    ) -> tuple[Code, Code]:
        """The code, and the first pose that it corrects. The 12 limb joints must be given."""
        # Nothing is learned through the first pose, and the barrier has it worked out only once.
        fixed = nnx.merge(nnx.graphdef(self), jax.lax.stop_gradient(nnx.state(self)))
        first, x = jax.lax.optimization_barrier(jax.vmap(fixed._start)(joints_m, given))
        for i, layer in enumerate(self.hidden):
            x = jax.nn.relu(layer(x)) + (x if i else 0)
        change, shape = jnp.split(self.readout(x), [3 * len(self.rig.bones)], axis=-1)
        pose = first.pose + _bounded(0.1 * change, _MAX_CORRECTION).reshape(first.pose.shape)
        return Code(first.R_world_start, pose, _bounded(0.5 * shape, _MAX_SHAPE)), first

    def decode(self, code: Code) -> Float[Array, "joint 3"]:
        """The joints of one body, scaled so that it stands `HEIGHT_M` tall whatever its shape."""
        R, t = (x[carriers(self.rig)] for x in self.rig.transforms(code.pose, code.shape))
        joints_m = (turned(R, self._rest(code.shape)) + t) * self._scale(code.shape)
        return rotate(code.R_world_start, joints_m)

    def place(
        self,
        R_world_start: Float[Array, "batch 3 3"],
        pose: Float[Array, "batch bone 3"],
        shape: Float[Array, "batch shape"],
        joints_m: Float[Array, "batch joint 3"],
        given: Bool[Array, "batch joint"],
        up: Float[Array, "batch 3"],
    ) -> Placed:
        """Move a code's bodies onto the given joints, and level their feet if `up` is not 0."""

        def one(code: Code, joints_m: Array, given: Array, up: Array) -> tuple[Array, ...]:
            shift_m = mean_of_given(joints_m - self.decode(code), given)[0]
            # The root turns about its pivot, while the decoder's frame turns about the origin.
            pivot_m, scale = self.rig.rest(code.shape)[0], self._scale(code.shape)
            shift_m += scale * (turned(code.R_world_start, pivot_m) - pivot_m)
            root = to_axis_angle(compose(code.R_world_start, from_axis_angle(code.pose[0])))
            return self._level_feet(code.pose.at[0].set(root), code.shape, up), scale, shift_m

        return Placed(*jax.vmap(one)(Code(R_world_start, pose, shape), joints_m, given, up))

    def _start(self, joints_m: Array, given: Array) -> tuple[Code, Array]:
        """The first pose, and what the network reads: that pose, and how it misses each joint."""
        shape = jnp.zeros(len(self.rig.shape_directions))
        joints_m = completed(joints_m, given)
        first = Code(*first_pose(self.rig, self._rest(shape), joints_m, given), shape)
        miss = joints_m - self.decode(first)
        miss = given[:, None] * (miss - mean_of_given(miss, given)) / _TYPICAL_MISS_M
        miss = rotate(first.R_world_start.T, miss)
        # In a bone's own axes, its length and its turn follow from the miss almost linearly.
        R_bones = self.rig.transforms(first.pose, shape)[0][carriers(self.rig)]
        own = given[:, None] * turned(R_bones.mT, miss - miss[_upstream()])
        parts = [_bounded(miss, 6.0), _bounded(own, 6.0), first.pose, 1.0 - given]
        return first, jnp.concatenate([part.ravel() for part in parts])

    def _rest(self, shape: Array) -> Array:
        return at_rest(self.rig, shape, _MAX_OFFSET_M * jnp.tanh(self.offsets[...]))

    def _scale(self, shape: Array) -> Array:
        return HEIGHT_M / self.rig.height_m(shape)

    def _level_feet(self, pose: Array, shape: Array, up: Array) -> Array:
        """No joint shows a foot. Left square to a leaning shin, it would dip into the floor."""
        ankles = np.array([self.rig.bones.index(f"{side}_ankle") for side in ("left", "right")])
        shins = self.rig.transforms(pose, shape)[0][np.take(self.rig.parents, ankles)]
        turn = swing(_UP, turned(shins.mT, up))
        lean = jnp.linalg.norm(turn, axis=-1, keepdims=True)
        share = ((_LEVEL_NONE - lean) / (_LEVEL_NONE - _LEVEL_WITHIN)).clip(0, 1)
        return pose.at[ankles].set(jnp.where(up.any(), share * turn, pose[ankles]))


def mean_of_given(
    values: Float[Array, "*batch joint n"], given: Bool[Array, "*batch joint"]
) -> Float[Array, "*batch 1 n"]:
    return jnp.mean(values, axis=-2, keepdims=True, where=given[..., None])


def _bounded(x: Array, limit: float) -> Array:
    return limit * jnp.tanh(x / limit)


def _upstream() -> np.ndarray:
    """For each joint, the one at the near end of its limb, or else the pelvis or the neck."""

    def of(name: str) -> str:
        side, _, part = name.rpartition("_")
        if part in _UPSTREAM:
            return f"{side}_{_UPSTREAM[part]}"
        return "pelvis" if part in ("hip", "pelvis", "spine", "neck") else "neck"

    return MP3D.indices(*map(of, MP3D.joints))
