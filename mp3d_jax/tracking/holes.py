"""Giving a track back the detections that a brief copy of it took.

The box of someone half hidden flickers between a part of them and the whole, which starts tracks
that take turns with their own.
"""

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.tracking.track import People

_BRIEF_S = 0.5
_NEARBY_S = 0.15
_SAME_JOINTS = 0.15
"""The median distance of two detections' joints, in units of the larger's size."""


def with_holes_filled(
    ids: Int[np.ndarray, " person"],
    frames: Int[np.ndarray, " person"],
    times: Float[np.ndarray, " person"],
    people: People,
) -> Int[np.ndarray, " person"]:
    """The arguments hold every detection of a shot, in order of time."""
    ids, brief = ids.copy(), np.zeros(len(ids), bool)
    order = np.argsort(ids, kind="stable")
    breaks = (np.diff(ids[order]) != 0) | (np.diff(times[order]) > 2 * _NEARBY_S)
    for run in np.split(order, np.flatnonzero(breaks) + 1):
        brief[run] = np.ptp(times[run]) <= _BRIEF_S
    for i in np.flatnonzero(brief):
        near = np.arange(*np.searchsorted(times, times[i] + np.array([-1, 1]) * _NEARBY_S))
        before, now, after = (ids[near[np.sign(frames[near] - frames[i]) == s]] for s in (-1, 0, 1))
        hosts = np.setdiff1d(np.intersect1d(before, after), now)
        near = near[np.isin(ids[near], hosts) & ~brief[near]]
        apart = [_apart(people, i, j) for j in near]
        if apart and min(apart) < _SAME_JOINTS:
            ids[i] = ids[near[np.argmin(apart)]]
    return ids


def _apart(people: People, i: np.integer, j: np.integer) -> float:
    both = people.seen[i] & people.seen[j]
    if not both.any():
        return np.inf
    distance_px = np.linalg.norm(people.joints_px[i, both] - people.joints_px[j, both], axis=-1)
    return float(np.median(distance_px) / max(people.size_px[i], people.size_px[j]))
