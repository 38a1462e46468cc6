"""One photo file as upright RGB."""

import contextlib
import io
import logging
import math
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pillow_heif
from jaxtyping import UInt8
from PIL import ExifTags, Image, TiffImagePlugin

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.files import file_error, reading
from mp3d_jax.io.media.exif import exif_focal_px, exif_orientation
from mp3d_jax.io.media.kinds import require_file
from mp3d_jax.io.media.pixels import pillow_to_rgb

MAX_PHOTO_PIXELS = 256_000_000
# The largest photo fits uncompressed, with four channels of 16 bits.
MAX_PHOTO_BYTES = 2**31
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "PPM")
_THUMBNAIL_PX = 1024
_STDERR = threading.Lock()

pillow_heif.register_heif_opener()
# Pillow refuses images of twice this limit, and its default would refuse a 200-megapixel phone's.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PHOTO_PIXELS // 2)
# With no handler at all, Python would print what Pillow logs before it raises.
logging.getLogger("PIL").addHandler(logging.NullHandler())


def read_photo(source: str) -> tuple[UInt8[np.ndarray, "height width 3"], float | None]:
    """The pixels, and the focal length in pixels if EXIF gives one."""
    with _opened(source) as image:
        focal_px = exif_focal_px(image)  # Before loading, which closes a TIFF's tags off.
        return _upright(image), focal_px


def read_preview(
    source: str, enough_px: int | None
) -> tuple[UInt8[np.ndarray, "height width 3"], tuple[int, int]]:
    """The pixels, fewer if that is quicker and the longer side keeps `enough_px`; the full size."""
    with _opened(source) as image:
        width, height = image.size
        if enough_px and (scale := enough_px / max(width, height)) < 1:
            image.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))
        pixels = _upright(image)
        return pixels, (height, width) if exif_orientation(image) > 4 else (width, height)


@contextlib.contextmanager
def _opened(source: str) -> Iterator[Image.Image]:
    """The image before its pixels are decoded. Whatever then fails is reported as the file's."""
    file_bytes = require_file(source)
    if file_bytes > MAX_PHOTO_BYTES:
        problem = f"is over {MAX_PHOTO_BYTES >> 30} GiB, the limit for a photo. Save it as JPEG."
        raise file_error(source, problem)
    with reading(source), Path(source).open("rb") as file:
        try:
            # Pillow warns of large images and of flawed metadata, neither of which matters here.
            with warnings.catch_warnings(action="ignore"):
                image = Image.open(file, formats=_FORMATS)
                if image.width * image.height > MAX_PHOTO_PIXELS:
                    raise Image.DecompressionBombError
                yield image
        except Mp3dError as error:
            raise file_error(source, str(error)) from error
        except Image.DecompressionBombError as error:
            problem = f"has over {MAX_PHOTO_PIXELS // 10**6} megapixels. Scale it down."
            raise file_error(source, problem) from error
        except Image.UnidentifiedImageError as error:
            raise file_error(source, _unidentified(file)) from error
        except MemoryError as error:
            raise file_error(source, "does not fit in memory. Scale it down.") from error
        except Exception as error:  # The decoders share no exception type.
            problem = f"is damaged or cut short ({str(error).strip()}). Copy or export it again."
            raise file_error(source, problem) from error


def _unidentified(file: io.BufferedReader) -> str:
    file.seek(0)
    if file.read(4) in TiffImagePlugin.PREFIXES:
        return "is damaged, a raw file, or a TIFF with float colours. Export it as JPEG or PNG."
    return "is damaged, or not a known kind of photo or video. Use JPEG, PNG or MP4."


def _upright(image: Image.Image) -> UInt8[np.ndarray, "height width 3"]:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        _load_tiff(image)
    return pillow_to_rgb(image)


def _load_tiff(image: TiffImagePlugin.TiffImageFile) -> None:
    # DNG, NEF and other raw files are TIFFs whose first page is a thumbnail.
    if image.tag_v2.get(ExifTags.Base.NewSubfileType) == 1 and max(image.size) < _THUMBNAIL_PX:
        raise Mp3dError("is a raw file, of which only a thumbnail can be read. Export it as JPEG.")
    # libtiff prints its errors itself, and Pillow has no switch for that.
    with _STDERR, Path(os.devnull).open("wb") as sink:
        stderr = os.dup(2)
        try:
            os.dup2(sink.fileno(), 2)
            image.load()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
