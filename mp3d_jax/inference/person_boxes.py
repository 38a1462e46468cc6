"""Running the detector on images of any size, with one program for wide and one for tall ones."""

import collections
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from mp3d_jax.inference import crowds, tiles
from mp3d_jax.inference.batching import compiled, padded
from mp3d_jax.inference.detections import Boxes, TooFewBoxes
from mp3d_jax.models.detection.detr import Detr
from mp3d_jax.weights.parts import DetectorConfig

Size = tuple[int, int]


class BoxFinder:
    def __init__(self, detector: Detr, config: DetectorConfig, batch_size: int) -> None:
        self.batch_size = batch_size
        self._config = config
        self._detect = compiled(detector, "__call__")

    def __call__(self, images: Sequence[Image.Image], min_score: float) -> list[Boxes]:
        """The boxes of up to `batch_size` images, each in its own pixels and inside it."""
        least = max(min_score, self._config.min_box_score)
        pairs = zip(images, self._candidates(images), strict=True)
        return [self._people(image, candidates, least) for image, candidates in pairs]

    def _people(self, image: Image.Image, candidates: Boxes, least: float) -> Boxes:
        config = self._config
        found, cut_short = self._crowd(image, candidates) or (candidates, False)
        crowded, found = found is not candidates, found.where(found.scores >= least)
        scale = self._scale(image)
        regions = [] if crowded else tiles.worth_a_look(candidates, image.size, scale, config)
        views = [image.crop(region) for region in regions]
        for region, view, boxes in zip(regions, views, self._candidates(views), strict=True):
            if crowds.is_full(boxes):
                boxes, too_full = self._crowd(view, boxes) or (boxes, True)
                cut_short |= too_full
            found = tiles.merged(found, boxes.where(boxes.scores >= least), region, image.size)
        found = found.where(found.longer_side_px >= config.min_box_px)
        return TooFewBoxes(*found) if cut_short else found

    def _crowd(self, view: Image.Image, candidates: Boxes) -> tuple[Boxes, bool] | None:
        """If `view` shows a crowd: better candidates, and whether some may still be missing."""
        if self._config.closer_look == "never":
            return (candidates, True) if crowds.is_full(candidates) else None
        person_px = crowds.person_size_px(view, candidates, self._candidates)
        if person_px is None:
            return None
        return crowds.in_parts(view, candidates, person_px, self._candidates)

    def _candidates(self, images: Sequence[Image.Image]) -> list[Boxes]:
        by_canvas = collections.defaultdict(list)
        for i, image in enumerate(images):
            by_canvas[_canvas_size(image.size, self._config)].append(i)
        boxes: dict[int, Boxes] = {}
        for alike in by_canvas.values():
            for start in range(0, len(alike), self.batch_size):
                members = alike[start : start + self.batch_size]
                boxes.update(zip(members, self._batch([images[i] for i in members]), strict=True))
        return [boxes[i] for i in range(len(images))]

    def _batch(self, images: Sequence[Image.Image]) -> Iterator[Boxes]:
        canvases = [self._on_canvas(image) for image in images]
        sizes = np.array([fitted_size(image.size, self._config) for image in images], np.int32)
        inputs = (padded(rows, self.batch_size) for rows in (canvases, sizes[:, ::-1]))
        found = jax.device_get(self._detect(*inputs))
        for slot, image in enumerate(images):
            size = np.tile(image.size, 2)
            corners = (found.boxes_xyxy_px[slot] + 0.5) * size / np.tile(sizes[slot], 2)
            yield Boxes(np.clip(corners - 0.5, 0, size - 1), found.scores[slot])

    def _scale(self, image: Image.Image) -> float:
        return max(fitted_size(image.size, self._config)) / max(image.size)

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
