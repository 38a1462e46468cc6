"""Which frames of a video or a sequence to read."""

import dataclasses
import math
import numbers

from mp3d_jax.errors import Mp3dError

# Matroska rounds times to milliseconds, and so do people who copy them.
_ROUNDING_S = 0.0005


@dataclasses.dataclass(frozen=True)
class Span:
    """Every `stride`th frame from `start_s` up to, but without, `end_s`.

    Times are seconds from a video's first frame, and do not apply to photos.
    """

    start_s: float | int | None = None
    end_s: float | int | None = None
    stride: int = 1

    def __post_init__(self) -> None:
        for name, value in (("start", self.start_s), ("end", self.end_s)):
            if value is not None and not (
                isinstance(value, numbers.Real) and 0 <= value < math.inf
            ):
                raise Mp3dError(f"The {name} is {value!r}; give seconds, 0 or more.")
        if self.end_s is not None and self.end_s <= (self.start_s or 0):
            raise Mp3dError(
                f"The end is {self.end_s} s; give a time after the start, {self.start_s or 0} s."
            )
        if not isinstance(self.stride, numbers.Integral) or self.stride < 1:
            raise Mp3dError(f"The stride is {self.stride!r}; give a whole number, 1 or more.")

    @property
    def bounds_s(self) -> tuple[float, float]:
        """A frame is in the range if its time is at least the first, and less than the second."""
        end_s = math.inf if self.end_s is None else float(self.end_s)
        return float(self.start_s or 0) - _ROUNDING_S, end_s - _ROUNDING_S


WHOLE = Span()
