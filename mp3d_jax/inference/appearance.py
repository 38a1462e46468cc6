"""What is noted from a shot's pixels as they stream past: colours, and the camera's stillness."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.origins import Origin
from mp3d_jax.tracking import body_colours
from mp3d_jax.tracking.stillness import Background

_SMALL_PX = 400


def watched(
    images: Iterable[tuple[Origin, np.ndarray]],
    find: Callable[[Iterator[np.ndarray]], Iterable[People]],
    skeleton: Skeleton,
    sequence: bool,
) -> Iterator[tuple[Origin, People]]:
    """Each image's people. `find` may read ahead, so small copies wait for its answers."""
    origins: collections.deque[Origin] = collections.deque()
    copies: dict[int, tuple[np.ndarray, int]] = {}

    def pixels() -> Iterator[np.ndarray]:
        for i, (origin, image) in enumerate(images):
            origins.append(origin)
            if sequence or origin.time is not None:
                copies[i] = _shrunk(image)
            yield image

    backgrounds: dict[int, Background] = {}
    for i, people in enumerate(find(pixels())):
        origin = origins.popleft()
        if copy := copies.pop(i, None):
            small, factor = copy
            xy_px, boxes_px = (people.joints_image + 0.5) / factor - 0.5, people.box / factor
            stayed = None
            if origin.shot in backgrounds:
                stayed = backgrounds[origin.shot].stayed(small, boxes_px)
            else:
                backgrounds = {origin.shot: Background(small, boxes_px)}
            colours = body_colours(small, xy_px, people.confidence, skeleton)
            origin = dataclasses.replace(origin, colours=colours, stayed=stayed)
        yield origin, people


def _shrunk(
    pixels: UInt8[np.ndarray, "height width 3"],
) -> tuple[UInt8[np.ndarray, "rows columns 3"], int]:
    factor = -(-max(pixels.shape) // _SMALL_PX)
    return np.asarray(Image.fromarray(pixels).reduce(factor)), factor
