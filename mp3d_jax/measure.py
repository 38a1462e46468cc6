"""Measurements on a result: how far away people are, how far apart, and how bent their joints."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.rotations import unit
from mp3d_jax.scene import Frame, Person

_NEAREST_M = 1e-3
_WIDEST = 10.0
"""A relative error past this says that the depth is unknown."""
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
"""Quadrature for the mean over a standard normal variable."""
_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()

_SIDES = ("left", "right")
_TRUNK = ("left_hip", "right_hip", "left_shoulder", "right_shoulder")
_NEEDS = {
    f"{side}_{name}": (*(f"{side}_{part}" for part in chain), *others)
    for name, chain, others in (
        ("elbow", ("shoulder", "elbow", "wrist"), ()),
        ("hip", ("hip", "knee"), _TRUNK),
        ("knee", ("hip", "knee", "ankle"), ()),
    )
    for side in _SIDES
}
"""The joints that each angle is measured from."""


class Length(NamedTuple):
    metres: float
    sd: float
    """Its standard deviation, in metres."""


class Angle(NamedTuple):
    degrees: float
    seen: bool
    """False if one of the joints that it is measured from was inferred."""


def centre(person: Person) -> Float[np.ndarray, "3"]:
    """The mean of the joints that have a place in the camera's frame. NaN if none has."""
    known = person.joints_camera[np.isfinite(person.joints_camera).all(axis=1)]
    return known.mean(axis=0) if len(known) else np.full(3, np.nan)


def distance_from_camera(person: Person) -> Length:
    """To the person's centre. An error in depth moves them along their line of sight."""
    centre_m = centre(person)
    metres = math.hypot(*centre_m)
    return Length(metres, metres * _relative_sd(person, centre_m))


def distance_between(frame: Frame, first: int, second: int) -> Length:
    """Between the centres of the people with these ids."""
    ids = [person.id for person in frame.people]
    for wanted in (first, second):
        if wanted not in ids:
            raise Mp3dError(f"Nobody in this frame has the id {wanted!r}. It has the ids {ids}.")
    metres, sd = distances(frame)[:, ids.index(first), ids.index(second)]
    return Length(float(metres), float(sd))


def distances(frame: Frame) -> Float[np.ndarray, "2 person person"]:
    """Metres and their standard deviations for every pair, in the order of `frame.people`.

    A wrong lens stretches everyone's depth by one factor, and moves nobody sideways. The rest of
    `depth_sd` is each person's own, and moves them along their line of sight. The error is not
    linearised, since to first order no error in depth would part two people who are side by side.
    """
    centres_m = np.reshape([centre(person) for person in frame.people], (-1, 3))
    total = np.array([*map(_relative_sd, frame.people, centres_m)])
    total = np.where(total < _WIDEST, total, np.nan)
    lens = np.fmin(frame.camera.focal_sd / frame.camera.fx, total)
    own = np.sqrt(total**2 - lens**2)
    # [person, the lens's node, their own node, 3]
    stretch = np.exp(lens[:, None, None] * _NODES[:, None] * [0, 0, 1])
    slide = np.exp(own[:, None] * _NODES)
    moved_m = (centres_m[:, None] * stretch)[:, :, None] * slide[:, None, :, None]

    metres = np.linalg.norm(centres_m[:, None] - centres_m, axis=-1)
    variance = np.zeros_like(metres)
    for i in range(1, len(metres)):  # Row by row, so that a crowd takes little memory.
        apart_m = np.linalg.norm(moved_m[:i, :, :, None] - moved_m[i, :, None], axis=-1)
        errors_m = apart_m - metres[i, :i, None, None, None]
        variance[i, :i] = errors_m**2 @ _WEIGHTS @ _WEIGHTS @ _WEIGHTS
    return np.stack([metres, np.sqrt(variance + variance.T)])


def flexion(person: Person, joints: Sequence[str]) -> dict[str, Angle]:
    """Of each elbow, hip and knee that `joints`, the scene's joint names, allow."""
    seen = {name for name, c in zip(joints, person.confidence, strict=True) if c > 0}
    return {
        name: Angle(float(degrees), seen.issuperset(_NEEDS[name]))
        for name, degrees in flexion_deg(person.joints_camera, joints).items()
    }


def flexion_deg(
    points: Float[np.ndarray, "*batch joint 3"], joints: Sequence[str]
) -> dict[str, Float[np.ndarray, "*batch"]]:
    """For any batch of poses. Every angle is 0 for someone who stands straight.

    An elbow's or a knee's is the angle between its two bones. Joints do not show the pelvis's
    tilt, so a hip's is the thigh's angle from the trunk, about the line through both hips.
    """
    at, angles = dict(zip(joints, np.moveaxis(points, -2, 0), strict=True)), {}
    for name, needs in _NEEDS.items():
        if not at.keys() >= set(needs):
            continue
        start, end, *others = (at[joint] for joint in needs)
        if name.endswith("hip"):
            left_hip, right_hip, *shoulders = others
            left = unit(left_hip - right_hip)
            forward = unit(np.cross(left, sum(shoulders) - left_hip - right_hip))
            sin, cos = (np.vecdot(end - start, x) for x in (forward, np.cross(left, forward)))
        else:
            bones = end - start, others[0] - end
            sin, cos = np.linalg.norm(np.cross(*bones), axis=-1), np.vecdot(*bones)
        angles[name] = np.asarray(np.degrees(np.arctan2(sin, cos)))
    return angles


def _relative_sd(person: Person, centre_m: Float[np.ndarray, "3"]) -> float:
    return float(person.depth_sd) / max(float(centre_m[2]), _NEAREST_M)
