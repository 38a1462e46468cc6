"""The upright frame that a shot's exports share, with its origin on the floor under the camera."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.scene import Frame
from mp3d_jax.viz.stage import fit_stage

AXES = "x to the camera's right, y up from the floor, z toward the camera"
ORIGIN = "on the floor under the camera"
_SMOOTHING_FRAMES = 10
# Floors of single frames stray this far also before a camera that stands still.
_STRAY_M, _STRAY_DEG = 0.1, 5.0
_FARTHEST_M = 1e9


def finite(joints_m: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 3"]:
    """NaN for every point that has a coordinate which is no distance."""
    sound = (np.abs(joints_m) < _FARTHEST_M).all(axis=-1, keepdims=True)
    return np.where(sound, joints_m, np.nan).astype(float)


def world_from_camera(shot: Sequence[Frame], skeleton: Skeleton) -> Float[np.ndarray, "frame 4 4"]:
    """One transform, unless the floors show that the camera tilts, rises or sinks."""
    known = [i for i, frame in enumerate(shot) if frame.floor]
    planes = np.array(
        [[*frame.floor.up, frame.floor.camera_height] for frame in shot if frame.floor]
    )
    if not known:
        stage = fit_stage(shot, skeleton)
        return _levelled(np.tile([*stage.R_stage_cam[2], -stage.low_m[2]], (len(shot), 1)))

    # Means of whole planes, since errors of tilt and of height cancel under the people.
    steady = _levelled(np.tile(planes.mean(axis=0), (len(shot), 1)))
    if shot[0].still or len(known) == 1:
        return steady
    filled = np.stack([np.interp(np.arange(len(shot)), known, x) for x in planes.T], axis=1)
    following = _levelled(gaussian_filter1d(filled, _SMOOTHING_FRAMES, axis=0))
    change = (following - steady)[:, 1]
    rises_m = [
        finite(person.joints_camera).mean(axis=0) @ change[i, :3] + change[i, 3]
        for i in known
        for person in shot[i].people
    ]
    tilts = np.linalg.norm(change[:, :3], axis=1).max() > np.radians(_STRAY_DEG)
    return following if tilts or (np.abs(rises_m) > _STRAY_M).any() else steady


def _levelled(planes: Float[np.ndarray, "frame 4"]) -> Float[np.ndarray, "frame 4 4"]:
    """For floors given as their `up` and `camera_height`."""
    planes = planes - [0, 1e-12, 0, 0]  # Level, if it has no direction at all.
    planes /= np.linalg.norm(planes[:, :3], axis=1, keepdims=True)
    up = planes[:, :3]
    # A camera that looks straight down has no heading, so the image's own right takes over.
    steep = np.maximum(10 * np.abs(up[:, 2:]) - 9, 0)
    right = np.cross([0, 0, 1], up) + steep * ([1, 0, 0] - up[:, :1] * up)
    right /= np.linalg.norm(right, axis=1, keepdims=True)
    T = np.tile(np.eye(4), (len(planes), 1, 1))
    T[:, 0, :3], T[:, 1], T[:, 2, :3] = right, planes, np.cross(right, up)
    return T
