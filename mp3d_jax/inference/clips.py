"""From the frames of videos and sequences to shots that placement can take, and back."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry.people import People
from mp3d_jax.inference.inputs import Seen
from mp3d_jax.inference.origins import Origin
from mp3d_jax.inference.settings import Settings
from mp3d_jax.scene import Camera, Frame
from mp3d_jax.tracking import assign_ids
from mp3d_jax.tracking.colours import PARTS
from mp3d_jax.tracking.filters import FEWEST_FRAMES

_BRIEF_S = 0.5
"""A doubtful detection is followed for up to this long before the detector looks again."""
_SURE = 0.4


def in_shots(seen: Seen, settings: Settings) -> Seen:
    """With `shot` counting every cut, everyone's id, and each zoom from its very start."""
    result: Seen = []
    first_id, groups = 0, itertools.groupby(seen, lambda image: (image[0].shot, image[0].cuts))
    for shot, (_, members) in enumerate(groups):
        origins, frames = map(list, zip(*members, strict=True))
        first_id = first_id if origins[0].cuts else 0  # No id is shared between a video's shots.
        ids = [origin.ids for origin in origins if origin.ids is not None]
        if not ids:
            ids, frames = _identified(origins, frames, _clock(origins, settings))
            ids = [first_id + own for own in ids]
        first_id = max(first_id, *(1 + own.max(initial=-1) for own in ids))
        for origin, people, own, zoom in zip(origins, frames, ids, _zooms(origins), strict=True):
            origin = dataclasses.replace(origin, shot=shot, ids=own, zoom=zoom, colours=None)
            result.append((origin, people))
    return result


def _identified(
    origins: Sequence[Origin], frames: list[People], clock: Float[np.ndarray, " frame"]
) -> tuple[list[np.ndarray], list[People]]:
    if len(origins) == 1:
        return [np.arange(len(frames[0]))], frames
    ids = assign_ids(
        [frame.box for frame in frames],
        [frame.joints_image for frame in frames],
        [frame.confidence for frame in frames],
        clock,
        [
            np.zeros((len(frame), PARTS, 4)) if origin.colours is None else origin.colours
            for origin, frame in zip(origins, frames, strict=True)
        ],
    )
    step_s = np.median(np.diff(clock))
    if not origins[0].followed or step_s * (FEWEST_FRAMES - 1) >= _BRIEF_S:
        return ids, frames
    # Someone real can be followed for a few frames, unless the shot's start or end cuts them short.
    everyone = np.concatenate(ids)
    counts = np.bincount(everyone)
    sure = np.bincount(everyone, np.concatenate([f.score for f in frames])) > _SURE * counts
    lasting = (counts >= FEWEST_FRAMES) & (sure | (counts * step_s > _BRIEF_S))
    for end in ids[0], ids[-1]:
        lasting[end] |= sure[end] | (counts[end] == len(ids))
    renumbered = np.cumsum(lasting) - 1
    frames = [frame.take(lasting[own]) for frame, own in zip(frames, ids, strict=True)]
    return [renumbered[own[lasting[own]]] for own in ids], frames


def _zooms(origins: Sequence[Origin]) -> list[float]:
    """The growth that led up to a zoom belongs to it."""
    zooms, led_up = [origin.zoom for origin in origins], False
    for i in range(len(origins) - 1, 0, -1):
        if origins[i].creep == 1:
            led_up = origins[i].zoom != origins[i - 1].zoom
        elif led_up:
            zooms[i] *= origins[i].creep
    return zooms


def unzoomed(origin: Origin, people: People, lens: Camera) -> tuple[Origin, People]:
    """As the lens at the start of the shot would have shown them."""
    if origin.zoom == 1:
        return origin, people
    scaled = _scaled(lens, 1 / origin.zoom)
    camera = people.camera
    people = people.replace(
        box=scaled(people.box),
        joints_image=scaled(people.joints_image),
        camera=camera and dataclasses.replace(camera, focal_px=camera.focal_px / origin.zoom),
    )
    saved = origin.camera and _with_zoom(origin.camera, 1 / origin.zoom)
    exif_px = origin.exif_focal_px and origin.exif_focal_px / origin.zoom
    return dataclasses.replace(origin, camera=saved, exif_focal_px=exif_px), people


def zoomed(frame: Frame, zoom: float) -> Frame:
    """Undoes `unzoomed`. Every ray stays as it is."""
    if zoom == 1:
        return frame
    scaled = _scaled(frame.camera, zoom)
    people = tuple(
        dataclasses.replace(
            person,
            box=scaled(person.box),
            joints_image=scaled(person.joints_image),
            joints_detected=None if (xy_px := person.joints_detected) is None else scaled(xy_px),
        )
        for person in frame.people
    )
    camera = _with_zoom(frame.camera, zoom)
    return dataclasses.replace(frame, camera=camera, people=people, zoom=zoom)


def _with_zoom(camera: Camera, zoom: float) -> Camera:
    lens = {name: zoom * getattr(camera, name) for name in ("fx", "fy", "focal_sd")}
    return dataclasses.replace(camera, **lens)


def _scaled(lens: Camera, factor: float) -> Callable[[np.ndarray], np.ndarray]:
    centre_px = np.array([lens.cx, lens.cy])
    return lambda xy: ((xy.reshape(-1, 2) - centre_px) * factor + centre_px).reshape(xy.shape)


def _clock(origins: Sequence[Origin], settings: Settings) -> Float[np.ndarray, " frame"]:
    clock = settings.clock([origin.index for origin in origins], [o.time for o in origins])
    return clock if settings.capture_fps else clock / origins[0].slow_motion
