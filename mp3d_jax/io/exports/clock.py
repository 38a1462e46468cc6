"""When each frame of a shot is, and the even steps that BVH and TRC need."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from mp3d_jax.io.files import file_error
from mp3d_jax.scene import Frame

_ASSUMED_FPS = 30.0
_ROUNDING_S = 1.1e-3
"""Matroska and WebM keep times in whole milliseconds."""
_LONGEST_STEP = 4.5
"""In usual steps. A longer one is a gap, not a slower frame rate."""
_MOST_EMPTY_TICKS = 1_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """Tick i is at `start_s` + i / `rate`."""

    start_s: float
    rate: float
    ticks: Float[np.ndarray, " frame"]
    """Of each frame: whole numbers at a constant frame rate."""
    runs: Int[np.ndarray, " frame"]
    """Rises after each gap, such as a photo that could not be read."""

    def span(self, frames: Int[np.ndarray, " row"]) -> range:
        """The ticks from the first of `frames` to the last."""
        return range(int(np.floor(self.ticks[frames[0]])), int(np.ceil(self.ticks[frames[-1]])) + 1)

    def resample(
        self, frames: Int[np.ndarray, " row"], values: Float[np.ndarray, "row *value"], span: range
    ) -> tuple[Float[np.ndarray, "tick *value"], Bool[np.ndarray, " tick"]]:
        """Linearly, holding the ends. Also whether a tick is on a frame or between neighbours."""
        ticks, own = np.array(span), self.ticks[frames]
        row = np.interp(ticks, own, np.arange(len(own)))
        before, after = np.floor(row).astype(int), np.ceil(row).astype(int)
        share = (row - before).reshape(-1, *[1] * (values.ndim - 1))
        first, second = frames[before], frames[after]
        known = (second - first <= 1) & (self.runs[first] == self.runs[second])
        known &= (own[0] <= ticks) & (ticks <= own[-1])
        return values[before] + share * (values[after] - values[before]), known


def times_of(shot: Sequence[Frame]) -> Float[np.ndarray, " frame"]:
    if any(frame.time is None for frame in shot):
        return np.array([frame.index / _ASSUMED_FPS for frame in shot])
    times_s = np.array([frame.time for frame in shot], float) / shot[0].slow_motion
    if not (np.isfinite(times_s).all() and (np.diff(times_s) > 0).all()):
        raise file_error(shot[0].source, "has frame times that do not rise. Mend them.")
    return times_s


def grid_of(shot: Sequence[Frame], times_s: Float[np.ndarray, " frame"]) -> Grid:
    """A rate that has every frame on a tick if there is one, and else the usual rate."""
    if len(shot) == 1:
        return Grid(float(times_s[0]), _ASSUMED_FPS, np.zeros(1), np.zeros(1, int))
    elapsed_s, steps_s = times_s - times_s[0], np.diff(times_s)
    usual_s = float(np.quantile(steps_s, 0.5, method="lower"))
    if elapsed_s[-1] / usual_s > _MOST_EMPTY_TICKS + _LONGEST_STEP * len(shot):
        problem = f"has a gap of {steps_s.max():g} s between frames. Export its parts one by one."
        raise file_error(shot[0].source, problem)

    for step_s in (usual_s, max(steps_s.min(), usual_s / _LONGEST_STEP)):
        single = np.abs(steps_s / step_s - 1) < 0.5
        counts = np.round(steps_s / (steps_s[single].mean() if single.any() else step_s))
        ticks = np.r_[0, np.cumsum(counts)]
        error_s = np.abs(ticks * elapsed_s[-1] / ticks[-1] - elapsed_s).max()
        if counts.all() and error_s < _ROUNDING_S:
            break
    else:
        ticks = np.round(elapsed_s / elapsed_s[-1] * round(elapsed_s[-1] / usual_s), 9)

    strides = np.diff([frame.index for frame in shot])
    gaps = (strides > strides.min()) | (steps_s > _LONGEST_STEP * usual_s)
    rate = _customary(float(ticks[-1] / elapsed_s[-1]), float(elapsed_s[-1]))
    return Grid(float(times_s[0]), rate, ticks, np.r_[0, np.cumsum(gaps)])


def _customary(rate: float, duration_s: float) -> float:
    """The whole or NTSC rate, such as 30 or 29.97, that rounded times stand for."""
    near = min(round(rate), round(rate * 1.001) / 1.001, key=lambda other: abs(other - rate))
    return float(near) if near and abs(near / rate - 1) * duration_s < _ROUNDING_S / 2 else rate
