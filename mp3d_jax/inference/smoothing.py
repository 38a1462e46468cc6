"""Each person of a shot over time: mended before they are lifted, and smoothed afterwards."""

import dataclasses

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.lifting import PlacedShot
from mp3d_jax.inference.shots import Shot
from mp3d_jax.tracking import smooth_joints, with_fixed_bones
from mp3d_jax.tracking.filters import FEWEST_FRAMES
from mp3d_jax.tracking.swaps import unswapped_order


def unswapped(shot: Shot, clock: Float[np.ndarray, " frame"], skeleton: Skeleton) -> Shot:
    if len(clock) < FEWEST_FRAMES:
        return shot
    xy_px = np.concatenate([frame.joints_image for frame in shot.frames])
    confidence = np.concatenate([frame.confidence for frame in shot.frames])
    for rows, times in _tracks(shot, clock):
        order = rows[:, None], unswapped_order(times, xy_px[rows], confidence[rows], skeleton)
        xy_px[rows], confidence[rows] = xy_px[order], confidence[order]
    ends = np.cumsum([len(frame) for frame in shot.frames])[:-1]
    parts = zip(shot.frames, np.split(xy_px, ends), np.split(confidence, ends), strict=True)
    frames = [
        dataclasses.replace(frame, joints_image=xy, confidence=sure) for frame, xy, sure in parts
    ]
    return dataclasses.replace(shot, frames=frames)


def steadied(
    placed: PlacedShot,
    shot: Shot,
    clock: Float[np.ndarray, " frame"],
    skeleton: Skeleton,
    hz: float | None,
) -> PlacedShot:
    """Smooth joints on bones of fixed length, and in the image their projections."""
    joints_m, joints_px = placed.joints_camera_m.astype(float), placed.joints_image_px.astype(float)
    camera = placed.camera
    for rows, times in _tracks(shot, clock):
        confidence, depth_sd_m = placed.confidence[rows], placed.depth_sd_m[rows]
        own_m = smooth_joints(
            times, joints_m[rows], confidence, depth_sd_m, hz=hz, still=shot.still
        )
        joints_m[rows] = own_m = with_fixed_bones(own_m, confidence, skeleton.bones)
        rays = own_m[..., :2] / own_m[..., 2:]
        joints_px[rows] = rays * (camera.fx, camera.fy) + (camera.cx, camera.cy)
    return dataclasses.replace(placed, joints_camera_m=joints_m, joints_image_px=joints_px)


def _tracks(
    shot: Shot, clock: Float[np.ndarray, " frame"]
) -> list[tuple[Int[np.ndarray, " _seen"], Float[np.ndarray, " _seen"]]]:
    """Each person's rows among all the shot's people, and their times, if there are enough.

    Someone with no joint at all was placed by their box, and is no evidence of how they move.
    """
    ids = np.concatenate(shot.ids)
    times = np.repeat(clock, [len(frame) for frame in shot.frames])
    seen = np.flatnonzero(np.concatenate([frame.confidence.any(axis=1) for frame in shot.frames]))
    order = seen[np.argsort(ids[seen], kind="stable")]
    tracks = np.split(order, np.flatnonzero(np.diff(ids[order])) + 1)
    return [(rows, times[rows]) for rows in tracks if len(rows) >= FEWEST_FRAMES]
