"""One person's joints over time, with the jitter taken out.

A camera measures directions well and distances badly, so the two are smoothed apart. Each is split
again into the whole body's and the joints' offsets from it. A camera that pans or shakes changes
only the body's direction, where it stands out from the noise of so many joints, and so is kept.
"""

import math

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from mp3d_jax.tracking import filters
from mp3d_jax.tracking.filters import PerSample, Series, Times

_LOWEST_HZ = 1.5
_LOWEST_DISTANCE_HZ = 0.5
_FARTHEST_S = 0.4
"""Frames farther apart say nothing about each other's errors."""
_WIDEST = math.radians(89)
"""An overshoot must not end behind the camera."""
_DOUBT_GAIN = 9.0
"""A detector's error grows as 1 + this × (1 − confidence)²."""
_NOISE_SPACING_S = 1 / 15
"""Closer frames look so alike that a detector repeats its errors, which then go unmeasured."""
# Between distant frames motion looks like noise. These bounds keep it from being taken for such.
_NOISE_M = (0.0005, 0.025)
_NOISE_OVER_CALM_JOINTS = 2.5
_ERRATIC_M, _ERRATIC_OVER_CALM, _ERRATIC_STEP_S = 0.016, 1.5, 0.2
_INFERRED_SD_M = 0.05
_SHARED_NOISE = 1.3
"""Joints err together, so their mean is less exact than their number suggests."""
# A lifter's errors drift with the pose, even where the 2D joints are exact.
_DEPTH_DRIFT_M, _DISTANCE_DRIFT = 0.015, 0.025
_DEPTH_OVER_LATERAL, _DISTANCE_PER_LATERAL_M = 4.0, 2.5


def smooth_joints(
    times: Times,
    joints_camera_m: Float[np.ndarray, "frame joint 3"],
    confidence: Float[np.ndarray, "frame joint"],
    depth_sd_m: Float[np.ndarray, " frame"],
    *,
    hz: float | None = None,
    still: bool = False,
) -> Float[np.ndarray, "frame joint 3"]:
    """Fewer than five frames are returned as they are.

    Args:
        times: In seconds, strictly rising, at any spacing.
        joints_camera_m: One person, in the frames where they were seen.
        confidence: In [0, 1]; 0 for an inferred joint.
        depth_sd_m: Of the person's distance. Only its changes between frames matter.
        hz: The cut-off. By default it follows the noise and the motion.
        still: The camera is known not to move, so a jolt of the whole body may be an error.
    """
    if len(times) < filters.FEWEST_FRAMES or (not hz and np.median(np.diff(times)) > _FARTHEST_S):
        return joints_camera_m
    x, y, z = np.moveaxis(joints_camera_m, -1, 0)
    angles = np.stack([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))], axis=-1)
    ranges_m = np.linalg.norm(joints_camera_m, axis=-1, keepdims=True)
    distance_m = ndimage.median_filter(ranges_m.mean(axis=1), (5, 1), mode="reflect")

    sd_m, erratic = _lateral_sd_m(times, angles * distance_m[..., None], confidence)
    if erratic and hz is None:
        # The frames are farther apart than their times say, as in a time-lapse.
        steps = np.diff(times) * max(_ERRATIC_STEP_S / np.median(np.diff(times)), 1)
        times = np.cumsum(np.r_[0, np.maximum(steps, _ERRATIC_STEP_S)])
    angles = _directions(times, angles, sd_m / distance_m, confidence, hz, still)
    ranges_m = _ranges(times, ranges_m, sd_m, distance_m, depth_sd_m, hz or math.inf)

    across, down = np.moveaxis(angles.clip(-_WIDEST, _WIDEST), -1, 0)
    level = np.cos(down)
    return ranges_m * np.stack([level * np.sin(across), np.sin(down), level * np.cos(across)], -1)


