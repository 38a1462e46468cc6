"""Sends photos and clips through a model's 2D stage, each in the way that suits it."""

import collections
import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.appearance import ClipFrame, Memory, clip_frames, noted
from mp3d_jax.inference.finder import Finder, upload
from mp3d_jax.inference.following import Follower, VideoFinder
from mp3d_jax.inference.inputs import OwnBoxes
from mp3d_jax.inference.origins import Origin
from mp3d_jax.inference.top_down import TopDownFinder

Images = Iterable[tuple[Origin, np.ndarray]]
Item = TypeVar("Item")
Result = TypeVar("Result")


class Footage:
    def __init__(self, finder: Any, skeleton: Skeleton) -> None:
        """A `Finder`, or any function of images and a minimum score that has a `skeleton`."""
        self.finder, self._skeleton = finder, skeleton
        self._without_lens = finder
        if isinstance(finder, Finder):
            self._without_lens = copy.copy(finder)
            self._without_lens._lens = None

    @functools.cached_property
    def _follower(self) -> Follower | None:
        return (
            Follower(VideoFinder(self.finder)) if isinstance(self.finder, TopDownFinder) else None
        )

    def __call__(
        self,
        images: Images,
        min_score: float,
        own: OwnBoxes | None,
        sequence: bool,
        fps: float,
        memories: Mapping[int, Memory],
    ) -> Iterator[tuple[Origin, People, Memory | None]]:
        """Each image's people. A clip can go on from a memory, given under its `Origin.shot`."""

        def find(finder: Any, pixels: Iterator[np.ndarray]) -> Iterator[People]:
            if own and isinstance(finder, TopDownFinder):
                return finder.in_boxes((image, own.waiting.popleft()) for image in pixels)
            return finder(pixels, min_score)

        def clip_of(image: tuple[Origin, np.ndarray]) -> int | None:
            return image[0].shot if sequence or image[0].time is not None else None

        for clip, members in itertools.groupby(images, clip_of):
            if clip is None:
                found = _beside(members, lambda photos: find(self.finder, (x for _, x in photos)))
                yield from ((origin, self._renamed(people), None) for (origin, _), people in found)
                continue
            memory = memories.get(clip, Memory())
            frames, follower = clip_frames(members, memory, fps), None if own else self._follower
            if follower:
                work = functools.partial(follower, before=memory.people, min_score=min_score)
                pairs = _beside(frames, work)
            else:
                plain = _beside(frames, lambda x: find(self._without_lens, (f.pixels for f in x)))
                pairs = ((frame, (people, None)) for frame, people in plain)
            for frame, (people, ending) in pairs:
                people = self._with_lens(frame, people)
                origin, memory = noted(frame, people, self._skeleton, memory)
                origin = dataclasses.replace(origin, followed=bool(follower))
                resumable = ending is not None or not follower
                yield (
                    origin,
                    people,
                    dataclasses.replace(memory, people=ending) if resumable else None,
                )

    def causal(
        self, images: Images, min_score: float, fps: float
    ) -> Iterator[tuple[Origin, People, float]]:
        """Each frame's people and its time, before the next frame is asked for."""

        def find(frames: Iterator[ClipFrame]) -> Iterator[People]:
            if follower := self._follower:
                run = None
                for frame in frames:
                    run = follower.step(frame, run, min_score)
                    yield run.last.people
            elif isinstance(self.finder, Finder):
                for frame in frames:
                    yield from self._without_lens.find([upload(frame.pixels)], min_score)
            else:
                yield from self.finder((frame.pixels for frame in frames), min_score)

        memory = Memory()
        for frame, people in _beside(clip_frames(images, memory, fps), find):
            people = self._with_lens(frame, people)
            origin, memory = noted(frame, people, self._skeleton, memory)
            yield origin, people, frame.time_s

    def _with_lens(self, frame: ClipFrame, people: People) -> People:
        if frame.reads_lens and isinstance(self.finder, Finder):
            [people] = self.finder.with_cameras([upload(frame.pixels)], [people])
        return self._renamed(people)

    def _renamed(self, people: People) -> People:
        return people.renamed(self.finder.skeleton, self._skeleton)


def _beside(
    items: Iterable[Item], work: Callable[[Iterator[Item]], Iterable[Result]]
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, where `work` may read ahead. `itertools.tee` would hold 57."""
    waiting: collections.deque[Item] = collections.deque()

    def read() -> Iterator[Item]:
        for item in items:
            waiting.append(item)
            yield item

    for result in work(read()):
        yield waiting.popleft(), result
