"""Where our 22 joints lie on a body: the paper's regressor R, with each joint riding one bone."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mp3d_jax.geometry.skeletons import LIMBS, MP3D
from mp3d_jax.models.body.skinning import MARKS, Rig

CONVENTIONAL = ("shoulder", "hip", "spine", "neck")
"""Joints that every rig and dataset puts somewhere else, so that their offsets are learned."""
_SPINE_SHARE, _NECK_SHARE = 0.54, 1.12
"""Of the way from the hips to the shoulders."""
_SIDES = ("left", "right")
_LIMB_CARRIERS = {"shoulder": "collar", "elbow": "shoulder", "wrist": "elbow"}
_LIMB_CARRIERS |= {"knee": "hip", "ankle": "knee"}
_CARRIERS = {
    f"{s}_{joint}": f"{s}_{bone}" for joint, bone in _LIMB_CARRIERS.items() for s in _SIDES
}
_CARRIERS |= dict.fromkeys(("left_hip", "right_hip", "pelvis"), "pelvis")
_CARRIERS |= {"spine": "spine2", "neck": "spine3"}


def carriers(rig: Rig) -> Int[np.ndarray, " joint"]:
    """The bone that each joint moves with."""
    return np.array([rig.bones.index(_CARRIERS.get(name, "head")) for name in MP3D.joints])


def at_rest(
    rig: Rig, shape: Float[ArrayLike, " shape"], offsets_m: Float[Array, "4 3"]
) -> Float[Array, "joint 3"]:
    """`offsets_m` are of the `CONVENTIONAL` joints, on the left side."""
    points = dict(zip((*rig.bones, *MARKS), rig.rest(shape), strict=True))
    joints = {name: points[name] for name in (*LIMBS.joints, *MARKS)}
    offset = dict(zip(CONVENTIONAL, offsets_m, strict=True))
    for part in ("shoulder", "hip"):
        joints[f"left_{part}"] += offset[part]
        joints[f"right_{part}"] += offset[part] * np.array([-1, 1, 1])
    joints |= _along_torso(joints) | {"head": _between(joints, "ear")}
    for name in ("spine", "neck"):
        joints[name] += offset[name] * np.array([0, 1, 1])
    return jnp.stack([joints[name] for name in MP3D.joints])


def completed(
    joints_m: Float[Array, "joint 3"], given: Bool[Array, " joint"]
) -> Float[Array, "joint 3"]:
    """A pelvis, spine or neck that is not given lies on a straight back; the rest, at the neck."""
    torso = _along_torso(dict(zip(MP3D.joints, joints_m, strict=True)))
    guesses = jnp.stack([torso.get(name, torso["neck"]) for name in MP3D.joints])
    return jnp.where(given[:, None], joints_m, guesses)


def _along_torso(joints: dict[str, Array]) -> dict[str, Array]:
    hips = _between(joints, "hip")
    back = _between(joints, "shoulder") - hips
    return {"pelvis": hips, "spine": hips + _SPINE_SHARE * back, "neck": hips + _NECK_SHARE * back}


def _between(joints: dict[str, Array], part: str) -> Array:
    return (joints[f"left_{part}"] + joints[f"right_{part}"]) / 2
