"""Arrays and images as base64, which `assets/records.js` reads back."""

import base64
import io
import math
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image

_PHOTO_SIDE_PX = 1600
_CLIP_SIDE_PX = 960
_MIN_SIDE_PX = 400
_PAGE_PIXELS = 400e6
"""Past this many in all, images shrink, so that a browser can still open a long clip."""


def packed(values: Any, dtype: str = "<f4") -> str:
    """NaN survives this, unlike JSON."""
    return base64.b64encode(np.asarray(values, dtype).tobytes()).decode()


def quantised(values: Any) -> dict[str, Any]:
    """In 16 bits: each value is `step` times its integer."""
    values = np.asarray(values, float)
    step = float(np.abs(values).max(initial=1e-9)) / 32767
    return {"step": step, "integers": packed(np.rint(values / step), "<i2")}


def image_side_px(frames_in_shot: int, frames_in_page: int) -> int:
    """The limit on an image's longer side."""
    share_px = math.sqrt(_PAGE_PIXELS / frames_in_page * 16 / 9)
    wanted_px = _PHOTO_SIDE_PX if frames_in_shot == 1 else _CLIP_SIDE_PX
    return round(max(min(wanted_px, share_px), _MIN_SIDE_PX))


def packed_image(pixels: UInt8[np.ndarray, "height width 3"], side_px: int) -> str:
    """WebP, from the pixels alone, so that none of a file's metadata comes along.

    A clip is stored as such images too. A video would be smaller, but browsers differ in which
    frame a seek gives, and a skeleton on the wrong frame looks like a wrong result.
    """
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((side_px, side_px))
    image.save(file, "WEBP", quality=80 if side_px > _CLIP_SIDE_PX else 65, method=2)
    return base64.b64encode(file.getvalue()).decode()
