"""The focal length that a photo's EXIF gives, where it can be believed."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

from PIL import ExifTags, Image

_Tag = ExifTags.Base
_FILM_DIAGONAL_MM = math.hypot(36, 24)
_UNIT_MM = {2: 25.4, 3: 10.0, 4: 1.0, 5: 0.001}
# Lenses of 7 to 2,000 mm on 35 mm film, and sensors from a webcam's to medium format.
_FOCAL_OVER_DIAGONAL = (0.16, 46.0)
_SENSOR_MM = (2.0, 70.0)
# Cameras trim a few border pixels, and resizing rounds.
_ASPECT_TOLERANCE = 0.015


def exif_focal_px(exif: Image.Exif, size: tuple[int, int]) -> float | None:
    """The focal length for an image that now has `size`, whichever way up."""
    tags = exif.get_ifd(ExifTags.IFD.Exif)
    short, long = sorted(size)
    recorded_short, recorded_long = sorted(
        _positive(tags, tag) for tag in (_Tag.ExifImageWidth, _Tag.ExifImageHeight)
    )
    if not recorded_short:
        recorded_short, recorded_long = short, long
    if abs(long / short * recorded_short / recorded_long - 1) > _ASPECT_TOLERANCE:
        return None  # Cropped: the field of view and the principal point are both unknown.

    diagonal = math.hypot(*size)
    focal_px = _positive(tags, _Tag.FocalLengthIn35mmFilm) * diagonal / _FILM_DIAGONAL_MM
    if not focal_px:
        taken = tags.get(_Tag.DateTimeOriginal)
        if taken and exif.get(_Tag.DateTime, taken) != taken and recorded_long == long:
            return None  # Editors rewrite the size but not the pixel pitch, which hides a resize.
        focal_px = _focal_over_sensor(tags, recorded_long) * long
    low, high = _FOCAL_OVER_DIAGONAL
    return focal_px if low <= focal_px / diagonal <= high else None


def _focal_over_sensor(tags: Mapping[int, Any], recorded_long_px: float | int) -> float:
    """The focal length in units of the sensor's longer side; 0 if unknown."""
    unit_mm = _UNIT_MM.get(tags.get(_Tag.FocalPlaneResolutionUnit, 2))
    resolution = _positive(tags, _Tag.FocalPlaneXResolution)
    # Digital zoom crops the sensor, and makers disagree on which tags allow for that.
    if not unit_mm or not resolution or _positive(tags, _Tag.DigitalZoomRatio) > 1.01:
        return 0.0
    sensor_mm = recorded_long_px / resolution * unit_mm
    low, high = _SENSOR_MM
    return _positive(tags, _Tag.FocalLength) / sensor_mm if low <= sensor_mm <= high else 0.0


def _positive(tags: Mapping[int, Any], tag: int) -> float:
    """A tag's value, or 0, which is how EXIF itself says "unknown"."""
    value = tags.get(tag)
    if not isinstance(value, numbers.Real) or not getattr(value, "denominator", 1):
        return 0.0
    return float(value) if 0 < float(value) < math.inf else 0.0
