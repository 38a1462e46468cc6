"""Sums and means over groups of rows, and over neighbouring frames."""

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import convolve1d

REACH = 15
"""In frames: half a second of most videos, which spans a step or a jump."""
_WINDOW = np.bartlett(2 * REACH + 1)


def sum_by(
    values: Float[np.ndarray, "row ..."], group: Int[np.ndarray, " row"], groups: int
) -> Float[np.ndarray, "group ..."]:
    sums = np.zeros((groups, *values.shape[1:]))
    np.add.at(sums, group, values)
    return sums


def mean_by(
    values: np.ndarray, weights: np.ndarray, group: Int[np.ndarray, " row"], groups: int
) -> np.ndarray:
    """`weights` has the leading axes of `values`. A group without weight has the mean 0."""
    weights = np.expand_dims(weights, tuple(range(weights.ndim, values.ndim)))
    return ratio(sum_by(weights * values, group, groups), sum_by(weights, group, groups))


def sum_around(
    values: Float[np.ndarray, "row ..."], frame: Int[np.ndarray, " row"], frames: int, still: bool
) -> Float[np.ndarray, "frame ..."]:
    """For each frame, over those near it; or over all frames if the camera is `still`."""
    sums = sum_by(values, frame, frames)
    if still:
        return np.broadcast_to(sums.sum(axis=0), sums.shape)
    return convolve1d(sums, _WINDOW, axis=0, mode="constant")


def along_tracks(
    values: Float[np.ndarray, " row"],
    person: Int[np.ndarray, " row"],
    frame: Int[np.ndarray, " row"],
) -> Float[np.ndarray, " row"]:
    """The running mean of each person's values."""
    order = np.lexsort((frame, person))
    # The tracks are laid end to end, with gaps that the window cannot span.
    steps = np.where(np.diff(person[order]), REACH, np.minimum(np.diff(frame[order]), REACH))
    place = np.zeros_like(frame)
    place[order[1:]] = np.cumsum(steps)
    sums = sum_around(
        np.c_[values, np.ones_like(values)], place, int(place.max(initial=0)) + 1, False
    )
    return sums[place, 0] / sums[place, 1]


def ratio(sums: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return sums / np.maximum(weights, 1e-200)
