"""The upright frame that a shot's exports share, with its origin on the floor under the camera."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.measure import centre
from mp3d_jax.scene import Frame
from mp3d_jax.viz.stage import fit_stage, levelling, up_of

AXES = "x to the camera's right, y up from the floor, z toward the camera"
ORIGIN = "on the floor under the camera"
_SMOOTHING_FRAMES = 10
# Floors of single frames stray this far also before a camera that stands still.
_STRAY_M, _STRAY_DEG = 0.1, 5.0
_WORLD_FROM_STAGE = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])


def world_from_camera(shot: Sequence[Frame], skeleton: Skeleton) -> Float[np.ndarray, "frame 4 4"]:
    """One transform, unless gravity or the floors show that the camera tilts, rises or sinks."""
    ups = {i: up for i, up in enumerate(map(up_of, shot)) if up}
    heights_m = {i: frame.floor.camera_height for i, frame in enumerate(shot) if frame.floor}
    if not heights_m:
        stage = fit_stage(shot, skeleton)
        ups, heights_m = ups or {0: tuple(stage.R_stage_cam[2])}, {0: -stage.low_m[2]}
    columns = [([*ups], x) for x in np.transpose([*ups.values()])]
    columns.append(([*heights_m], np.array([*heights_m.values()])))

    # Means of whole planes, since errors of tilt and of height cancel under the people.
    steady = _levelled(np.tile([x.mean() for _, x in columns], (len(shot), 1)))
    if shot[0].still or len(ups) == 1:
        return steady
    filled = np.stack([np.interp(np.arange(len(shot)), *column) for column in columns], axis=1)
    following = _levelled(gaussian_filter1d(filled, _SMOOTHING_FRAMES, axis=0))
    change = (following - steady)[:, 1]
    rises_m = [centre(p) @ change[i, :3] + change[i, 3] for i in ups for p in shot[i].people]
    tilts = np.linalg.norm(change[:, :3], axis=1).max() > np.radians(_STRAY_DEG)
    return following if tilts or (np.abs(rises_m) > _STRAY_M).any() else steady


def _levelled(planes: Float[np.ndarray, "frame 4"]) -> Float[np.ndarray, "frame 4 4"]:
    """For floors given as their `up` and `camera_height`."""
    T, length = np.tile(np.eye(4), (len(planes), 1, 1)), np.linalg.norm(planes[:, :3], axis=1)
    T[:, :3, :3] = _WORLD_FROM_STAGE @ levelling(planes[:, :3])
    T[:, 1, 3] = planes[:, 3] / np.where(length > 0, length, 1)
    return T
