"""What is known about the camera before anyone is placed: given values, then EXIF, then a prior."""

import dataclasses
import math
from collections.abc import Sequence

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.cameras import ASSUMED_FOV_DEG, focal_from_fov, image_centre
from mp3d_jax.placement.api import PRIOR_LOG_FOCAL_SD
from mp3d_jax.scene import Camera, FocalSource

_EXIF_LOG_FOCAL_SD = 0.03  # The tag is in whole millimetres, and focusing shifts the true value.


@dataclasses.dataclass(frozen=True)
class Lens:
    """What the user says of the camera; at most one of the two."""

    intrinsics: Sequence[float] | None = None
    """fx, fy, cx, cy in pixels of the upright image."""
    fov_deg: float | None = None

    def __post_init__(self) -> None:
        if self.intrinsics is not None and self.fov_deg is not None:
            raise Mp3dError("Give either intrinsics or a field of view, not both.")
        if self.fov_deg is not None and not 0 < self.fov_deg < 180:
            raise Mp3dError(f"The field of view is {self.fov_deg}; give degrees between 0 and 180.")
        if (values := self.intrinsics) is not None and not (
            len(values) == 4 and all(map(math.isfinite, values)) and min(values[:2]) >= 10
        ):
            raise Mp3dError(f"The intrinsics are {list(values)}; give fx, fy, cx, cy in pixels.")

    def camera(self, width: int, height: int, exif_focal_px: float | None) -> Camera:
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
