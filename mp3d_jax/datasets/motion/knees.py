"""Calibrating the knees of motion capture.

The skeletons fitted to CMU's and HDM05's markers bend their knees by 18° to 35° while the subject
stands still. A network that learns from them bends every knee that it sees from the front.
"""

import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry.skeletons import MP3D

_HIPS, _KNEES, _ANKLES = (
    MP3D.indices(f"left_{part}", f"right_{part}") for part in ("hip", "knee", "ankle")
)
_STRAIGHT_PERCENTILE = 25
"""Of the legs that are near vertical, about this many are straight as people stand and walk."""
_VERTICAL_COSINE = 0.95
_LARGEST_OFFSET = np.radians(32)
"""Beyond it, the subject really crouches throughout."""
_FULL_FLEXION = np.radians(150)
"""Deep squats are captured at about their true angle, so the offset fades toward this."""
_THIGH_SHARE = 0.4
"""Of the correction. It leaves the ankles of someone standing a few cm behind their hips."""


def knee_flexion(joints: Float[np.ndarray, "*batch 22 3"]) -> Float[np.ndarray, "*batch 2"]:
    """In radians, left and right. A straight leg has 0."""
    thighs, shins = _legs(joints)
    return np.arctan2(np.linalg.norm(np.cross(thighs, shins), axis=-1), np.sum(thighs * shins, -1))


def knee_offset(joints_m: Float[np.ndarray, "frame 22 3"]) -> float:
    """The flexion at which one subject's legs are really straight. It is 0 if they never stand."""
    legs = np.add(*_legs(joints_m))
    vertical = -legs[..., 1] > _VERTICAL_COSINE * np.linalg.norm(legs, axis=-1)
    if not vertical.any():
        return 0.0
    straight = np.percentile(knee_flexion(joints_m)[vertical], _STRAIGHT_PERCENTILE)
    return float(min(straight, _LARGEST_OFFSET))


def without_knee_offset(
    joints_m: Float[np.ndarray, "frame 22 3"], offset: float
) -> Float[np.ndarray, "frame 22 3"]:
    """Opens each knee in its own plane. The hips stay, and the bones keep their lengths."""
    flexion = knee_flexion(joints_m)[..., None]
    opened = np.interp(flexion, [0, offset, _FULL_FLEXION], [0, offset, 0])
    thighs, shins = _legs(joints_m)
    axis = np.cross(thighs, shins)
    axis /= np.maximum(np.linalg.norm(axis, axis=-1, keepdims=True), 1e-12)

    def turned(bones: np.ndarray, angle: np.ndarray) -> np.ndarray:
        return bones * np.cos(angle) + np.cross(axis, bones) * np.sin(angle)

    joints_m = joints_m.copy()
    joints_m[:, _KNEES] = joints_m[:, _HIPS] + turned(thighs, _THIGH_SHARE * opened)
    joints_m[:, _ANKLES] = joints_m[:, _KNEES] + turned(shins, (_THIGH_SHARE - 1) * opened)
    return joints_m


def _legs(joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    hips, knees, ankles = (joints[..., part, :] for part in (_HIPS, _KNEES, _ANKLES))
    return knees - hips, ankles - knees
