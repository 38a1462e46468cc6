"""A photo's orientation, and what the tags of a photo or a video say of its focal length."""

import contextlib
import io
import math
import numbers
import re
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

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
_WIDEST_MAIN_LENS_MM = 20
_ROUNDED_LOG_SD = 0.03  # The tag is in whole millimetres, and focusing shifts the true value.
_WIDE_MODE_LOG_SD = 0.06  # The sensor may be 3:2, or itself 16:9.
_CROPPED_LOG_SD = 0.12  # For a square, and for stabilised video, of which tags give no share.
_QUICKTIME_KEY = b"camera.focal_length.35mm_equivalent"
_MOST_METADATA_BYTES = 2**20


class TaggedFocal(NamedTuple):
    px: float
    log_sd: float = _ROUNDED_LOG_SD
    ambiguous: bool = False
    """Makers differ in what the tags mean here, so the picture may correct it."""


def exif_orientation(image: Image.Image) -> int:
    """From 1, for upright, to 8."""
    with contextlib.suppress(Exception):  # Damaged tags fail in many ways, and spoil no pixel.
        return range(1, 9).index(image.getexif()[_Tag.Orientation]) + 1
    return 1


def exif_focal(image: Image.Image) -> TaggedFocal | None:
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

    if film_mm := _positive(tags, _Tag.FocalLengthIn35mmFilm):
        make, zoom = str(main.get(_Tag.Make, "")), _positive(tags, _Tag.DigitalZoomRatio)
        return _plausible(_from_film(film_mm, size, make, zoom), size)
    long = max(size)
    recorded_long = max(recorded) if all(recorded) else long
    if edited and recorded_long == long:
        return None  # Editors rewrite the size but not the pixel pitch, which hides a resize.
    return _plausible(TaggedFocal(_focal_over_sensor(tags, recorded_long) * long), size)


def video_focal(source: str, size: tuple[int, int]) -> TaggedFocal | None:
    """From the 35 mm equivalent that iPhones write. FFmpeg passes over a track's own tags."""
    with contextlib.suppress(OSError, ValueError, struct.error), Path(source).open("rb") as file:
        for meta in _meta_boxes(file, 0, Path(source).stat().st_size, (b"moov", b"trak", b"udta")):
            if film_mm := _quicktime_number(meta, _QUICKTIME_KEY):
                focal_px = film_mm * max(size) * 5 / 4 / _FILM_DIAGONAL_MM
                return _plausible(TaggedFocal(focal_px, _CROPPED_LOG_SD, ambiguous=True), size)
    return None


def _from_film(film_mm: float, size: tuple[int, int], make: str, zoom: float) -> TaggedFocal:
    """The 35 mm equivalent compares diagonals, mostly those of the whole 4:3 sensor."""
    apple = make.startswith("Apple")
    diagonal_px, log_sd, ambiguous = math.hypot(*size), _ROUNDED_LOG_SD, False
    if make and _shaped(size, 16 / 9):
        diagonal_px, log_sd = max(size) * 5 / 4, _WIDE_MODE_LOG_SD
    elif make and _shaped(size, 1):
        # An iPhone restates the figure for the square's width. Others may keep the sensor's.
        diagonal_px = size[0] * (_FILM_DIAGONAL_MM / 36 if apple else 3 / 2)
        log_sd, ambiguous = _CROPPED_LOG_SD, True
    if zoom > 1.01 and not apple:
        # iPhones count a digital zoom into the figure. Others may: unless that leaves too wide a
        # lens, take the middle between both readings.
        share, doubt = (1, 1 / 4) if film_mm / zoom < _WIDEST_MAIN_LENS_MM else (1 / 2, 1 / 2)
        film_mm *= zoom**share
        log_sd, ambiguous = math.hypot(log_sd, doubt * math.log(zoom)), True
    return TaggedFocal(film_mm * diagonal_px / _FILM_DIAGONAL_MM, log_sd, ambiguous)


def _plausible(focal: TaggedFocal, size: tuple[int, int]) -> TaggedFocal | None:
    low, high = _FOCAL_OVER_DIAGONAL
    return focal if low <= focal.px / math.hypot(*size) <= high else None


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


def _boxes(file: Any, at: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """The type of each QuickTime box in a stretch, and where its content starts and ends."""
    while at + 8 <= end:
        file.seek(at)
        (size, kind), header = struct.unpack(">I4s", file.read(8)), 8
        if size == 1:
            size, header = int.from_bytes(file.read(8)), 16
        if size < header:
            return
        yield kind, at + header, min(at + size, end)
        at += size


def _meta_boxes(file: Any, at: int, end: int, parents: tuple[bytes, ...]) -> Iterator[bytes]:
    for kind, start, stop in _boxes(file, at, end):
        if kind in parents:
            yield from _meta_boxes(file, start, stop, parents[parents.index(kind) + 1 :])
        elif kind == b"meta" and stop - start < _MOST_METADATA_BYTES:
            file.seek(start)
            yield file.read(max(stop - start, 0)).removeprefix(bytes(4))  # MP4's version field.


def _quicktime_number(meta: bytes, key: bytes) -> float | None:
    """A list of keys is followed by their values, each in a box whose type is the key's number."""
    file = io.BytesIO(meta)
    parts = {kind: stretch for kind, *stretch in _boxes(file, 0, len(meta))}
    (start, end), values = parts.get(b"keys", (0, 0)), parts.get(b"ilst", (0, 0))
    keys = dict(enumerate((meta[a:b] for _, a, b in _boxes(file, start + 8, end)), 1))
    for number, a, b in _boxes(file, *values):
        if keys.get(int.from_bytes(number), b"").endswith(key):
            kind, value = int.from_bytes(meta[a + 8 : a + 12]), meta[a + 16 : b]
            if kind in (21, 22):  # Whole numbers. 1 is text.
                return float(int.from_bytes(value[:8]))
            return float(value.removesuffix(b"mm")) if kind == 1 else None
    return None