def _lateral_sd_m(times: Times, lateral_m: Series, confidence: PerSample) -> tuple[PerSample, bool]:
    """The noise across the line of sight: its course from the confidence, its level as measured.

    Also whether the limbs jump about more than noise explains.
    """
    course = 1 + _DOUBT_GAIN * (1 - confidence) ** 2
    offsets_m, seen = lateral_m - _body(lateral_m, confidence), np.mean(confidence > 0, axis=0)
    telling = seen >= min(seen.max(), 0.5)
    calm_m, lively_m = np.quantile(
        filters.noise_level(times, offsets_m, course)[telling], [0.25, 0.85]
    )
    erratic = bool(lively_m > max(_ERRATIC_M, _ERRATIC_OVER_CALM * calm_m))
    level_m = filters.noise_level(times, offsets_m, course, 0.0 if erratic else _NOISE_SPACING_S)
    most_m = _NOISE_OVER_CALM_JOINTS * np.quantile(level_m[telling], 0.25)
    level_m = np.clip(np.minimum(level_m, most_m), *_NOISE_M)
    # Where a joint comes and goes, its detections count for far more than the guesses between.
    return np.hypot(course * level_m, (confidence == 0) * seen * _INFERRED_SD_M), erratic


def _body(values: Series, confidence: PerSample) -> Float[np.ndarray, "frame 1 axis"]:
    """The joints' mean. Weights that changed from frame to frame would move it."""
    return np.average(values, axis=1, weights=confidence.mean(axis=0) ** 2 + 1e-3, keepdims=True)


def _directions(
    times: Times,
    angles: Series,
    sd: PerSample,
    confidence: PerSample,
    hz: float | None,
    still: bool,
) -> Series:
    lowest_hz, highest_hz = hz or _LOWEST_HZ, hz or math.inf
    body = _body(angles, confidence)
    # A lost joint drags the first mean along, and no longer the second.
    for _ in range(2):
        offsets, offset_sd = filters.without_spikes(times, angles - body, sd)
        offsets = filters.adaptive_low_pass(times, offsets, offset_sd, lowest_hz, highest_hz)
        # Inferred joints only repeat the others.
        precision = np.where(confidence > 0, 1, 1e-3) / offset_sd**2
        total = precision.sum(axis=1, keepdims=True)
        body = np.einsum("fj,fja->fa", precision / total, angles - offsets)[:, None]
    body_sd = _SHARED_NOISE / np.sqrt(total)
    if still:
        body, body_sd = filters.without_spikes(times, body, body_sd)
    return offsets + filters.adaptive_low_pass(
        times, body, body_sd, lowest_hz, highest_hz if still else math.inf
    )


def _ranges(
    times: Times,
    ranges_m: Float[np.ndarray, "frame joint 1"],
    lateral_sd_m: PerSample,
    distance_m: Float[np.ndarray, "frame 1"],
    depth_sd_m: Float[np.ndarray, " frame"],
    highest_hz: float,
) -> Float[np.ndarray, "frame joint 1"]:
    whole_m = np.mean(lateral_sd_m**-2, axis=1, keepdims=True) ** -0.5
    doubt = whole_m * np.maximum(depth_sd_m[:, None] / distance_m, 1e-3)
    doubt /= np.median(doubt)

    def smooth(values: Series, course: PerSample, most: float, drift: float, hz: float) -> Series:
        level = filters.noise_level(times, values, course, _NOISE_SPACING_S)
        # What is far beyond the most that the 2D noise could cause is motion, and no noise at all.
        level /= np.maximum(level / (most * np.median(whole_m)), 1) ** 2
        values, sd = filters.without_spikes(times, values, course * np.hypot(level, drift))
        return filters.adaptive_low_pass(times, values, sd, hz, highest_hz)

    body_m = ranges_m.mean(axis=1, keepdims=True)
    course = np.sqrt(doubt * lateral_sd_m / np.median(lateral_sd_m, axis=0))
    offsets_m = smooth(ranges_m - body_m, course, _DEPTH_OVER_LATERAL, _DEPTH_DRIFT_M, _LOWEST_HZ)
    body_m = smooth(
        body_m, doubt * distance_m, _DISTANCE_PER_LATERAL_M, _DISTANCE_DRIFT, _LOWEST_DISTANCE_HZ
    )
    return np.maximum(body_m + offsets_m, ranges_m.min() / 2)
