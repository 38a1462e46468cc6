"""Pass 1 of HG-RCNN: one network finds the boxes, and reads joints from the same features."""

import collections
import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.batching import compiled, padded
from mp3d_jax.inference.detections import without_duplicates
from mp3d_jax.models.detection.faster_rcnn import FasterRcnnConfig
from mp3d_jax.models.detection.pyramid import CANVAS_MULTIPLE, Pyramid
from mp3d_jax.models.hg_rcnn import HgRcnn

Size = tuple[int, int]

_SEEN_SHARPNESS = 0.1
"""The network has no output for a joint's presence, but a joint that it cannot see is diffuse."""
_FEWEST_JOINTS = 3
_PROPOSALS_PER_PERSON = 5
_BATCHES_AHEAD = 4


class WholeImage:
    """Compiles the detector for at most five canvases, and the keypoint head once."""

    def __init__(self, network: HgRcnn, batch_size: int) -> None:
        self.skeleton = Skeleton(network.config.keypoints.joints)
        self._config, self._batch_size = network.config.detector, batch_size
        # A CPU pays for each padded box in full; an accelerator pays more for each call.
        self._chunk = 2 if jax.default_backend() == "cpu" else 8
        self._find_boxes = compiled(network, "find_boxes")
        self._pool = jax.jit(network.pool)
        self._find_joints = compiled(network, "find_joints")

    def __call__(
        self, images: Iterable[UInt8[np.ndarray, "_height _width 3"]], min_score: float
    ) -> Iterator[People]:
        """The people of each image, in order."""
        remaining = map(self._fitted, images)
        # Reading ahead fills the batches when wide and tall images alternate.
        ahead = _BATCHES_AHEAD * self._batch_size if self._batch_size > 1 else 1
        while window := list(itertools.islice(remaining, ahead)):
            by_orientation = collections.defaultdict(list)
            for i, (image, _) in enumerate(window):
                by_orientation[image.width >= image.height].append(i)
            people: dict[int, People] = {}
            for members in by_orientation.values():
                for start in range(0, len(members), self._batch_size):
                    batch = members[start : start + self._batch_size]
                    found = self._find([window[i][0] for i in batch], min_score)
                    people |= zip(batch, found, strict=True)
            for i, (image, original_size) in enumerate(window):
                yield self._in_original(people[i], image.size, original_size)

    def _fitted(self, pixels: np.ndarray) -> tuple[Image.Image, Size]:
        image = Image.fromarray(pixels)
        size = fitted_size(image.size, self._config)
        return image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3), image.size

    def _find(self, images: Sequence[Image.Image], min_score: float) -> list[People]:
        size_hw = padded(np.array([image.size[::-1] for image in images], "i4"), self._batch_size)
        shape = [canvas_side(int(side), self._config) for side in size_hw.max(axis=0)]
        canvases = np.zeros((self._batch_size, *shape, 3), np.uint8)
        for canvas, image in zip(canvases, images, strict=False):
            canvas[: image.height, : image.width] = image
        pyramid, found = self._find_boxes(canvases, size_hw)
        boxes, scores, valid = jax.device_get(found)
        sure = valid & (scores >= min_score)
        self._warn_of_a_crowd(int(np.sum(sure & (scores > 0.5), axis=1).max()))
        # Boxes come best first, so each image's are its first few.
        counts = sure.sum(axis=1)[: len(images)]
        xy_px, sharpness = self._joints(pyramid, boxes, int(counts.max()))
        return [
            People.unpadded(boxes[i, :n], scores[i, :n], xy_px[i, :n], sharpness[i, :n])
            for i, n in enumerate(counts)
        ]

    def _joints(
        self, pyramid: Pyramid, boxes_xyxy_px: np.ndarray, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Positions and sharpness in each image's first `count` boxes. A crowd only adds chunks."""
        boxes = np.pad(boxes_xyxy_px, ((0, 0), (0, self._chunk), (0, 0)))
        chunks = [boxes[:, start : start + self._chunk] for start in range(0, count, self._chunk)]
        results = [self._find_joints(self._pool(pyramid, chunk), chunk) for chunk in chunks]
        nobody = np.zeros((len(boxes), 0, len(self.skeleton), 2), np.float32)
        return (
            np.concatenate([nobody, *(result.xy_px for result in results)], axis=1),
            np.concatenate([nobody[..., 0], *(result.sharpness for result in results)], axis=1),
        )

    def _warn_of_a_crowd(self, people: int) -> None:
        if people * _PROPOSALS_PER_PERSON > self._config.proposals:
            warnings.warn(
                f"An image has {people} people for only {self._config.proposals} proposals, so "
                'some may be missed. Raise "proposals" in the model\'s model.json.',
                stacklevel=1,
            )

    def _in_original(self, people: People, fitted: Size, original: Size) -> People:
        scale, last = np.divide(original, fitted), np.array(original) - 1
        corners = np.clip((people.box.reshape(-1, 2) + 0.5) * scale - 0.5, 0, last)
        seen = people.confidence >= _SEEN_SHARPNESS
        xy_px = (people.joints_image + 0.5) * scale - 0.5
        confidence = seen * np.minimum(people.confidence, 1)
        people = People.unpadded(corners.reshape(-1, 4), people.score, xy_px, confidence)
        enough = seen.sum(axis=-1) >= min(_FEWEST_JOINTS, len(self.skeleton))
        return without_duplicates(people.take(np.flatnonzero(enough)), self.skeleton)


def fitted_size(size_px: Size, config: FasterRcnnConfig) -> Size:
    """The width and height at which the network sees an image."""
    scale = min(config.short_side_px / min(size_px), config.long_side_px / max(size_px))
    return max(round(scale * size_px[0]), 1), max(round(scale * size_px[1]), 1)


def canvas_side(side_px: int, config: FasterRcnnConfig) -> int:
    """The short side, that of a 4:3 photo, or the long side. The choice changes no result."""
    short, long = config.short_side_px, config.long_side_px
    fitting = min(side for side in (short, -(-4 * short // 3), long) if side >= side_px)
    return -(-min(fitting, long) // CANVAS_MULTIPLE) * CANVAS_MULTIPLE
