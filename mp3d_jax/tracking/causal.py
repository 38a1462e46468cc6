"""Smoothing that needs no later frame."""

import math

import numpy as np
from jaxtyping import Float

_POSE_HZ, _DISTANCE_HZ, _SPEED_HZ = 1.5, 0.8, 3.0
_HZ_PER_SPEED = 12.0, 12.0, 1.0
"""By how much each m/s raises the cut-off, across and along the line of sight."""
_LONGEST_GAP_S = 0.4


class CausalFilter:
    """For one person. The pose has a One Euro filter (Casiez et al. 2012), which lags only at rest.

    Their distance is far noisier. It has an alpha-beta filter, which a steady walk does not outrun.
    """

    def __init__(self, hz: float | None = None) -> None:
        self._hz, self._time_s = hz or _POSE_HZ, -math.inf

    def __call__(
        self, time_s: float, joints_m: Float[np.ndarray, "joint 3"]
    ) -> Float[np.ndarray, "joint 3"]:
        step_s, self._time_s = time_s - self._time_s, time_s
        distance_m = joints_m[:, 2].mean()
        # Rays and relative depths, which an error of the distance leaves alone.
        pose = np.c_[joints_m[:, :2] / joints_m[:, 2:], np.log(joints_m[:, 2] / distance_m)]
        if not 0 < step_s <= _LONGEST_GAP_S:
            self._pose, self._speed = pose, np.zeros_like(pose)
            self._log_distance, self._approach = math.log(distance_m), 0.0
            return joints_m
        self._speed += _gain(_SPEED_HZ, step_s) * ((pose - self._pose) / step_s - self._speed)
        across = np.linalg.norm(self._speed[:, :2], axis=-1)
        speed_m_s = distance_m * np.c_[across, across, np.abs(self._speed[:, 2])]
        hz = self._hz + speed_m_s * _HZ_PER_SPEED
        self._pose = self._pose + _gain(hz, step_s) * (pose - self._pose)

        alpha = float(_gain(min(self._hz, _DISTANCE_HZ), step_s))
        expected = self._log_distance + self._approach * step_s
        miss = math.log(distance_m) - expected
        self._log_distance = expected + alpha * miss
        self._approach += alpha**2 / (2 - alpha) * miss / step_s
        depth_m = np.exp(self._log_distance + self._pose[:, 2:])
        return np.c_[self._pose[:, :2] * depth_m, depth_m]


def _gain(hz: float | np.ndarray, step_s: float) -> np.ndarray:
    return np.asarray(1 - np.exp(-2 * np.pi * hz * step_s))
