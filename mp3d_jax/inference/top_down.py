"""Pass 1 of the default model: boxes from a detector, then joints from each person's crop."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from mp3d_jax.geometry import crops
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.batching import compiled, one_ahead, padded
from mp3d_jax.inference.detections import Boxes, TooFewBoxes, without_duplicates
from mp3d_jax.inference.person_boxes import BoxFinder
from mp3d_jax.models.keypoints.crop_network import CropJoints, CropNetwork

_SEEN_PRESENCE = 0.15
_FEWEST_JOINTS = 3
_HALF_SCORE_PX = 30
_LONGEST_WAIT = 64
"""In images, for a chunk to fill."""


@dataclasses.dataclass
class _Waiting:
    """An image whose crops are in the queue. Its pixels are no longer held."""

    size_px: tuple[int, int]
    boxes: Boxes
    Ts_image_crop: list[crops.Affine] = dataclasses.field(default_factory=list)
    results: dict[int, CropJoints] = dataclasses.field(default_factory=dict)


class _Crop(NamedTuple):
    pixels: np.ndarray
    box_size_px: np.ndarray
    image: _Waiting
    person: int


class TopDown:
    def __init__(self, find_boxes: BoxFinder, network: CropNetwork) -> None:
        self.skeleton = Skeleton(network.config.joints)
        self._find_boxes, self._crop_config = find_boxes, network.config
        self._find_joints = compiled(
            network, "find_joints_twice" if network.config.mirrored else "find_joints"
        )
        self._chunk_size = 4 * find_boxes.batch_size

    def __call__(
        self, images: Iterable[UInt8[np.ndarray, "_height _width 3"]], min_score: float
    ) -> Iterator[People]:
        """The people of each image, in order."""
        for entry in self._read_crops(self._with_boxes(images, min_score)):
            people = self._people(entry)
            enough = np.count_nonzero(people.confidence, axis=-1) >= _FEWEST_JOINTS
            kept = np.flatnonzero(enough & (people.score >= min_score))
            people = without_duplicates(people.take(kept), self.skeleton)
            yield dataclasses.replace(
                people, overflow=np.array(isinstance(entry.boxes, TooFewBoxes))
            )

    def in_boxes(
        self, images: Iterable[tuple[UInt8[np.ndarray, "_height _width 3"], Boxes]]
    ) -> Iterator[People]:
        """One person for each of the user's own boxes, in their order."""
        boxed = ((Image.fromarray(pixels), boxes) for pixels, boxes in images)
        return map(self._people, self._read_crops(boxed))

    def _read_crops(self, boxed: Iterator[tuple[Image.Image, Boxes]]) -> Iterator[_Waiting]:
        """Crops of one size queue across images, into fixed chunks."""
        waiting: collections.deque[_Waiting] = collections.deque()
        queues: dict[tuple[int, ...], list[_Crop]] = collections.defaultdict(list)
        # Decoding and detection run beside the crops, as neither keeps the device busy alone.
        for image, boxes in one_ahead(boxed):
            waiting.append(entry := _Waiting(image.size, boxes))
            for box in boxes.xyxy_px:
                crop = self._cut(image, box, entry)
                (queue := queues[crop.pixels.shape]).append(crop)
                if len(queue) == self._chunk_size:
                    self._flush(queue)
            if len(waiting) > _LONGEST_WAIT:
                self._flush(*queues.values())
            while waiting and len(waiting[0].results) == len(waiting[0].boxes.scores):
                yield waiting.popleft()
        self._flush(*queues.values())
        yield from waiting

    def _with_boxes(
        self, images: Iterable[np.ndarray], min_score: float
    ) -> Iterator[tuple[Image.Image, Boxes]]:
        remaining = map(Image.fromarray, images)
        while batch := list(itertools.islice(remaining, self._find_boxes.batch_size)):
            # A person's score never exceeds their box's, so the same limit holds for boxes.
            yield from zip(batch, self._find_boxes(batch, min_score), strict=True)

    def _cut(self, image: Image.Image, box_xyxy_px: np.ndarray, entry: _Waiting) -> _Crop:
        size_px = self._crop_config.crop_size_for(box_xyxy_px)
        T_image_crop, box_size = crops.crop_around(box_xyxy_px, size_px, self._crop_config.margin)
        pixels, person = crops.cut(image, T_image_crop, size_px), len(entry.Ts_image_crop)
        entry.Ts_image_crop.append(T_image_crop)
        return _Crop(pixels, box_size.astype("f4"), entry, person)

    def _flush(self, *queues: list[_Crop]) -> None:
        for queue in filter(None, queues):
            pixels, box_sizes, *_ = zip(*queue, strict=True)
            inputs = padded(pixels, self._chunk_size), padded(box_sizes, self._chunk_size)
            columns = jax.device_get(self._find_joints(*inputs))
            for i, crop in enumerate(queue):
                crop.image.results[crop.person] = CropJoints(*(column[i] for column in columns))
            queue.clear()

    def _people(self, entry: _Waiting) -> People:
        results = [entry.results[person] for person in range(len(entry.results))]
        shape = len(results), len(self.skeleton)
        pairs = zip(entry.Ts_image_crop, results, strict=True)
        moved = [crops.transform(T, np.asarray(r.xy_crop_px)) for T, r in pairs]
        xy_px = np.reshape(moved, (*shape, 2))
        presence = np.reshape([r.presence for r in results], shape)
        sharpness = np.reshape([r.sharpness for r in results], shape)
        similarity = np.reshape([r.similarity for r in results], shape)
        inside = np.all((xy_px >= -0.5) & (xy_px <= np.array(entry.size_px) - 0.5), axis=-1)
        seen = inside & (presence >= _SEEN_PRESENCE)
        # The half joint keeps someone with hardly any joints from scoring well on those few.
        quality = np.sum(presence * similarity, axis=-1) / (presence.sum(axis=-1) + 0.5)
        # The heatmaps of an enlarged crop look sharper than its few pixels warrant.
        squared_px = entry.boxes.longer_side_px**2
        scores = entry.boxes.scores * quality * squared_px / (squared_px + _HALF_SCORE_PX**2)
        return People.unpadded(entry.boxes.xyxy_px, scores, xy_px, seen * presence * sharpness)
