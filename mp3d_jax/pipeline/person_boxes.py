"""Running the detector on images of any size, with one program for wide and one for tall ones."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from mp3d_jax.models.detection.detr import Detr
from mp3d_jax.pipeline.programs import compiled, padded
from mp3d_jax.weights.parts import DetectorConfig

Size = tuple[int, int]


class Boxes(NamedTuple):
    xyxy_px: Float[np.ndarray, "person 4"]
    scores: Float[np.ndarray, " person"]


class BoxFinder:
    def __init__(self, detector: Detr, config: DetectorConfig, batch_size: int) -> None:
        self.batch_size = batch_size
        self._config = config
        self._detect = compiled(detector, "__call__")

    def __call__(self, images: Sequence[Image.Image], min_score: float) -> list[Boxes]:
        """The boxes of up to `batch_size` images, each in its own pixels and inside it."""
        by_canvas = collections.defaultdict(list)
        for i, image in enumerate(images):
            by_canvas[_canvas_size(image.size, self._config)].append(i)
        boxes = {}
        for members in by_canvas.values():
            canvases = [self._on_canvas(images[i]) for i in members]
            sizes = np.array([fitted_size(images[i].size, self._config) for i in members], np.int32)
            inputs = (padded(rows, self.batch_size) for rows in (canvases, sizes[:, ::-1]))
            found = jax.device_get(self._detect(*inputs))
            for slot, i in enumerate(members):
                scores = found.scores[slot]
                size = np.tile(images[i].size, 2)
                corners = (found.boxes_xyxy_px[slot] + 0.5) * size / np.tile(sizes[slot], 2)
                corners = np.clip(corners - 0.5, 0, size - 1)
                kept = scores >= max(min_score, self._config.min_box_score)
                kept &= np.max(corners[:, 2:] - corners[:, :2], axis=-1) >= self._config.min_box_px
                boxes[i] = Boxes(corners[kept], scores[kept])
        return [boxes[i] for i in range(len(images))]

    def _on_canvas(self, image: Image.Image) -> UInt8[np.ndarray, "height width 3"]:
        canvas = Image.new("RGB", _canvas_size(image.size, self._config))
        size = fitted_size(image.size, self._config)
        canvas.paste(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3))
        return np.asarray(canvas)


def fitted_size(size_px: Size, config: DetectorConfig) -> Size:
    """The width and height at which the detector sees an image."""
    scale = np.min(np.divide(_canvas_size(size_px, config), size_px))
    return max(round(scale * size_px[0]), 1), max(round(scale * size_px[1]), 1)


def _canvas_size(size_px: Size, config: DetectorConfig) -> Size:
    long, short = config.canvas_px
    return (long, short) if size_px[0] >= size_px[1] else (short, long)
