"""The humanoid rig of BVH and GLB, and the points that any skeleton gives it.

At rest it stands in a T-pose with y up, faces +z and has its left at +x. Names are those that
retargeting tools know. As in CMU's BVH files, each branch at the pelvis and at the neck has a
pivot of its own, so rotations alone can reach every joint.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.rotations import unit
from mp3d_jax.geometry.skeletons import LIMBS

Vectors = Float[np.ndarray, "row 3"]

X, Y, Z = np.eye(3)
SIDES = {"left": 1, "right": -1}
_COLLAR_SLOPE = 0.33
_NECK_PER_TORSO = 0.22
_MOST_SLACK = 1.06


class Bone(NamedTuple):
    name: str
    parent: str | None
    start: str
    """The joint that it turns about."""
    end: str | None = None
    """The joint that it points at."""
    rest: Float[np.ndarray, "3"] = Y
    """Its direction at rest. For a hand or a foot, its tip in lengths of the bone before."""


def _side(side: str, sign: int) -> Iterator[Bone]:
    Side, out = side.title(), sign * X
    hip, knee, ankle, shoulder, elbow, wrist = (
        f"{side}_{part}" for part in ("hip", "knee", "ankle", "shoulder", "elbow", "wrist")
    )
    yield Bone(f"{Side[0]}HipJoint", "Hips", "pelvis", hip, out)
    yield Bone(f"{Side}UpLeg", f"{Side[0]}HipJoint", hip, knee, -Y)
    yield Bone(f"{Side}Leg", f"{Side}UpLeg", knee, ankle, -Y)
    yield Bone(f"{Side}Foot", f"{Side}Leg", ankle, None, 0.35 * Z - 0.15 * Y)
    collar = (out - _COLLAR_SLOPE * Y) / np.hypot(1, _COLLAR_SLOPE)
    yield Bone(f"{Side}Shoulder", "Spine1", "neck", shoulder, collar)
    yield Bone(f"{Side}Arm", f"{Side}Shoulder", shoulder, elbow, out)
    yield Bone(f"{Side}ForeArm", f"{Side}Arm", elbow, wrist, out)
    yield Bone(f"{Side}Hand", f"{Side}ForeArm", wrist, None, 0.4 * out)


BONES = {
    bone.name: bone
    for bone in (
        Bone("Hips", None, "pelvis"),
        Bone("Spine", "Hips", "pelvis", "spine"),
        Bone("Spine1", "Spine", "spine", "neck"),
        Bone("Neck", "Spine1", "neck", "head"),
        Bone("Head", "Neck", "head", "head_top"),
        *(bone for side, sign in SIDES.items() for bone in _side(side, sign)),
    )
}
"""Each comes after its parent."""


def require_limbs(joints: tuple[str, ...]) -> None:
    if missing := [name for name in LIMBS.joints if name not in joints]:
        raise Mp3dError(
            f"BVH and GLB need all 12 limb joints, and there is no {', '.join(missing)}. "
            "Use another model, or another export."
        )


def completed(given: dict[str, Vectors]) -> dict[str, Vectors]:
    """`given`, with stand-ins for the rig's joints that it lacks.

    Smoothing fixes the length of a spine only if there are a pelvis and a neck. Otherwise both
    are made here, such that the bones to the hips and the shoulders keep their lengths.
    """
    points = dict(given)
    shoulders = across(given, "shoulder")
    if not {"pelvis", "neck"} <= given.keys():
        points["pelvis"] = _between(given, "hip")
        up = unit(
            np.cross(np.cross(shoulders, _between(given, "shoulder") - points["pelvis"]), shoulders)
        )
        points["neck"] = _between(given, "shoulder") + _COLLAR_SLOPE * norm(shoulders) / 2 * up
    torso = points["neck"] - points["pelvis"]
    length_m = float(np.median(norm(torso)))
    if "spine" not in given:
        # Two bones of one length, which bow backward as far as the torso is short of its longest.
        longest_m = min(norm(torso).max(), _MOST_SLACK * length_m)
        bow_m = np.sqrt(np.maximum(longest_m**2 - norm(torso) ** 2, 0)) / 2
        back = unit(np.cross(torso, unit(shoulders) + unit(across(given, "hip"))))
        points["spine"] = points["pelvis"] + torso / 2 + bow_m * back

    neck_m = _NECK_PER_TORSO * length_m
    if "head" not in given:
        if "head_top" in given:
            points["head"] = (points["neck"] + given["head_top"]) / 2
        elif {"left_ear", "right_ear"} <= given.keys():
            points["head"] = _between(given, "ear")
        else:
            points["head"] = points["neck"] + neck_m * unit(torso)
    if "head_top" not in given:
        up = points["head"] - points["neck"]
        if {"nose", "left_ear", "right_ear"} <= given.keys():
            up = np.cross(given["nose"] - points["head"], across(given, "ear"))
        points["head_top"] = points["head"] + neck_m * unit(up)
    return points


def across(points: dict[str, Vectors], part: str) -> Vectors:
    """From right to left."""
    return points[f"left_{part}"] - points[f"right_{part}"]


def norm(vectors: Float[np.ndarray, "*batch axis"]) -> Float[np.ndarray, "*batch 1"]:
    return np.linalg.norm(vectors, axis=-1, keepdims=True)


def _between(points: dict[str, Vectors], part: str) -> Vectors:
    return points[f"right_{part}"] + across(points, part) / 2
