"""Any array or Pillow image as upright 8-bit RGB."""

from typing import Any

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import Image, ImageOps

from mp3d_jax.errors import Mp3dError

# Resampling a float image overshoots its range a little.
_OVERSHOOT = 0.25


def as_rgb(image: Any) -> UInt8[np.ndarray, "height width 3"]:
    """Convert a Pillow image, or a grey, RGB or RGBA array with its channels last.

    Arrays are uint8, uint16, or floats in [0, 1]. What is transparent becomes white.
    """
    if isinstance(image, Image.Image):
        return pillow_to_rgb(ImageOps.exif_transpose(image))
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
    """Convert the colours of an image that is upright already."""
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips these at 255.
        array = np.asarray(image)
        if image.mode == "I" and array.min() >= 0 and array.max() < 2**16:
            array = array.astype(np.uint16)
        image = Image.fromarray(_eight_bit(array))
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(rgba, mask=rgba)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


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
