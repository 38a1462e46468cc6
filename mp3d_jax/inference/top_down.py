"""Scheduling the top-down stage: tiles where they help, and crops in chunks across images."""

import functools
from collections.abc import Iterable, Iterator, Sequence

import jax
import numpy as np

from mp3d_jax.functional import top_down
from mp3d_jax.geometry.boxes import Detections
from mp3d_jax.geometry.images import Region, Size, stretched
from mp3d_jax.geometry.people import People
from mp3d_jax.inference.batching import chunks_alike, on_devices
from mp3d_jax.inference.detections import Boxes
from mp3d_jax.inference.finder import Finder, Image, Pixels, by_index, upload
from mp3d_jax.inference.tiles import Search

_CROPS_PER_IMAGE = 2
"""Of a batch, in one chunk."""


class TopDown(Finder):
    _stage: top_down.TopDown

    def __init__(self, stage: top_down.TopDown, batch_size: int) -> None:
        super().__init__(stage, batch_size)
        self._detect, self._read = self._program("detect"), self._program("read")
        self._chunk_size = _CROPS_PER_IMAGE * batch_size if batch_size > 1 else 1

    def in_boxes(self, images: Iterable[tuple[Pixels, Boxes]]) -> Iterator[People]:
        """One person for each of the user's own boxes, in their order."""

        def work(task: list[tuple[Pixels, Boxes]]) -> list[People]:
            boxes = [Detections(*own, np.ones(len(own.scores), bool)) for _, own in task]
            return self.read([upload(pixels) for pixels, _ in task], boxes)

        for found in on_devices(work, self._tasks(images, lambda item: item[0].nbytes)):
            yield from found

    def boxes(self, images: Sequence[Image], min_score: float) -> list[tuple[Detections, bool]]:
        """Those worth a crop in each image, and whether its crowd may be larger."""
        results = []
        for image, whole in zip(images, self._look([(x, x.region) for x in images]), strict=True):
            search = Search(
                lambda regions, image=image: self._look([(image, x) for x in regions]),  # type: ignore[misc]
                functools.partial(_thumbnail, image),
                self._stage.config,
            )
            found, overflow = search(image.region, whole)
            results.append((found.take(self._stage.worth_a_crop(found, min_score)), overflow))
        return results

    def read(self, images: Sequence[Image], boxes: Sequence[Detections]) -> list[People]:
        """One person for each box."""
        counts = [len(own.scores) for own in boxes]
        owner = np.repeat(np.arange(len(images)), counts)
        corners, scores, valid = map(np.concatenate, zip(*boxes, strict=True))
        joined = Detections(corners.astype("f4"), scores.astype("f4"), valid)
        crops = self._stage.crops(joined, np.array([x.region[2:] for x in images], "i4")[owner])
        chunks, results = list(chunks_alike(crops.small.tolist(), bool, self._chunk_size)), []
        for chunk in chunks:
            size_px = self._stage.crop_size(bool(crops.small[chunk[0]]))
            pixels = {
                i: images[owner[i]].resample(crops.T_image_crop[i], size_px) for i in set(chunk)
            }
            rows = jax.tree.map(lambda x, chunk=chunk: x[chunk], crops)
            results.append(self._read([pixels[i] for i in chunk], rows))
        joints = np.zeros((0, len(self.skeleton), 2), "f4")
        nobody = People.unpadded(
            joined.boxes_xyxy_px[:0], joined.scores[:0], joints, joints[..., 0]
        )
        everyone = People.concatenate([nobody, *jax.device_get(results)])
        _, rows = np.unique(np.array(chunks, int), return_index=True)
        return [everyone.take(own) for own in np.split(rows, np.cumsum(counts)[:-1])]

    def _candidates(self, images: Sequence[Image], min_score: float) -> list[People]:
        boxes, overflows = zip(*self.boxes(images, min_score), strict=True)
        pairs = zip(self.read(images, boxes), overflows, strict=True)
        return [people.replace(overflow=np.array(overflow)) for people, overflow in pairs]

    def _look(self, regions: Sequence[tuple[Image, Region]]) -> list[Detections]:
        batches = [(chunk, self._detect(*inputs)) for chunk, *inputs in self._canvases(regions)]
        return by_index(*zip(*batches, strict=True))


def _thumbnail(image: Image, region: Region, size_px: Size) -> np.ndarray:
    return np.asarray(image.resample(stretched(region, size_px), size_px))
