"""Scheduling a 2D stage: images of any size and any number of people, in few compiled programs."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8

from mp3d_jax.functional.duplicates import without_duplicates
from mp3d_jax.functional.keypoints import KeypointStage
from mp3d_jax.functional.lens import LensStage
from mp3d_jax.geometry.images import Letterbox, Mipmap, Region, Size, mipmap, resample
from mp3d_jax.geometry.people import People
from mp3d_jax.inference.batching import bucket, chunks_alike, compiled, on_devices, padded

Pixels = UInt8[np.ndarray, "_height _width 3"]
Item = TypeVar("Item")

_SIDES_PX = 640, 720, 1080, 1280, 1920, 2160, 3072, 3840, 4096
"""Images are padded to these, so that few programs resample them. Most videos need no padding."""
_BATCHES_PER_TASK = 4
_TASK_BYTES = 2**28

_mipmap = jax.jit(mipmap)
_resample = jax.jit(resample, static_argnums=2)
_without_duplicates = jax.jit(jax.vmap(without_duplicates, (0, None, None)), static_argnums=2)


class Image(NamedTuple):
    pixels: Pixels
    mipmap: Mipmap
    """On the device."""
    region: Region
    """All of it."""

    def resample(self, T_image_view: np.ndarray, size_px: Size) -> Array:
        return _resample(self.mipmap, T_image_view, size_px)


class Finder:
    """Each task is a few images on one device, which waits for the host only between stages."""

    def __init__(
        self, stage: KeypointStage, batch_size: int, lens: LensStage | None = None
    ) -> None:
        self.skeleton, self.batch_size, self.stage = stage.skeleton, batch_size, stage
        self._lens, self._read_lens = lens, lens and program(lens, "read")

    def __call__(self, images: Iterable[Pixels], min_score: float) -> Iterator[People]:
        """The people of each image, in order."""

        def work(task: list[Pixels]) -> list[People]:
            return self.find(list(map(upload, task)), min_score)

        for found in on_devices(work, self._tasks(images, lambda pixels: pixels.nbytes)):
            yield from found

    def find(self, images: Sequence[Image], min_score: float) -> list[People]:
        """The people of each image of one task."""
        raise NotImplementedError

    def with_cameras(self, images: Sequence[Image], found: Sequence[People]) -> list[People]:
        """With what each picture says of its camera, if the model reads that."""
        if not (self._lens and self._read_lens):
            return list(found)
        canvases = self._canvases([(x, x.region) for x in images], self._lens)
        batches = [(chunk, self._read_lens(*inputs)) for chunk, *inputs in canvases]
        cameras = by_index(*zip(*batches, strict=True))
        return [
            people.replace(camera=camera) for people, camera in zip(found, cameras, strict=True)
        ]

    def kept(self, candidates: Sequence[People], min_score: float) -> list[People]:
        """Each image's people, best first and each only once."""
        kept, slots = list(candidates), [bucket(len(people), 8) for people in candidates]
        busy = [i for i, people in enumerate(candidates) if len(people)]
        chunks = [
            [busy[i] for i in chunk]
            for chunk in chunks_alike(busy, slots.__getitem__, self.batch_size)
        ]
        results = []
        for chunk in chunks:
            fill = functools.partial(padded, length=slots[chunk[0]])
            rows = [candidates[i].replace(overflow=None, camera=None).map(fill) for i in chunk]
            results.append(_without_duplicates(stacked(rows), np.float32(min_score), self.skeleton))
        for chunk, result in zip(chunks, jax.device_get(results), strict=True):
            for row, i in enumerate(chunk):
                people = result.take((row, result.valid[row]))
                kept[i] = people.replace(overflow=kept[i].overflow, camera=kept[i].camera)
        return kept

    def _tasks(self, items: Iterable[Item], nbytes: Callable[[Item], int]) -> Iterator[list[Item]]:
        """Several batches each, so that wide and tall images, and their crops, fill theirs up."""
        most = _BATCHES_PER_TASK * self.batch_size if self.batch_size > 1 else 1
        task, held = [], 0
        for item in items:
            task.append(item)
            if len(task) == most or (held := held + nbytes(item)) >= _TASK_BYTES:
                yield task
                task, held = [], 0
        if task:
            yield task

    def _canvases(
        self, regions: Sequence[tuple[Image, Region]], stage: LensStage | None = None
    ) -> Iterator[tuple[list[int], list[Array], Letterbox]]:
        """Batches of regions on one canvas: their indices, their pixels, and where they lie."""
        views = [(stage or self.stage).letterbox(region) for _, region in regions]
        for chunk in chunks_alike(views, lambda view: view[1], self.batch_size):
            pixels = {
                i: regions[i][0].resample(views[i][0].T_image_canvas, views[i][1])
                for i in set(chunk)
            }
            yield chunk, [pixels[i] for i in chunk], stacked([views[i][0] for i in chunk])


def program(stage: KeypointStage | LensStage, method: str) -> Callable[..., Any]:
    """A compiled method of a stage, which takes its batch of pixels as a list."""
    return compiled(stage, _of_a_list(method))


@functools.cache
def _of_a_list(method: str) -> Callable[..., Any]:
    def run(stage: KeypointStage | LensStage, pixels: list[Array], *inputs: Any) -> Any:
        return getattr(stage, method)(jnp.stack(pixels), *inputs)

    run.__name__ = method
    return run


def upload(pixels: Pixels) -> Image:
    height, width, _ = pixels.shape
    shape = [
        next((x for x in _SIDES_PX if x >= side), side + -side % 2048) for side in (height, width)
    ]
    if shape == [height, width]:
        whole = pixels
    else:
        whole = np.empty((*shape, 3), np.uint8)
        whole[:height, :width] = pixels
    return Image(pixels, _mipmap(whole, np.array([width, height], "i4")), (0, 0, width, height))


def stacked(rows: Sequence[Item]) -> Item:
    return jax.tree.map(lambda *parts: np.stack(parts), *rows)


def by_index(chunks: Sequence[Sequence[int]], results: Sequence[Item]) -> list[Item]:
    """The rows of chunks' results on the host, in the order of the indices that they ran for."""
    rows = {}
    for chunk, result in zip(chunks, jax.device_get(results), strict=True):
        leaves, structure = jax.tree.flatten(result)
        for i in set(chunk):
            row = chunk.index(i)
            rows[i] = jax.tree.unflatten(structure, [leaf[row] for leaf in leaves])
    return [rows[i] for i in range(len(rows))]
