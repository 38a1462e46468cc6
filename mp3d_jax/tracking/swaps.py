"""Frames in which a detector took left for right."""

import itertools

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import ndimage

from mp3d_jax.geometry.skeletons import Skeleton

_PARTS = (("eye", "ear"), ("shoulder", "elbow", "wrist"), ("hip", "knee", "ankle"))
_LONGEST_S = 0.21
"""Shorter than a sprinter's step, between whose ends the legs really do change places."""
_CLEARLY = 0.5


def unswapped_order(
    times: Float[np.ndarray, " frame"],
    xy_px: Float[np.ndarray, "frame joint 2"],
    confidence: Float[np.ndarray, "frame joint"],
    skeleton: Skeleton,
) -> Int[np.ndarray, "frame joint"]:
    """For each of one person's frames, the order of joints that undoes a brief swap of sides.

    The face, the arms and the legs are judged apart.
    """
    order = np.tile(np.arange(len(skeleton)), (len(times), 1))
    for parts in _PARTS:
        pairs = [(f"left_{part}", f"right_{part}") for part in parts]
        found = [skeleton.indices(*pair) for pair in pairs if set(pair) <= set(skeleton.joints)]
        if not found:
            continue
        left, right = np.transpose(found)
        seen = np.minimum(confidence[:, left], confidence[:, right])
        flips = np.flatnonzero(_flips(xy_px[:, left] - xy_px[:, right], seen)) + 1
        mended = 0
        for start, stop in itertools.pairwise(flips.tolist()):
            if start > mended and times[stop] - times[start - 1] <= _LONGEST_S:
                order[start:stop, left], order[start:stop, right] = right, left
                mended = stop
    return order


def _flips(
    across_px: Float[np.ndarray, "frame pair 2"], confidence: Float[np.ndarray, "frame pair"]
) -> Bool[np.ndarray, " step"]:
    """The steps in which the lines from right to left reverse, amid steps that are much calmer."""
    weight = confidence[1:] * confidence[:-1]
    straight, crossed = (
        np.sum(weight * np.linalg.norm(across_px[1:] + sign * across_px[:-1], axis=-1), axis=-1)
        for sign in (-1, 1)
    )
    usual = ndimage.median_filter(straight, 11, mode="reflect")
    return (crossed < _CLEARLY * straight) & (usual < _CLEARLY**2 * straight)
