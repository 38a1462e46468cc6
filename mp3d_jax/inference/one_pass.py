"""Scheduling the stages that read each image once: HG-RCNN's and MubyNet's."""

import warnings
from collections.abc import Sequence

import jax
import numpy as np

from mp3d_jax.functional.bottom_up import FEWEST_SLOTS, BottomUp
from mp3d_jax.functional.hg_rcnn import TwoStage
from mp3d_jax.functional.lens import LensStage
from mp3d_jax.geometry.people import People
from mp3d_jax.inference.batching import bucket, compiled
from mp3d_jax.inference.finder import Finder, Image, by_index, program

_PROPOSALS_PER_PERSON = 5


class TwoStageFinder(Finder):
    """Compiles the detector for at most five canvases, and the keypoint head once."""

    def __init__(self, stage: TwoStage, batch_size: int, lens: LensStage | None = None) -> None:
        super().__init__(stage, batch_size, lens)
        self._proposals = stage.network.config.detector.proposals
        # A CPU pays for each padded box in full; an accelerator pays more for each call.
        self._chunk_size = min(2 if jax.default_backend() == "cpu" else 8, self._proposals)
        self._detect, self._read = program(stage, "detect"), compiled(stage, "read")
        self._pool = jax.jit(stage.network.pool)

    def find(self, images: Sequence[Image], min_score: float) -> list[People]:
        return self.with_cameras(images, self.kept(self._candidates(images, min_score), min_score))

    def _candidates(self, images: Sequence[Image], min_score: float) -> list[People]:
        chunks, results = [], []
        for chunk, canvases, views in self._canvases([(x, x.region) for x in images]):
            pyramid, found = self._detect(canvases, views)
            found = jax.device_get(found)
            found = found._replace(valid=found.valid & (found.scores >= min_score))
            self._warn_of_a_crowd(int(np.sum(found.valid & (found.scores > 0.5), axis=1).max()))
            # Boxes come best first, so a crowd only adds chunks.
            parts, size = [], self._chunk_size
            for start in range(0, max(found.valid.sum(axis=1).max(), 1), size):
                slots = np.arange(start, start + size)
                boxes = found.take(np.s_[:, slots % self._proposals])
                boxes = boxes._replace(valid=boxes.valid & (slots < self._proposals))
                parts.append(self._read(self._pool(pyramid, boxes.boxes_xyxy_px), boxes, views))
            chunks.append(chunk)
            results.append(jax.tree.map(lambda *x: np.concatenate(x, 1), *jax.device_get(parts)))
        return [people.take(people.valid) for people in by_index(chunks, results)]

    def _warn_of_a_crowd(self, people: int) -> None:
        if people * _PROPOSALS_PER_PERSON > self._proposals:
            warnings.warn(
                f"An image has {people} people for only {self._proposals} proposals, so some may "
                'be missed. Raise "proposals" in the model\'s model.json.',
                stacklevel=1,
            )


class BottomUpFinder(Finder):
    """Compiles the network for a wide and a tall canvas, and grouping for each size of crowd."""

    def __init__(self, stage: BottomUp, batch_size: int, lens: LensStage | None = None) -> None:
        super().__init__(stage, batch_size, lens)
        self._most = stage.network.grouper.config.most_peaks
        self.encode = program(stage, "encode")
        self._group = compiled(stage, "group", static_argnames="slots")

    def find(self, images: Sequence[Image], min_score: float) -> list[People]:
        chunks, results = [], []
        for chunk, canvases, views in self._canvases([(x, x.region) for x in images]):
            encoded, peaks = self.encode(canvases, views)
            # In the fewest slots that hold every peak and every person.
            needed, slots = max(int(np.asarray(peaks.valid).sum(axis=-1).max()), 1), 0
            while slots < min(needed, self._most):
                slots = min(bucket(needed, FEWEST_SLOTS), self._most)
                people, counts = self._group(encoded, peaks, views, slots=slots)
                needed = int(np.max(np.asarray(counts)))
            if needed > self._most:
                warnings.warn(
                    f"An image has more than {self._most} people or joints of one kind, so the "
                    'faintest are left out. Raise "most_peaks" in the model\'s model.json.',
                    stacklevel=1,
                )
            chunks.append(chunk)
            results.append(people)
        found = [people.take(people.valid) for people in by_index(chunks, results)]
        return self.with_cameras(images, self.kept(found, min_score))
