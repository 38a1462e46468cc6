"""A photo's orientation, and its focal length where EXIF can be believed."""

import contextlib
import math
import numbers
import re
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
_SENSOR_ASPECTS = (4 / 3, 3 / 2, 16 / 9)
_IN_CAMERA_ASPECTS = (*_SENSOR_ASPECTS, 1, 5 / 4)
_LIGHTROOM_CROP = re.compile(rb"""crs:HasCrop(=["']|>)True""", re.IGNORECASE)


def exif_orientation(image: Image.Image) -> int:
    """From 1, for upright, to 8."""
    with contextlib.suppress(Exception):  # Damaged tags fail in many ways, and spoil no pixel.
        return range(1, 9).index(image.getexif()[_Tag.Orientation]) + 1
    return 1


def exif_focal_px(image: Image.Image) -> float | None:
    """The focal length for the size that the image has now, whichever way up."""
    try:
        exif = image.getexif()
        main, tags = dict(exif), exif.get_ifd(ExifTags.IFD.Exif)
    except Exception:  # As above.
        return None
    xmp = image.info.get("xmp")
    if isinstance(xmp, bytes) and _LIGHTROOM_CROP.search(xmp):
        return None
    size, taken = image.size, tags.get(_Tag.DateTimeOriginal)
    edited = bool(taken) and main.get(_Tag.DateTime, taken) != taken
    recorded = _positive(tags, _Tag.ExifImageWidth), _positive(tags, _Tag.ExifImageHeight)
    # A crop leaves both the field of view and the principal point unknown.
    if all(recorded) and _cut_from(size, recorded):
        return None
    # Most editors rewrite the recorded size, but then the shape is seldom one that cameras make.
    aspects = _SENSOR_ASPECTS if edited else _IN_CAMERA_ASPECTS
    if (edited or _Tag.Make in main) and not any(_shaped(size, aspect) for aspect in aspects):
        return None

    long = max(size)
    recorded_long = max(recorded) if all(recorded) else long
    diagonal = math.hypot(*size)
    focal_px = _positive(tags, _Tag.FocalLengthIn35mmFilm) * diagonal / _FILM_DIAGONAL_MM
    if not focal_px:
        if edited and recorded_long == long:
            return None  # Editors rewrite the size but not the pixel pitch, which hides a resize.
        focal_px = _focal_over_sensor(tags, recorded_long) * long
    low, high = _FOCAL_OVER_DIAGONAL
    return focal_px if low <= focal_px / diagonal <= high else None


def _cut_from(size: tuple[int, int], recorded: tuple[float, float]) -> bool:
    # An upright 3:4 cut from a level 4:3 has the shape of a turned copy, but keeps the height.
    crossed = (size[0] - size[1]) * (recorded[0] - recorded[1]) < 0
    same_shape = _shaped(size, max(recorded) / min(recorded))
    return not same_shape or (crossed and max(size) == min(recorded))


def _shaped(size: tuple[int, int], aspect: float | int) -> bool:
    return abs(max(size) / min(size) / aspect - 1) <= _ASPECT_TOLERANCE


def _focal_over_sensor(tags: Mapping[int, Any], recorded_long_px: float | int) -> float:
    """The focal length in units of the sensor's longer side; 0 if unknown."""
    unit_mm = _UNIT_MM.get(int(_positive(tags, _Tag.FocalPlaneResolutionUnit)) or 2)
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
