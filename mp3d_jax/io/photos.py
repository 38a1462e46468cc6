"""One photo file as upright RGB."""

import io
import warnings
from pathlib import Path

import numpy as np
import pillow_heif
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.exif import exif_focal_px
from mp3d_jax.io.files import file_error, reading
from mp3d_jax.io.pixels import pillow_to_rgb

PHOTO_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".heic", ".heif", ".hif", ".avif"}
    | {".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm"}
)
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "PPM")
_MAX_PIXELS = 256_000_000

pillow_heif.register_heif_opener()
# Pillow refuses images of twice this limit, and its default would refuse a 200-megapixel phone's.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, _MAX_PIXELS // 2)


def read_photo(source: str) -> tuple[UInt8[np.ndarray, "height width 3"], float | None]:
    """The pixels, and the focal length in pixels if EXIF gives one."""
    with reading(source), Path(source).open("rb") as file:
        try:
            # Pillow warns of large images and of flawed metadata, neither of which matters here.
            with warnings.catch_warnings(action="ignore"):
                return _decode(file)
        except Mp3dError as error:
            raise file_error(source, str(error)) from error
        except Image.DecompressionBombError as error:
            problem = f"has over {_MAX_PIXELS // 10**6} megapixels. Scale it down."
            raise file_error(source, problem) from error
        except Image.UnidentifiedImageError as error:
            problem = "is damaged, or not a known kind of photo or video. Use JPEG, PNG or MP4."
            raise file_error(source, problem) from error
        except Exception as error:  # The decoders share no exception type.
            problem = f"is damaged or cut short ({str(error).strip()}). Copy or export it again."
            raise file_error(source, problem) from error


def _decode(file: io.BufferedReader) -> tuple[UInt8[np.ndarray, "height width 3"], float | None]:
    image = Image.open(file, formats=_FORMATS)
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        _require_whole_tiff(image, file.seek(0, io.SEEK_END))
    # Before loading, which closes a TIFF's tags off.
    focal_px = exif_focal_px(image.getexif(), image.size)
    # The HEIF and TIFF decoders turn the pixels themselves, and then clear the tag.
    ImageOps.exif_transpose(image, in_place=True)
    return pillow_to_rgb(image), focal_px


def _require_whole_tiff(image: TiffImagePlugin.TiffImageFile, file_bytes: int) -> None:
    """libtiff would find this out too, but prints its finding to stderr."""
    tags, names = image.tag_v2, ExifTags.Base
    starts = tags.get(names.StripOffsets) or tags.get(names.TileOffsets, ())
    lengths = tags.get(names.StripByteCounts) or tags.get(names.TileByteCounts, ())
    if any(start + length > file_bytes for start, length in zip(starts, lengths, strict=False)):
        raise EOFError("image file is truncated")
