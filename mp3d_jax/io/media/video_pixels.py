"""A decoded video frame as a player shows it."""

from typing import Any

import numpy as np
from jaxtyping import UInt8

# Numbers from ITU-T H.273.
_BT709 = 1
_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_ASPECT_TOLERANCE = 0.02


class Screen:
    """Upright RGB with square pixels, in the size and orientation of a video's first frame."""

    def __init__(self, stream: Any, first: Any) -> None:
        from av.video.reformatter import VideoReformatter

        self._stored = first.width, first.height
        self._matrix = _display_matrix(first)
        # One for all frames, because its table for HDR takes seconds to build.
        self._reformatter = VideoReformatter()
        self.size = max(round(first.width * (stream.sample_aspect_ratio or 1)), 1), first.height
        """Before it is turned upright."""

    def fits(self, frame: Any) -> bool:
        """A call or a live stream changes its resolution, but not its shape."""
        width, height = self._stored
        return abs(frame.width * height / (frame.height * width) - 1) < _ASPECT_TOLERANCE

    def show(self, frame: Any) -> UInt8[np.ndarray, "height width 3"]:
        colours: dict[str, Any] = {}
        if frame.color_trc in _HDR_TRANSFERS:
            colours = {"dst_color_trc": _BT709, "dst_color_primaries": _BT709}
        pixels = self._reformatter.reformat(frame, *self.size, "rgb24", **colours).to_ndarray()
        pixels = pixels.view("V3")  # Whole pixels are turned four times as fast as their bytes.
        a, b, c, d = self._matrix
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
        return np.ascontiguousarray(pixels).view(np.uint8)


def _display_matrix(frame: Any) -> tuple[int, ...]:
    """(a, b, c, d), where the pixel at (x, y) is shown at (ax + cy, bx + dy).

    `frame.rotation` alone would take a mirrored clip for one that is upside down.
    """
    data = frame.side_data.get("DISPLAYMATRIX")
    if data is None:
        return 1, 0, 0, 1
    return tuple(np.frombuffer(bytes(data), np.int32)[[0, 1, 3, 4]].tolist())
