"""A pose in closed form, which the encoder then corrects.

Joints do not show how a limb is rolled. Elbows and knees are hinges, so a bent limb shows it by
the plane that it bends in, and a straight one is given the middle of its range.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from mp3d_jax.geometry.rotations import rotate, unit
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.models.body.skinning import Rig
from mp3d_jax.models.body.turns import compose, frame, from_axis_angle, swing, to_axis_angle, turned

Joints = Float[Array, "joint 3"]

_HEAD = MP3D.indices(
    "neck", "head", "head_top", "nose", "left_eye", "right_eye", "left_ear", "right_ear"
)
_HEAD_STIFFNESS_M2 = 1e-3
"""Keeps a head whose points lie on one line facing the way the chest does."""
# The left arm, the right arm, the left leg and the right leg.
_LIMBS = [
    [f"{side}_{part}" for part in parts]
    for parts in (("shoulder", "elbow", "wrist"), ("hip", "knee", "ankle"))
    for side in ("left", "right")
]
_CHAINS = np.array([MP3D.indices(*names) for names in _LIMBS])
_MIRRORED = np.array([[1, 1, 1], [-1, 1, 1]] * 2, np.float32)
_BENDS_AT_REST = np.repeat([[0, 0, 1], [0, 0, -1]], 2, axis=0) * _MIRRORED
# Mid-range, in the torso's axes: where a limb points, and toward where it bends. Swinging from
# here is smooth in every direction but the opposite one, which no limb can reach.
_MID_POINTS = np.repeat([[0.707, 0, 0.707], [0.2, -0.8, 0.566]], 2, axis=0) * _MIRRORED
_MID_BENDS = np.repeat([[-0.61, 0.5, 0.61], [0, -0.58, -0.82]], 2, axis=0) * _MIRRORED
_MID_BEND = np.radians(70)
_MAX_ROLL = np.radians([115, 115, 75, 75], dtype=np.float32)
_STRAIGHT, _BENT = np.radians([[10, 10, 12, 12], [35, 35, 50, 50]], dtype=np.float32)


def first_pose(
    rig: Rig, rest_m: Joints, joints_m: Joints, given: Bool[Array, " joint"]
) -> tuple[Float[Array, "3 3"], Float[Array, "bone 3"]]:
    """The pelvis's rotation, and the pose within it. `joints_m` has a pelvis, spine and neck."""
    pelvis = compose(_hips(joints_m), _hips(rest_m).T)
    joints_m = rotate(pelvis.T, joints_m)
    chest = compose(_chest(joints_m), _chest(rest_m).T)
    in_chest = rotate(chest.T, joints_m)
    chains = jnp.concatenate([in_chest[_CHAINS[:2]], joints_m[_CHAINS[2:]]])
    upper, lower = _limbs(rest_m[_CHAINS], chains)
    head = _head(rest_m[_HEAD], in_chest[_HEAD], given[_HEAD])

    back, nod, *limbs = to_axis_angle(jnp.stack([chest, head, *upper, *lower]))
    turns = dict(zip([names[i] for i in (0, 1) for names in _LIMBS], limbs, strict=True))
    turns |= dict.fromkeys(("spine1", "spine2", "spine3"), back / 3)
    turns |= dict.fromkeys(("neck", "head"), nod / 2)
    return pelvis, jnp.stack([turns.get(bone, jnp.zeros(3)) for bone in rig.bones])


def _from_to(joints_m: Joints, start: str, end: str) -> Float[Array, "3"]:
    return joints_m[MP3D.joints.index(end)] - joints_m[MP3D.joints.index(start)]


def _hips(joints_m: Joints) -> Float[Array, "3 3"]:
    return frame(_from_to(joints_m, "right_hip", "left_hip"), _from_to(joints_m, "pelvis", "spine"))


def _chest(joints_m: Joints) -> Float[Array, "3 3"]:
    across = _from_to(joints_m, "right_shoulder", "left_shoulder")
    return frame(_from_to(joints_m, "spine", "neck"), across)


def _head(
    rest_m: Float[Array, "8 3"], points_m: Float[Array, "8 3"], given: Bool[Array, "8"]
) -> Float[Array, "3 3"]:
    """By Kabsch's method. The neck is not fixed to the head, so it counts only for want of more."""
    weight = (1.0 * given).at[0].set(jnp.where(given[1:].sum() > 3, 0.05, 1))[:, None]
    ours, theirs = (x - jnp.sum(weight * x, 0) / weight.sum() for x in (rest_m, points_m))
    moments = jnp.sum((weight * theirs)[:, :, None] * ours[:, None], axis=0)
    u, _, vt = jnp.linalg.svd(moments + _HEAD_STIFFNESS_M2 * jnp.eye(3))
    return compose(frame(u[:, 0], u[:, 1]), frame(vt[0], vt[1]).T)


def _limbs(
    rest_m: Float[Array, "4 3 3"], chains_m: Float[Array, "4 3 3"]
) -> tuple[Float[Array, "4 3 3"], Float[Array, "4 3 3"]]:
    """Each upper bone's rotation in the torso, and each lower bone's in the upper."""
    rest_upper, rest_lower = unit(jnp.diff(rest_m, axis=1)).swapaxes(0, 1)
    upper, lower = unit(jnp.diff(chains_m, axis=1)).swapaxes(0, 1)
    unrolled = frame(upper, turned(from_axis_angle(swing(_MID_POINTS, upper)), _MID_BENDS))
    along, toward, across = turned(unrolled.mT, lower).T
    roll, bend = jnp.arctan2(across, toward), jnp.arctan2(jnp.hypot(across, toward), along)
    # Beyond its range the roll fades out, so that a joint that is bent backward flips nothing.
    reach = _MAX_ROLL * jnp.minimum((np.pi - jnp.abs(roll)) / (np.pi - _MAX_ROLL), 1)
    roll = roll.clip(-reach, reach) * ((bend - _STRAIGHT) / (_BENT - _STRAIGHT)).clip(0, 1)
    hinge = frame(rest_upper, _BENDS_AT_REST)
    R_upper = compose(from_axis_angle(roll[:, None] * upper), compose(unrolled, hinge.mT))
    # By way of a half-bent joint, since the shortest turn to a folded one is ill-defined.
    half_bent = hinge[..., 0] * np.cos(_MID_BEND) + hinge[..., 1] * np.sin(_MID_BEND)
    there, further = swing(rest_lower, half_bent), swing(half_bent, turned(R_upper.mT, lower))
    return R_upper, compose(from_axis_angle(further), from_axis_angle(there))
