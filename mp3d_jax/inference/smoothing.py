"""Each person of a shot over time: mended before they are lifted, and smoothed afterwards."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import uniform_filter1d

from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.shots import PlacedShot, Shot
from mp3d_jax.tracking import smooth_joints, with_fixed_bones
from mp3d_jax.tracking.filters import FEWEST_FRAMES
from mp3d_jax.tracking.swaps import unswapped_order

POSTURE_FRAMES = 9


def unswapped(shot: Shot, clock: Float[np.ndarray, " frame"], skeleton: Skeleton) -> Shot:
    """Someone whose left and right are swapped back loses MubyNet's pose, which has the swap.

    What their looks say of their posture is averaged over a few frames.
    """
    if len(clock) < FEWEST_FRAMES:
        return shot
    people = People.concatenate(shot.frames)
    xy_px, confidence = people.joints_image, people.confidence
    for rows, times in _tracks(shot, clock, confidence):
        order = unswapped_order(times, xy_px[rows], confidence[rows], skeleton)
        xy_px[rows], confidence[rows] = (
            xy_px[rows[:, None], order],
            confidence[rows[:, None], order],
        )
        if (odds := people.posture_log_odds) is not None:
            odds[rows] = uniform_filter1d(odds[rows], POSTURE_FRAMES, axis=0, mode="nearest")
        if people.joints_view is not None:
            people.joints_view[rows[(order != np.arange(len(skeleton))).any(-1)]] = np.nan
    ends = np.cumsum([0, *map(len, shot.frames)])
    return dataclasses.replace(shot, frames=[people.take(s) for s in map(slice, ends, ends[1:])])


def smoothed(
    placed: PlacedShot,
    shot: Shot,
    clock: Float[np.ndarray, " frame"],
    skeleton: Skeleton,
    hz: float | None,
    bones_m: Mapping[int, Float[np.ndarray, " _bone"]] | None = None,
) -> PlacedShot:
    """Smooth joints on bones of fixed length. `bones_m` has those that are known, by id."""
    joints_m, ids = placed.joints_m.copy(), np.concatenate(shot.ids)
    for rows, times in _tracks(shot, clock, placed.confidence):
        confidence, depth_sd_m = placed.confidence[rows].astype(float), placed.depth_sd_m[rows]
        own_m = smooth_joints(
            times, joints_m[rows], confidence, depth_sd_m, hz=hz, still=shot.still
        )
        known_m = (bones_m or {}).get(int(ids[rows[0]]))
        joints_m[rows] = with_fixed_bones(own_m, confidence, skeleton.bones, known_m)
    return dataclasses.replace(placed, joints_m=joints_m)


def _tracks(
    shot: Shot, clock: Float[np.ndarray, " frame"], confidence: Float[np.ndarray, "detection joint"]
) -> list[tuple[Int[np.ndarray, " _seen"], Float[np.ndarray, " _seen"]]]:
    """Each person's rows among all the shot's people, and their times, if there are enough.

    Someone with no joint at all was placed by their box, and is no evidence of how they move.
    """
    ids, times = np.concatenate(shot.ids), clock[shot.frame_of_each]
    seen = np.flatnonzero(confidence.any(axis=1))
    order = seen[np.argsort(ids[seen], kind="stable")]
    tracks = np.split(order, np.flatnonzero(np.diff(ids[order])) + 1)
    return [(rows, times[rows]) for rows in tracks if len(rows) >= FEWEST_FRAMES]
