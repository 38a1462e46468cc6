"""Filters without lag for series at uneven times. Their cost is linear in the series' length."""

import math

import numpy as np
from jaxtyping import Bool, Float
from scipy import linalg, ndimage, special

Times = Float[np.ndarray, " frame"]
"""Seconds, strictly rising."""
Series = Float[np.ndarray, "frame channel axis"]
PerSample = Float[np.ndarray, "frame channel"]

FEWEST_FRAMES = 5
# Mallows' Cp has 2, for white noise. A detector's errors last several frames.
_COST_OF_FREEDOM = 4.0
_WINDOW_PERIODS, _WINDOW_FRAMES = 0.25, 2.0
_TEMPERATURE = 4.0
_SPIKE_SDS, _SPIKE_STEPS = 3.0, 2.5
_SPIKE_REACH_S = 0.15
"""Among frames farther apart than this, anything may happen between two of them."""


def low_pass(times: Times, values: Series, weight: PerSample, hz: float) -> Series:
    """The curve that trades weighted distance from `values` against its own acceleration.

    At even times and weight 1 its gain is 1 / (1 + (f / hz)⁴), well below the frame rate: that
    of a second-order Butterworth filter run forward and backward.
    """
    frames, channels, axes = values.shape
    steps = np.diff(times)
    # The slope's change at each inner frame, scaled so that its square integrates acceleration's.
    rows = np.stack([1 / steps[:-1], -1 / steps[:-1] - 1 / steps[1:], 1 / steps[1:]])
    rows *= np.sqrt(2 / (steps[:-1] + steps[1:]) * _stiffness(times, hz))
    bands = np.zeros((3, frames))
    for i in range(3):
        for j in range(i, 3):
            bands[j - i, i : frames - 2 + i] += rows[i] * rows[j]
    bands = np.tile(bands, channels)
    bands[0] += weight.T.ravel()
    mean = values.mean(axis=0)
    pulls = ((values - mean) * weight[..., None]).swapaxes(0, 1).reshape(-1, axes)
    curve = linalg.solveh_banded(bands, pulls, lower=True)
    return curve.reshape(channels, frames, axes).swapaxes(0, 1) + mean


def adaptive_low_pass(
    times: Times, values: Series, sd: PerSample, lowest_hz: float, highest_hz: float = math.inf
) -> Series:
    """As smooth as the noise calls for, in each channel at each moment.

    Cut-offs an octave apart are blended by their estimated error nearby (Mallows' Cp). So motion
    that stands out from the noise is kept, however fast it is.
    """
    weight = np.clip((np.median(sd, axis=0) / sd) ** 2, 1e-3, 1e3)
    if lowest_hz >= highest_hz:
        return low_pass(times, values, weight, highest_hz)
    step, spacing = _typical_step(times), np.gradient(times)[:, None]
    top_hz = max(min(highest_hz, 1 / step), lowest_hz)
    cut_offs = np.geomspace(lowest_hz, top_hz, math.ceil(math.log2(top_hz / lowest_hz)) + 1)
    curves = [low_pass(times, values, weight, hz) for hz in cut_offs]
    # How far each sample pulls the curve after itself; exact for even times and weights.
    leverages = [
        np.real((1 + 4j * np.sqrt(_stiffness(times, hz) / (weight * spacing**3))) ** -0.5)
        for hz in cut_offs
    ]
    risks = np.sum((values - np.array(curves)) ** 2, axis=-1) / sd**2
    risks += _COST_OF_FREEDOM * values.shape[-1] * np.array(leverages)
    window = float(np.clip(_WINDOW_PERIODS / (lowest_hz * step), _WINDOW_FRAMES, len(times)))
    nearby = ndimage.gaussian_filter1d(risks, window, axis=1) * window * math.sqrt(2 * math.pi)
    shares = special.softmax(-nearby / _TEMPERATURE, axis=0)
    # An abrupt change of cut-off would itself be a jerk.
    shares = ndimage.gaussian_filter1d(shares, window / 2, axis=1)
    return np.einsum("kfc,kfca->fca", shares, curves)


def noise_level(
    times: Times, values: Series, sd: PerSample, spacing_s: float = 0.0
) -> Float[np.ndarray, " channel"]:
    """By what factor the noise exceeds `sd`, from what no cubic through five frames fits.

    The five are neighbours, or about `spacing_s` apart.
    """
    stride = max(min(round(spacing_s / _typical_step(times)), len(times) // 8), 1)
    five = [slice(i * stride, len(times) - (4 - i) * stride) for i in range(5)]
    near = np.stack([times[rows] for rows in five])
    differences = 1 / np.prod(near[:, None] - near + np.eye(5)[..., None], axis=1)
    misfit = sum(d[:, None, None] * values[rows] for d, rows in zip(differences, five, strict=True))
    expected = sum((d[:, None] * sd[rows]) ** 2 for d, rows in zip(differences, five, strict=True))
    return np.median(np.abs(misfit) / np.sqrt(expected)[..., None], axis=(0, 2)) / 0.6745


def without_spikes(times: Times, values: Series, sd: PerSample) -> tuple[Series, PerSample]:
    """Fills in samples that leave their neighbours for a frame or two, and widens their `sd`."""
    spikes = _spikes(times, values, sd)
    if not spikes.any():
        return values, sd
    filled = low_pass(times, values, np.where(spikes, 1e-6, 1), 0.2 / _typical_step(times))
    error = np.linalg.norm(values - filled, axis=-1)
    return np.where(spikes[..., None], filled, values), np.where(spikes, np.hypot(sd, error), sd)


def _spikes(times: Times, values: Series, sd: PerSample) -> Bool[np.ndarray, "frame channel"]:
    middle = ndimage.median_filter(values, (5, 1, 1), mode="nearest")
    steps = np.linalg.norm(np.diff(values, axis=0), axis=-1)
    usual = ndimage.median_filter(np.vstack([steps, steps[-1:]]), (9, 1), mode="reflect")
    limit = np.hypot(_SPIKE_SDS * np.minimum(sd, np.median(sd, axis=0)), _SPIKE_STEPS * usual)
    close = np.gradient(times) <= min(_SPIKE_REACH_S, 2.5 * _typical_step(times))
    return (np.linalg.norm(values - middle, axis=-1) > limit) & close[:, None]


def _typical_step(times: Times) -> float:
    return float(np.median(np.diff(times)))


def _stiffness(times: Times, hz: float) -> float:
    step = _typical_step(times)
    # Far below the frame rate, the equations would be too ill-conditioned to solve.
    return 1 / (step * (2 * math.pi * max(hz, 1e-3 / step)) ** 4)
