"""What is known about the camera before anyone is placed: given values, then EXIF, then a prior."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.cameras import (
    ASSUMED_FOV_DEG,
    Calibration,
    focal_from_fov,
    image_centre,
    off_centre,
)
from mp3d_jax.inference.rotation import ROTATIONS, rotated_camera, rotated_size
from mp3d_jax.io.media.metadata import TaggedFocal
from mp3d_jax.placement.api import PRIOR_LOG_FOCAL_SD
from mp3d_jax.scene import Camera, FocalSource

TESTED_FOV_DEG = 25, 120
"""Across the longer side, for a lens that is known."""


@dataclasses.dataclass(frozen=True)
class Lens:
    """What the user says of the camera: at most one of the first three, and how it was mounted."""

    intrinsics: Sequence[float] | None = None
    """fx, fy, cx, cy in pixels of the upright image."""
    fov_deg: float | None = None
    calibration: Calibration | None = None
    rotate: int = 0
    """Degrees clockwise by which the images are turned. The values above are from before."""
    off_centre: bool = False
    """The principal point of `intrinsics` is meant to lie far from the middle."""

    @property
    def given(self) -> bool:
        return any(value is not None for value in (self.intrinsics, self.fov_deg, self.calibration))

    def __post_init__(self) -> None:
        if self.calibration and (self.intrinsics is not None or self.fov_deg is not None):
            raise Mp3dError("Give a calibration, intrinsics or a field of view, but only one.")
        if self.intrinsics is not None and self.fov_deg is not None:
            raise Mp3dError("Give either intrinsics or a field of view, not both.")
        if (fov := self.fov_deg) is not None and not (_is_finite(fov) and 0 < fov < 180):
            raise Mp3dError(f"The field of view is {fov!r}; give degrees between 0 and 180.")
        if self.intrinsics is not None:
            values = list(self.intrinsics) if np.iterable(self.intrinsics) else [self.intrinsics]
            if not (len(values) == 4 and all(map(_is_finite, values)) and min(values[:2]) >= 10):
                shown = " ".join(str(values).split())
                raise Mp3dError(f"The intrinsics are {shown}; give fx, fy, cx, cy in pixels.")
        if not isinstance(self.rotate, numbers.Integral) or self.rotate not in ROTATIONS:
            raise Mp3dError(f"The rotation is {self.rotate!r}; give 90, 180 or 270.")

    def require_fit(self, width: int, height: int) -> None:
        """Raises if what was given cannot be the camera of a turned image of this size."""
        self.camera(width, height, None)
        if self.intrinsics is not None and not self.off_centre:
            _require_centred(self.intrinsics, *rotated_size((width, height), self.rotate))

    def camera(self, width: int, height: int, exif_focal_px: float | None) -> Camera:
        """Of the turned image. Raises if a calibration cannot be that of an image of this size."""
        size_px = rotated_size((width, height), self.rotate)
        return rotated_camera(self._before_turning(*size_px, exif_focal_px), self.rotate)

    def _before_turning(self, width: int, height: int, exif_focal_px: float | None) -> Camera:
        if self.calibration:
            return _calibrated(self.calibration, width, height)
        if self.intrinsics is not None:
            fx, fy, cx, cy = map(float, self.intrinsics)
            return Camera(width, height, fx, fy, cx, cy, "given", 0.0)
        if self.fov_deg is not None:
            return _centred(
                width, height, focal_from_fov(self.fov_deg, width, height), "given", 0.0
            )
        if exif_focal_px is not None:
            return tagged_camera(width, height, TaggedFocal(exif_focal_px))
        focal_px = focal_from_fov(ASSUMED_FOV_DEG, width, height)
        return _centred(width, height, focal_px, "assumed", PRIOR_LOG_FOCAL_SD)


def tagged_camera(width: int, height: int, focal: TaggedFocal) -> Camera:
    """Ambiguous tags give an estimate, which placement refines."""
    source: FocalSource = "estimated" if focal.ambiguous else "exif"
    return _centred(width, height, focal.px, source, focal.log_sd)


def _centred(
    width: int, height: int, focal_px: float, source: FocalSource, log_sd: float
) -> Camera:
    centre = image_centre(width, height)
    return Camera(width, height, focal_px, focal_px, *centre, source, focal_px * log_sd)


def _is_finite(value: Any) -> bool:
    number = isinstance(value, numbers.Real) or getattr(value, "shape", None) == ()
    return number and math.isfinite(value)


def _require_centred(intrinsics: Sequence[float], width: int, height: int) -> None:
    """One axis is enough: a camera's 4:3 and 16:9 modes differ along one only."""
    fx, fy, cx, cy = map(float, intrinsics)
    if not off_centre(cx, cy, width, height):
        return
    where = "far from the middle of" if 0 <= cx <= width and 0 <= cy <= height else "outside"
    square = math.isclose(fx, fy, rel_tol=0.05)
    swapped = not off_centre(fy, cy, width, height) or not off_centre(fx, fy, width, height)
    cause = "These intrinsics are for another size."
    if swapped and (not square or math.isclose(cx, cy, rel_tol=0.05)):
        cause = "The order is FX FY CX CY."
    raise Mp3dError(
        f"the principal point ({cx:g}, {cy:g}) lies {where} the {width}x{height} image. {cause} "
        "If the image is a crop, add --off-centre."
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
