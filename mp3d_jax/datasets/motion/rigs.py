"""A BVH clip on anyone's humanoid rig, as our 22 joints on a body of standard size."""

import re

import numpy as np
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment

from mp3d_jax.datasets.mocap import unit, with_neck_and_head
from mp3d_jax.datasets.motion.bvh import Clip, Joint, pose
from mp3d_jax.geometry.skeletons import STANDARD_SHOULDER_TO_ANKLE_M

# Whole limbs, since one rig's "shoulder" is another's collar bone. The first that fits is taken.
_LIMBS = {
    ("shoulder", "elbow", "wrist"): (
        ("arm", "forearm", "hand"),  # MotionBuilder, Mixamo
        ("shldr", "forearm", "hand"),  # Daz, Poser
        ("upperarm", "forearm", "hand"),  # Biped, Rigify
        ("upperarm", "lowerarm", "hand"),  # Unity, Unreal
        ("uparm", "lowarm", "hand"),
        ("humerus", "radius", "wrist"),  # CMU's own
        ("shoulder", "elbow", "wrist"),  # Biovision, SMPL
    ),
    ("hip", "knee", "ankle"): (
        ("upleg", "leg", "foot"),
        ("thigh", "shin", "foot"),
        ("thigh", "calf", "foot"),
        ("upperleg", "lowerleg", "foot"),
        ("upleg", "lowleg", "foot"),
        ("femur", "tibia", "foot"),
        ("hip", "knee", "ankle"),
    ),
}
_SIDES = ("left", "right")
_SPINE_SHARE_OF_TORSO = 0.55  # Where it lies in ASF/AMC motion.
_HEAD_JOINT_TO_SKULL_M = 0.08

Points = dict[str, np.ndarray]


def standard_joints(clip: Clip) -> Float[np.ndarray, "frame 22 3"]:
    """In the file's own axes. Raises a ValueError that names a limb that the rig lacks."""
    index = _find_joints(clip.joints)
    positions, rotations = pose(clip.joints, clip.values)
    rest = pose(clip.joints, np.zeros_like(clip.values[:1]))[0]
    resting, moving = ({name: p[:, i] for name, i in index.items()} for p in (rest, positions))
    R_head = rotations[:, index["head"]]
    # Some rigs rest with every bone along one axis; then the motion shows where the face is.
    if _stands(resting):
        sample, R_head_body = resting, _torso_axes(resting)[0]
    else:
        sample, R_head_body = moving, np.mean(R_head.swapaxes(1, 2) @ _torso_axes(moving), axis=0)
    R_head = R_head @ _nearest_axes(R_head_body)

    scale = STANDARD_SHOULDER_TO_ANKLE_M / _shoulder_to_ankle(sample)
    at = {name: scale * xyz for name, xyz in moving.items()}
    pelvis, shoulders = _middle(at, "hip"), _middle(at, "shoulder")
    back = scale * positions[:, _back(clip.joints, index)].swapaxes(0, 1)
    at["spine"] = _along(np.stack([pelvis, *back, shoulders]), _SPINE_SHARE_OF_TORSO)
    skull = at["head"] + _HEAD_JOINT_TO_SKULL_M * R_head[..., 1]
    return with_neck_and_head(at, shoulders - at["spine"], skull - shoulders, R_head)


def _nearest_axes(R: Float[np.ndarray, "3 3"]) -> Float[np.ndarray, "3 3"]:
    """The quarter turns that come closest to `R`."""
    rows, columns = linear_sum_assignment(np.abs(R), maximize=True)
    snapped = np.zeros((3, 3))
    snapped[rows, columns] = np.sign(R[rows, columns])
    return snapped


def _find_joints(joints: tuple[Joint, ...]) -> dict[str, int]:
    plain = [re.sub(r"^(.*:|mixamorig\d*|bip\d+|character\d+)", "", j.name.lower()) for j in joints]
    named = {re.sub(r"[^a-z0-9]", "", name): i for i, name in reversed(list(enumerate(plain)))}

    def find(side: str, part: str) -> int | None:
        spellings = (side + part, side[0] + part, part + side, part + side[0])
        return next((named[name] for name in spellings if name in named), None)

    if "head" not in named:
        raise ValueError("no joint is named Head")
    index = {"head": named["head"]}
    for ours, namings in _LIMBS.items():
        for theirs in namings:
            found = {
                f"{side}_{joint}": i
                for side in _SIDES
                for joint, part in zip(ours, theirs, strict=True)
                if (i := find(side, part)) is not None
            }
            if len(found) == 2 * len(ours):
                index |= found
                break
        else:
            raise ValueError("its limbs have no known names, such as LeftForeArm and LeftUpLeg")
    return index


def _back(joints: tuple[Joint, ...], index: dict[str, int]) -> list[int]:
    """The joints above the hips that carry the head, from the lowest."""

    def ancestors(i: int) -> list[int]:
        return [] if joints[i].parent < 0 else [*ancestors(joints[i].parent), joints[i].parent]

    return [i for i in ancestors(index["head"]) if i not in ancestors(index["left_hip"])]


def _along(line: Float[np.ndarray, "point frame 3"], share: float) -> Float[np.ndarray, "frame 3"]:
    """The point on a bent line at this share of the distance between its ends."""
    lengths = np.linalg.norm(np.diff(line, axis=0), axis=-1).mean(axis=-1)
    wanted = share * np.linalg.norm(line[-1] - line[0], axis=-1).mean()
    place = np.interp(wanted, np.r_[0, np.cumsum(lengths)], np.arange(len(line)))
    before = min(int(place), len(line) - 2)
    return line[before] + (place - before) * (line[before + 1] - line[before])


def _middle(at: Points, part: str) -> Float[np.ndarray, "frame 3"]:
    return (at[f"left_{part}"] + at[f"right_{part}"]) / 2


def _across(at: Points, part: str) -> Float[np.ndarray, "frame 3"]:
    return at[f"left_{part}"] - at[f"right_{part}"]


def _stands(rest: Points) -> bool:
    torso = _middle(rest, "shoulder") - _middle(rest, "hip")
    legs = _middle(rest, "hip") - _middle(rest, "ankle")
    pairs = [(torso, legs), (_across(rest, "shoulder"), _across(rest, "hip"))]
    return all(np.sum(a * b) > 0.8 * np.linalg.norm(a) * np.linalg.norm(b) for a, b in pairs)


def _torso_axes(at: Points) -> Float[np.ndarray, "frame 3 3"]:
    """Columns: left, up, forward."""
    up = unit(_middle(at, "shoulder") - _middle(at, "hip"))
    forward = unit(np.cross(_across(at, "shoulder"), up))
    return np.stack([np.cross(up, forward), up, forward], axis=-1)


def _shoulder_to_ankle(at: Points) -> float:
    """Along the straightened body."""
    torso = np.linalg.norm(_middle(at, "shoulder") - _middle(at, "hip"), axis=-1)
    legs = [at[f"{s}_{end}"] - at[f"{s}_knee"] for s in _SIDES for end in ("hip", "ankle")]
    return float(np.percentile(torso, 90) + 2 * np.linalg.norm(legs, axis=-1).mean())
