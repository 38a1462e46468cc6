"""Any array or Pillow image as upright 8-bit RGB."""

import contextlib
import io
import re
from typing import Any

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import Image, ImageCms

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.media.metadata import exif_orientation

# Resampling a float image overshoots its range a little.
_OVERSHOOT = 0.25
_BAND_PIXELS = 2**21
# Taking a phone's Display P3 for sRGB moves joints no more than saving as JPEG does.
_NEAR_SRGB = re.compile("^(?!.*[Ll]inear).*(sRGB|P3)")
_Turn = Image.Transpose
# By EXIF orientation: what turns the image upright, and whether its first row then comes last.
_TURNS = {
    2: (_Turn.FLIP_LEFT_RIGHT, False),
    3: (_Turn.ROTATE_180, True),
    4: (_Turn.FLIP_TOP_BOTTOM, True),
    5: (_Turn.TRANSPOSE, False),
    6: (_Turn.ROTATE_270, True),
    7: (_Turn.TRANSVERSE, True),
    8: (_Turn.ROTATE_90, False),
}


def as_rgb(image: Any) -> UInt8[np.ndarray, "height width 3"]:
    """Convert a Pillow image, or a grey, RGB or RGBA array with its channels last.

    Arrays are uint8, uint16, or floats in [0, 1]. What is transparent becomes white.
    """
    if isinstance(image, Image.Image):
        return pillow_to_rgb(image)
    try:
        array = np.asarray(image)
    except (ValueError, TypeError) as error:
        raise Mp3dError(f"A {type(image).__name__} is not one image. Pass one array.") from error
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise Mp3dError(
            f"An image has shape {array.shape}. Pass [height, width] or "
            "[height, width, 3 or 4] with the channels last, and several images as a list."
        )
    array = _eight_bit(array)
    if array.shape[2:] == (3,):
        return np.ascontiguousarray(array)
    return pillow_to_rgb(Image.fromarray(array))


def pillow_to_rgb(image: Image.Image) -> UInt8[np.ndarray, "height width 3"]:
    """Convert the colours, and apply the EXIF orientation."""
    image.load()  # The HEIF and TIFF decoders turn the pixels themselves, and then clear the tag.
    orientation, to_srgb = exif_orientation(image), _srgb_transform(image)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips these at 255.
        array = np.asarray(image)
        if image.mode == "I" and array.min() >= 0 and array.max() < 2**16:
            array = array.astype(np.uint16)
        image = Image.fromarray(_eight_bit(array))

    # In bands, because each step would otherwise make another copy of a huge photo.
    (width, height), crossed = image.size, orientation > 4
    turn, backwards = _TURNS.get(orientation, (None, False))
    pixels = np.empty((width, height, 3) if crossed else (height, width, 3), np.uint8)
    step = _BAND_PIXELS // max(width, 1) + 1
    for top in range(0, height, step):
        bottom = min(top + step, height)
        band = _rgb(image.crop((0, top, width, bottom)), to_srgb)
        band = band if turn is None else band.transpose(turn)
        place = slice(height - bottom, height - top) if backwards else slice(top, bottom)
        pixels[np.s_[:, place] if crossed else place] = np.asarray(band)
    return pixels


def rotated(pixels: UInt8[np.ndarray, "_ _ 3"], degrees: int) -> UInt8[np.ndarray, "_ _ 3"]:
    """Clockwise, by a multiple of 90 degrees."""
    if not degrees:
        return pixels
    whole = np.ascontiguousarray(pixels).view("V3")  # Four times as fast as turning their bytes.
    return np.ascontiguousarray(np.rot90(whole, -degrees // 90)).view(np.uint8)


def _rgb(image: Image.Image, to_srgb: ImageCms.ImageCmsTransform | None) -> Image.Image:
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(rgba, mask=rgba)
    if to_srgb:
        return to_srgb.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _srgb_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """From the image's ICC profile, unless that is damaged or as good as sRGB."""
    mode = {"RGB": "RGB", "RGBA": "RGB", "CMYK": "CMYK"}.get(image.mode)
    if mode and (icc := image.info.get("icc_profile")):
        with contextlib.suppress(ImageCms.PyCMSError, OSError, TypeError, ValueError):
            profile = ImageCms.ImageCmsProfile(io.BytesIO(icc))
            if not _NEAR_SRGB.search(profile.profile.profile_description or ""):
                return ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def _eight_bit(array: Shaped[np.ndarray, "*shape"]) -> UInt8[np.ndarray, "*shape"]:
    if array.dtype == np.uint8:
        return array
    if array.dtype.kind == "u" and array.dtype.itemsize == 2:
        # Cameras store 10 or 12 bits in 16, which would be black if scaled by the type's range.
        return (array >> max(int(array.max()).bit_length() - 8, 0)).astype(np.uint8)
    if "float" not in array.dtype.name:
        raise Mp3dError(
            f"An image of type {array.dtype} has no known range. "
            "Convert it to uint8, uint16, or floats in [0, 1]."
        )
    array = array.astype(np.float32)
    low, high = array.min(), array.max()
    if not (low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT):
        raise Mp3dError(
            f"A float image has values from {low:g} to {high:g}. "
            "Scale it to [0, 1] or convert it to uint8."
        )
    return np.rint(array.clip(0, 1) * 255).astype(np.uint8)
