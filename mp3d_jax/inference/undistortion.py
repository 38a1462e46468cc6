"""Pass 2 knows pinholes alone: a lens's distortion is taken out before it, and put back after."""

import dataclasses
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry.distortion import distort, undistort
from mp3d_jax.inference.lifting import PlacedShot
from mp3d_jax.inference.shots import Shot
from mp3d_jax.scene import Camera

_SIDE_MIDDLES = np.array([[0, 0.5], [0.5, 0], [1, 0.5], [0.5, 1]])


def straightened(shot: Shot) -> Shot:
    """As a pinhole with the same focal length and principal point would have seen it."""
    if not shot.camera.distortion:
        return shot
    boxes = np.concatenate([frame.box for frame in shot.frames])[:, None]
    sides = boxes[..., :2] + _SIDE_MIDDLES * (boxes[..., 2:] - boxes[..., :2])
    sides = _through(undistort, sides, shot.camera)
    boxes = np.c_[sides.min(axis=1), sides.max(axis=1)]
    xy_px = _through(undistort, np.concatenate([f.joints_image for f in shot.frames]), shot.camera)
    ends = np.cumsum([len(frame) for frame in shot.frames])[:-1]
    parts = zip(shot.frames, np.split(boxes, ends), np.split(xy_px, ends), strict=True)
    frames = [dataclasses.replace(frame, box=box, joints_image=xy) for frame, box, xy in parts]
    return dataclasses.replace(shot, frames=frames)


def bent(placed: PlacedShot) -> PlacedShot:
    """With the joints back in the image's own pixels."""
    if not placed.camera.distortion:
        return placed
    joints_px = _through(distort, placed.joints_image_px, placed.camera)
    return dataclasses.replace(placed, joints_image_px=joints_px)


def _through(
    lens: Callable[..., np.ndarray], xy_px: Float[np.ndarray, "person point 2"], camera: Camera
) -> Float[np.ndarray, "person point 2"]:
    focal_px, centre_px = np.array([[camera.fx, camera.fy], [camera.cx, camera.cy]], float)
    return lens((xy_px - centre_px) / focal_px, camera.distortion) * focal_px + centre_px
