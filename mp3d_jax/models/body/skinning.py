"""Linear blend skinning, for Anny and SMPL alike.

At rest a body stands with y up and faces +z, with its left at +x. A pose is SMPL's θ: an
axis-angle vector for each bone, relative to its parent and in the axes of the rest pose.
"""

import dataclasses

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from mp3d_jax.models.body.turns import compose, from_axis_angle, turned

BONES = (
    *("pelvis", "left_hip", "right_hip", "spine1", "left_knee", "right_knee", "spine2"),
    *("left_ankle", "right_ankle", "spine3", "left_foot", "right_foot", "neck", "left_collar"),
    *("right_collar", "head", "left_shoulder", "right_shoulder", "left_elbow", "right_elbow"),
    *("left_wrist", "right_wrist", "left_hand", "right_hand"),
)
"""SMPL's, each named for the joint that it turns about. Anny has all but the feet and the hands."""
MARKS = ("nose", "left_eye", "right_eye", "left_ear", "right_ear", "head_top", "sole")


@dataclasses.dataclass(frozen=True, eq=False)
class Rig:
    """All that a body's joints depend on, without its thousands of vertices."""

    bones: tuple[str, ...]
    parents: tuple[int, ...]
    """Each comes before its children. The root's is -1."""
    points_m: Float[np.ndarray, "point 3"]
    """At rest: each bone's pivot, and then the `MARKS`."""
    shape_directions: Float[np.ndarray, "shape point 3"]

    def rest(self, shape: Float[ArrayLike, " shape"]) -> Float[Array, "point 3"]:
        return self.points_m + jnp.sum(jnp.reshape(shape, (-1, 1, 1)) * self.shape_directions, 0)

    def height_m(self, shape: Float[ArrayLike, " shape"]) -> Float[Array, ""]:
        top, sole = self.rest(shape)[-2:, 1]
        return top - sole

    def transforms(
        self, pose: Float[ArrayLike, "bone 3"], shape: Float[ArrayLike, " shape"]
    ) -> tuple[Float[Array, "bone 3 3"], Float[Array, "bone 3"]]:
        """Each bone takes a point p of the shaped body at rest to R p + t."""
        local, pivots = from_axis_angle(pose), self.rest(shape)[: len(self.bones)]
        offsets = pivots - pivots[np.maximum(self.parents, 0)]
        rotations, posed = [local[0]], [pivots[0]]
        for bone, parent in enumerate(self.parents[1:], 1):
            rotations.append(compose(rotations[parent], local[bone]))
            posed.append(posed[parent] + turned(rotations[parent], offsets[bone]))
        R = jnp.stack(rotations)
        return R, jnp.stack(posed) - turned(R, pivots)


@flax.struct.dataclass
class BodyModel:
    name: str = flax.struct.field(pytree_node=False)
    rig: Rig = flax.struct.field(pytree_node=False)
    template_m: Float[ArrayLike, "vertex 3"]
    faces: Int[ArrayLike, "face 3"]
    """Anticlockwise from outside."""
    weights: Float[ArrayLike, "vertex bone"]
    shape_directions: Float[ArrayLike, "shape vertex 3"]
    pose_directions: Float[ArrayLike, "entry vertex 3"] | None = None
    """SMPL's correctives, for each entry of R − I of every bone but the root."""

    @property
    def bones(self) -> tuple[str, ...]:
        return self.rig.bones

    @jax.jit
    def skin(
        self, pose: Float[ArrayLike, "bone 3"], shape: Float[ArrayLike, " shape"]
    ) -> Float[Array, "vertex 3"]:
        """The paper's V(θ, β). It works under `vmap` and `grad`."""
        with jax.default_matmul_precision("highest"):
            rest = self.template_m + jnp.tensordot(shape, self.shape_directions, 1)
            if self.pose_directions is not None:
                bent = from_axis_angle(pose)[1:] - jnp.eye(3)
                rest += jnp.tensordot(bent.ravel(), self.pose_directions, 1)
            R, t = self.rig.transforms(pose, shape)
            return turned(jnp.tensordot(self.weights, R, 1), rest) + jnp.matmul(self.weights, t)
