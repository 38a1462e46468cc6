"""What is noted from a clip's pixels as they stream past: cuts, zooms, stillness and colours."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.origins import Origin
from mp3d_jax.tracking import body_colours
from mp3d_jax.tracking.cuts import Cuts
from mp3d_jax.tracking.stillness import Background
from mp3d_jax.tracking.zoom import Zoom

_SMALL_PX = 400
_LENS_EVERY = 64
"""Frames. The lens network takes about as long as one of them."""


class ClipFrame(NamedTuple):
    origin: Origin
    pixels: UInt8[np.ndarray, "_height _width 3"]
    small: UInt8[np.ndarray, "_rows _columns 3"]
    factor: int
    """By which `small` is smaller."""
    time_s: float
    position: int
    """Among the frames that were read of its shot."""
    cuts: Cuts

    @property
    def starts_shot(self) -> bool:
        return self.position == 0

    @property
    def reads_lens(self) -> bool:
        return self.position % _LENS_EVERY == 0


@dataclasses.dataclass(frozen=True, eq=False)
class Memory:
    """All that a clip's later frames need of those so far."""

    position: int = -1
    cuts: Cuts = dataclasses.field(default_factory=Cuts)
    background: Background | None = None
    zoom: Zoom | None = None
    people: People | None = None
    """To be followed into the next frame."""


def clip_frames(
    images: Iterable[tuple[Origin, np.ndarray]], memory: Memory, fps: float
) -> Iterator[ClipFrame]:
    """The images of one video or sequence, with their cuts. It reads none ahead."""
    position, cuts = memory.position, memory.cuts
    for origin, pixels in images:
        factor = -(-max(pixels.shape) // _SMALL_PX)
        small = np.asarray(Image.fromarray(pixels).reduce(factor))
        before, cuts = cuts.count, cuts.after(small)
        position = position + 1 if cuts.count == before else 0
        time_s = origin.index / fps if origin.time is None else origin.time
        origin = dataclasses.replace(origin, cuts=cuts.count)
        yield ClipFrame(origin, pixels, small, factor, float(time_s), position, cuts)


def noted(
    frame: ClipFrame, people: People, skeleton: Skeleton, memory: Memory
) -> tuple[Origin, Memory]:
    """What the frame shows, once it is known where its people are."""
    small, boxes_px = frame.small, np.asarray(people.box) / frame.factor
    background, zoom, stayed = memory.background, memory.zoom, None
    if frame.starts_shot or background is None or zoom is None:
        background, zoom = Background(small, boxes_px), Zoom.start(small, boxes_px)
    elif not (stayed := background.stayed(small, boxes_px)) or zoom.scale:
        zoom = zoom.after(small, boxes_px)
    xy_px = (people.joints_image + 0.5) / frame.factor - 0.5
    origin = dataclasses.replace(
        frame.origin,
        colours=body_colours(small, xy_px, people.confidence, skeleton),
        stayed=stayed,
        zoom=math.exp(zoom.scale),
        creep=math.exp(zoom.creep),
    )
    return origin, Memory(frame.position, frame.cuts, background, zoom)
