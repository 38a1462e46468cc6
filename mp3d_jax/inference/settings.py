"""What the user says of time, of people's heights and of the camera's mount."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.placement.term import Terms, as_terms
from mp3d_jax.tracking.identities import ASSUMED_FPS

Heights = float | Mapping[Any, float] | None
"""Everyone's in metres, or some people's by id, where the key None stands for the rest."""

_HEIGHTS_M = 0.3, 2.8
_CUT_OFFS_HZ = 0.1, 1000.0
_RATES = 0.001, 1e5
_CAMERA_HEIGHTS_M = 0.01, 1000.0


@dataclasses.dataclass(frozen=True)
class Settings:
    smooth: float | str = "auto"
    capture_fps: float | None = None
    height: Heights = None
    terms: Terms = ()
    camera_height: float | None = None
    tilt: float | None = None

    def __post_init__(self) -> None:
        if self.smooth not in ("auto", "off") and not _within(self.smooth, *_CUT_OFFS_HZ):
            raise Mp3dError(
                f"The smoothing is {self.smooth!r}; give auto, off, or a cut-off from "
                f"{_CUT_OFFS_HZ[0]} to {_CUT_OFFS_HZ[1]:g} Hz."
            )
        if self.capture_fps is not None and not _within(self.capture_fps, *_RATES):
            raise Mp3dError(
                f"The capture rate is {self.capture_fps!r}; give frames a second, such as 240."
            )
        if self.camera_height is not None and not _within(self.camera_height, *_CAMERA_HEIGHTS_M):
            raise Mp3dError(
                f"The camera's height is {self.camera_height!r}; give metres above the floor."
            )
        if self.tilt is not None and not _within(self.tilt, -90.0, 90.0):
            raise Mp3dError(
                f"The tilt is {self.tilt!r}; give degrees from -90 to 90. Looking down is positive."
            )
        as_terms(self.terms)
        for person, height in self._heights().items():
            if person is not None and not (isinstance(person, int | np.integer) and person >= 0):
                raise Mp3dError(f"A height is given for {person!r}; give an id, such as 0.")
            if not _within(height, *_HEIGHTS_M):
                raise Mp3dError(
                    f"A height is {height!r}; give metres from {_HEIGHTS_M[0]} to {_HEIGHTS_M[1]}."
                )

    @property
    def hz(self) -> float | None:
        return None if isinstance(self.smooth, str) else float(self.smooth)

    def heights_m(self, ids: set[int]) -> dict[int, float]:
        given = self._heights()
        return {i: float(height) for i in sorted(ids) if (height := given.get(i, given.get(None)))}

    def clock(
        self, indices: Sequence[int], stamps: Sequence[float | None]
    ) -> Float[np.ndarray, " frame"]:
        """When a shot's frames were really taken, in seconds that strictly rise."""
        if len(indices) == 1:
            return np.zeros(1)
        steps = np.diff(np.array(stamps, float))
        if not np.isfinite(steps).all() or not np.any(steps > 0):
            steps = np.diff(indices) / ASSUMED_FPS
        usual = np.median((steps / np.diff(indices))[steps > 0])
        # A stamp that stands still or steps back says nothing of when its frame was taken.
        steps = np.where(steps > 0, np.maximum(steps, usual / 20), usual)
        scale = 1 / (usual * self.capture_fps) if self.capture_fps else 1
        return np.cumsum(np.r_[0, steps * scale])

    def unused(self, ids: set[int], longest_shot: int) -> Mp3dError | None:
        """Says so if a setting found nothing to apply to."""
        if strangers := sorted(self._heights().keys() - ids - {None}):
            there = f"The ids go up to {max(ids)}." if ids else "Nobody was found."
            return Mp3dError(f"A height is given for id {strangers[0]}, but nobody has it. {there}")
        if longest_shot == 1 and (self.hz or self.capture_fps):
            return Mp3dError(
                "A cut-off or a capture rate is given, but every image stands alone. "
                "If they are the frames of one camera, add --sequence."
            )
        return None

    def _heights(self) -> Mapping[Any, float]:
        if self.height is None:
            return {}
        return self.height if isinstance(self.height, Mapping) else {None: self.height}


def _within(value: Any, low: float, high: float) -> bool:
    number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return number and low <= float(value) <= high
