"""Pass 1 of MubyNet: one look at the whole image gives everyone's 2D joints and 3D pose."""

import functools
import itertools
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.batching import bucket, compiled, padded
from mp3d_jax.inference.detections import without_duplicates
from mp3d_jax.models.mubynet.network import Encoded, Grouped, Grouper, MubyNet
from mp3d_jax.models.mubynet.peaks import Peaks

_FEWEST_SLOTS = 12
_BOX_ROOM = 0.08
"""Around the joints, for the head, hands and feet."""


class Fitted(NamedTuple):
    canvas: UInt8[np.ndarray, "height width 3"]
    size_px: tuple[int, int]
    original_px: tuple[int, int]


class BottomUp:
    """Compiles the network for a wide and a tall canvas, and grouping for each size of crowd."""

    def __init__(self, network: MubyNet, batch_size: int) -> None:
        config = network.encoder.config
        self.skeleton, self._mapped = (
            Skeleton(config.tree.pose_joints),
            Skeleton(config.tree.joints),
        )
        self._canvas_px, self._batch_size = config.canvas_px, batch_size
        self._most = network.grouper.config.most_peaks
        self.encode = compiled(network, "encode")
        self._find_people = functools.partial(jax.jit(Grouper.__call__), network.grouper)

    def __call__(
        self, images: Iterable[UInt8[np.ndarray, "_height _width 3"]], min_score: float
    ) -> Iterator[People]:
        """The people of each image, in order."""
        for _, alike in itertools.groupby(map(self.fitted, images), lambda x: x.canvas.shape):
            while batch := list(itertools.islice(alike, self._batch_size)):
                yield from self._find(batch, min_score)

    def fitted(self, pixels: UInt8[np.ndarray, "_height _width 3"]) -> Fitted:
        image = Image.fromarray(pixels)
        canvas_px = self._canvas_px if image.width >= image.height else self._canvas_px[::-1]
        scale = min(np.divide(canvas_px, image.size))
        size = max(round(scale * image.width), 1), max(round(scale * image.height), 1)
        canvas = Image.new("RGB", canvas_px)
        canvas.paste(image.resize(size, Image.Resampling.BILINEAR, reducing_gap=3))
        return Fitted(np.asarray(canvas), size, image.size)

    def _find(self, batch: Sequence[Fitted], min_score: float) -> Iterator[People]:
        canvases = padded([image.canvas for image in batch], self._batch_size)
        size_hw = padded(np.array([image.size_px[::-1] for image in batch], "i4"), self._batch_size)
        found = self._people(*self.encode(canvases, size_hw))
        for i, image in enumerate(batch):
            yield self._in_original(Grouped(*(column[i] for column in found)), image, min_score)

    def _people(self, encoded: Encoded, peaks: Peaks) -> Grouped:
        """In the fewest slots that hold every peak and every person."""
        peaks = jax.device_get(peaks)
        needed, slots = max(int(peaks.valid.sum(axis=-1).max()), 1), 0
        while slots < min(needed, self._most):
            slots = min(bucket(needed, _FEWEST_SLOTS), self._most)
            first = Peaks(*(column[:, :, :slots] for column in peaks))
            found = jax.device_get(self._find_people(encoded, first))
            needed = max(needed, int(found.total.max()))
        if needed > self._most:
            warnings.warn(
                f"An image has more than {self._most} people or joints of one kind, so the "
                'faintest are left out. Raise "most_peaks" in the model\'s model.json.',
                stacklevel=1,
            )
        return found

    def _in_original(self, found: Grouped, image: Fitted, min_score: float) -> People:
        kept = (found.scores > 0) & (found.scores >= min_score)
        heat, last = np.asarray(found.heat)[kept], np.array(image.original_px) - 1
        scale = np.divide(image.original_px, image.size_px)
        seen = heat[..., None] > 0
        xy_px = seen * np.clip((np.asarray(found.xy_px)[kept] + 0.5) * scale - 0.5, 0, last)
        low, high = xy_px.min(axis=1, where=seen, initial=np.inf), xy_px.max(axis=1)
        room = _BOX_ROOM * np.max(high - low, axis=-1, keepdims=True)
        people = People.unpadded(
            np.hstack([np.maximum(low - room, 0), np.minimum(high + room, last)]),
            np.asarray(found.scores)[kept],
            self.skeleton.take_from(self._mapped, xy_px, axis=1),
            self.skeleton.take_from(self._mapped, heat, axis=1),
            joints_view=np.asarray(found.poses_m)[kept],
        )
        return without_duplicates(people, self.skeleton)
