"""Smooth, translucent lines and text. Pillow has no antialiasing, so we draw large and shrink."""

import functools
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, int, int]
BACKGROUND: Colour = (22, 25, 32)
PANEL: Colour = (31, 35, 45)
INK: Colour = (232, 236, 243)
MUTED: Colour = (145, 154, 172)

SUPERSAMPLE = 2
# Pillow walks every row of a shape, even far outside the image.
_REACH_PX = 20_000


class Canvas:
    """Coordinates are pixels of the finished image, with (0, 0) at its top left corner."""

    def __init__(self, background: Image.Image) -> None:
        self.size = np.array(background.size, dtype=float)
        large = (background.width * SUPERSAMPLE, background.height * SUPERSAMPLE)
        self._image = background.resize(large, Image.Resampling.NEAREST)
        self._draw = ImageDraw.Draw(self._image, "RGBA")
        self._tags: list[tuple[np.ndarray, np.ndarray]] = []

    def finish(self) -> Image.Image:
        return self._image.reduce(SUPERSAMPLE)

    def line(self, points: Any, colour: Colour, width: float, opacity: float = 1.0) -> None:
        if xy := _scaled(points):
            self._draw.line(xy, _ink(colour, opacity), max(round(width * SUPERSAMPLE), 1))

    def polygon(self, points: Any, colour: Colour, opacity: float = 1.0) -> None:
        if xy := _scaled(points):
            self._draw.polygon(xy, _ink(colour, opacity))

    def dot(self, centre: Any, radius: float, colour: Colour, opacity: float = 1.0) -> None:
        if xy := _scaled(np.add(centre, [[-radius], [radius]])):
            self._draw.ellipse(xy, _ink(colour, opacity))

    def box(self, xyxy: Any, colour: Colour, width: float) -> None:
        self.line(np.asarray(xyxy)[[0, 1, 2, 1, 2, 3, 0, 3, 0, 1]], colour, width)

    def paste(self, rgba: Image.Image, corner: Any) -> None:
        """Both are in the fine pixels, of which `SUPERSAMPLE` make the side of a finished one."""
        self._image.paste(rgba, (int(corner[0]), int(corner[1])), rgba)

    def text(self, at: Any, text: str, size: int, colour: Colour, anchor: str = "lm") -> None:
        if xy := _scaled(at):
            self._draw.text((xy[0], xy[1]), text, colour, _font(size), anchor)

    def text_width(self, text: str, size: int) -> float:
        return _font(size).getlength(text) / SUPERSAMPLE

    def tag(self, above: Any, text: str, size: int, colour: Colour) -> None:
        """A label over a point, kept in view. Left out if it would cover an earlier one."""
        half = np.array([self.text_width(text, size) / 2 + 0.45 * size, 0.72 * size])
        for rows in (1, 3.1, 5.2):
            centre = np.clip(above - rows * half * [0, 1], half + 2, self.size - half - 2)
            if not any((abs(centre - c) < half + h).all() for c, h in self._tags):
                break
        else:
            return
        self._tags.append((centre, half))
        if xy := _scaled([centre - half, centre + half]):
            self._draw.rounded_rectangle(xy, 0.4 * size * SUPERSAMPLE, colour)
            self.text(centre, text, size, BACKGROUND, "mm")


def _scaled(points: Any) -> list[float]:
    """Pillow's flat coordinates; none for a shape that is not finite or is far out of sight."""
    xy = np.ravel(points).astype(float)
    return (xy * SUPERSAMPLE).tolist() if np.abs(xy).max() < _REACH_PX else []


def _ink(colour: Colour, opacity: float) -> tuple[int, ...]:
    return (*colour, round(255 * opacity))


@functools.cache
def _font(size: int) -> Any:
    return ImageFont.load_default(size * SUPERSAMPLE)
