"""What is known about the camera before anyone is placed: given values, then EXIF, then a prior."""

import dataclasses
import math
from collections.abc import Sequence

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.cameras import (
    ASSUMED_FOV_DEG,
    Calibration,
    focal_from_fov,
    image_centre,
    off_centre,
)
from mp3d_jax.placement.api import PRIOR_LOG_FOCAL_SD
from mp3d_jax.scene import Camera, FocalSource

TESTED_FOV_DEG = 25, 120
"""Across the longer side, for a lens that is known."""
_EXIF_LOG_FOCAL_SD = 0.03  # The tag is in whole millimetres, and focusing shifts the true value.


@dataclasses.dataclass(frozen=True)
class Lens:
    """What the user says of the camera; at most one of the three."""

    intrinsics: Sequence[float] | None = None
    """fx, fy, cx, cy in pixels of the upright image."""
    fov_deg: float | None = None
    calibration: Calibration | None = None

    @property
    def given(self) -> bool:
        return any(value is not None for value in vars(self).values())

    def __post_init__(self) -> None:
        if self.calibration and (self.intrinsics is not None or self.fov_deg is not None):
            raise Mp3dError("Give a calibration, intrinsics or a field of view, but only one.")
        if self.intrinsics is not None and self.fov_deg is not None:
            raise Mp3dError("Give either intrinsics or a field of view, not both.")
        if self.fov_deg is not None and not 0 < self.fov_deg < 180:
            raise Mp3dError(f"The field of view is {self.fov_deg}; give degrees between 0 and 180.")
        if (values := self.intrinsics) is not None and not (
            len(values) == 4 and all(map(math.isfinite, values)) and min(values[:2]) >= 10
        ):
            raise Mp3dError(f"The intrinsics are {list(values)}; give fx, fy, cx, cy in pixels.")

    def camera(self, width: int, height: int, exif_focal_px: float | None) -> Camera:
        """Raises if a calibration cannot be that of an image of this size."""
        if self.calibration:
            return _calibrated(self.calibration, width, height)
        if self.intrinsics is not None:
            fx, fy, cx, cy = map(float, self.intrinsics)
            return Camera(width, height, fx, fy, cx, cy, "given", 0.0)
        source: FocalSource
        if self.fov_deg is not None:
            focal, source, log_sd = focal_from_fov(self.fov_deg, width, height), "given", 0.0
        elif exif_focal_px is not None:
            focal, source, log_sd = exif_focal_px, "exif", _EXIF_LOG_FOCAL_SD
        else:
            focal = focal_from_fov(ASSUMED_FOV_DEG, width, height)
            source, log_sd = "assumed", PRIOR_LOG_FOCAL_SD
        return Camera(
            width, height, focal, focal, *image_centre(width, height), source, focal * log_sd
        )


def _calibrated(known: Calibration, width: int, height: int) -> Camera:
    fx, fy, cx, cy = known.fx, known.fy, known.cx, known.cy
    if known.size_px is None:
        if off_centre(cx, cy, width, height):
            raise Mp3dError(
                f"The calibration's principal point ({cx:g}, {cy:g}) is far from the middle of a "
                f"{width}x{height} image. Add the image_width and image_height that it is for."
            )
    elif known.size_px != (width, height):
        sizes = "The calibration is for {}x{}, and the image is".format(*known.size_px)
        if not _same_aspect(known.size_px, (width, height)):
            if _same_aspect(known.size_px, (height, width)):
                raise Mp3dError(
                    f"{sizes} {width}x{height}, a quarter turn from it. Calibrate it upright."
                )
            raise Mp3dError(
                f"{sizes} {width}x{height}, of another shape. Calibrate in the mode that took it."
            )
        zoom_x, zoom_y = width / known.size_px[0], height / known.size_px[1]
        fx, cx = fx * zoom_x, (cx + 0.5) * zoom_x - 0.5
        fy, cy = fy * zoom_y, (cy + 0.5) * zoom_y - 0.5
    return Camera(width, height, fx, fy, cx, cy, "given", 0.0, distortion=known.distortion)


def _same_aspect(a: tuple[int, int], b: tuple[int, int]) -> bool:
    """To within the pixel by which a resized image's side is rounded."""
    return abs(a[0] * b[1] - a[1] * b[0]) <= max(*a, *b)
