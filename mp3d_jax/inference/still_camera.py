"""Before a camera that does not move, all frames show one floor, as one photo of everyone would."""

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.inference.common_floor import Footing, density
from mp3d_jax.inference.sums import mean_by, ratio

_INDEPENDENT_SIGHTINGS = 6
"""Errors last for a while, so a person's whole path counts as no more than this many."""
_TRAVEL_SDS = 4
"""Someone whose distance varies by less than this many of the lifter's errors may have stayed."""
_STRAY_SHARE, _STRAY_SD_M = 0.15, 0.4
"""Of sightings off a person's usual level, as in a jump."""


def merge_tracks(
    seen: Footing, person: Int[np.ndarray, " sighting"], slope_sd: Float[np.ndarray, "2"]
) -> tuple[
    Footing, Float[np.ndarray, "2"], Float[np.ndarray, "2 2"], Float[np.ndarray, " sighting"]
]:
    """Fit a slope to people's paths, which are level whatever their size and wherever they are.

    Returns everyone's mean footing on that slope, the slope and its covariance, and how much the
    logarithm of each sighting's distance should change to bring it to its person's level.
    """
    counts = np.bincount(person)
    share = np.minimum(_INDEPENDENT_SIGHTINGS / counts, 1)[person]
    slope, prior = np.zeros(2), np.diag(slope_sd**-2)
    drop_m = seen.drop_m
    weight = 1 / (drop_m**2 * seen.lifter_variance + seen.drop_variance)

    def mean(values: np.ndarray) -> np.ndarray:
        return mean_by(values, weight, person, len(counts))

    for _ in range(6):
        level_m = mean(drop_m)[person]
        miss = drop_m - level_m
        variance = level_m**2 * seen.lifter_variance + seen.drop_variance
        level, stray = density(miss, variance), density(miss, variance + _STRAY_SD_M**2)
        weight = ratio(level, level + _STRAY_SHARE * stray) / variance
        # Errors of distance lie along the ray, and would pass for a path up toward the camera.
        centre_m = mean(seen.position_m)[person]
        path_m, squared_m = seen.position_m - centre_m, np.sum(centre_m**2, axis=-1)
        outward = ratio(np.sum(path_m * centre_m, axis=-1), squared_m)
        stayed = mean(outward**2) < _TRAVEL_SDS**2 * mean(seen.lifter_variance)
        path_m -= (stayed[person] * outward)[:, None] * centre_m
        covariance = np.linalg.inv(prior + (share * weight * path_m.T) @ path_m)
        slope = slope + covariance @ ((share * weight * miss) @ path_m - prior @ slope)
        drop_m = seen.drop_m - seen.position_m @ slope
    shift = -level_m * seen.lifter_variance * miss * weight
    return Footing(*map(mean, seen._replace(drop_m=drop_m))), slope, covariance, shift
