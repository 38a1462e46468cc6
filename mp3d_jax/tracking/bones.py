"""One set of bone lengths for a person."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry.rotations import unit

_DEPTH_OVER_LATERAL_SD = 2.5
_STEPS = 8
_FRAMES_AT_ONCE = 1024


def bone_lengths(
    joints_camera_m: Float[np.ndarray, "frame joint 3"],
    confidence: Float[np.ndarray, "frame joint"],
    bones: Sequence[tuple[int, int]],
) -> Float[np.ndarray, " bone"]:
    """The medians, by the frames that show each bone best."""
    if not bones:
        return np.zeros(0)
    near, far = np.transpose(bones)
    return np.quantile(
        np.linalg.norm(joints_camera_m[:, far] - joints_camera_m[:, near], axis=-1),
        0.5,
        axis=0,
        weights=confidence[:, near] * confidence[:, far] + 0.02,
        method="inverted_cdf",
    )


def with_fixed_bones(
    joints_camera_m: Float[np.ndarray, "frame joint 3"],
    confidence: Float[np.ndarray, "frame joint"],
    bones: Sequence[tuple[int, int]],
    lengths_m: Float[np.ndarray, " bone"] | None = None,
) -> Float[np.ndarray, "frame joint 3"]:
    """Nearby poses in which each bone has the given length, or else its median one.

    Joints move along the line of sight rather than across it, so they stay on their pixels.
    """
    if not bones:
        return joints_camera_m
    near, far = np.transpose(bones)
    if lengths_m is None:
        lengths_m = bone_lengths(joints_camera_m, confidence, bones)
    identity = np.eye(confidence.shape[1])
    ends = identity[far] - identity[near]
    # Not by each frame's own confidence, whose flicker would show in the joints.
    variance = 1 + 3 * np.mean(confidence == 0, axis=0)
    chunks = np.split(joints_camera_m, range(_FRAMES_AT_ONCE, len(confidence), _FRAMES_AT_ONCE))
    return np.concatenate([_projected(chunk, ends, lengths_m, variance) for chunk in chunks])


def _projected(
    joints_m: Float[np.ndarray, "frame joint 3"],
    ends: Float[np.ndarray, "bone joint"],
    lengths_m: Float[np.ndarray, " bone"],
    variance: Float[np.ndarray, " joint"],
) -> Float[np.ndarray, "frame joint 3"]:
    """Newton's method on the lengths, each step the smallest that the joints' errors allow."""
    sight, nearest_m = unit(joints_m), joints_m[..., 2].min() / 2
    freedom = (_DEPTH_OVER_LATERAL_SD**2 - 1) * variance
    coupling = (ends * variance) @ ends.T
    for _ in range(_STEPS):
        bones_m = ends @ joints_m
        excess_m, along = np.linalg.norm(bones_m, axis=-1) - lengths_m, unit(bones_m)
        by_depth = ends * (along @ sight.mT)
        system = coupling * (along @ along.mT) + (by_depth * freedom) @ by_depth.mT
        tension = np.linalg.solve(system + 1e-4 * np.eye(len(ends)), excess_m[..., None])
        joints_m = joints_m - variance[:, None] * (ends.T @ (tension * along))
        joints_m -= freedom[:, None] * (by_depth.mT @ tension) * sight
    joints_m[..., 2] = np.maximum(joints_m[..., 2], nearest_m)
    return joints_m
