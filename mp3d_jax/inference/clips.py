"""What a shot needs before it is placed: everyone's id, and one lens in place of a zoom."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry.people import People
from mp3d_jax.inference.origins import Origin
from mp3d_jax.scene import Camera, Frame
from mp3d_jax.tracking import assign_ids
from mp3d_jax.tracking.colours import PARTS
from mp3d_jax.tracking.filters import FEWEST_FRAMES

_BRIEF_S = 0.5
"""A doubtful detection is followed for up to this long before the detector looks again."""
_SURE = 0.4


def identities(
    origins: Sequence[Origin],
    frames: Sequence[People],
    clock: Float[np.ndarray, " frame"],
    first: int,
) -> tuple[Sequence[np.ndarray], Sequence[People]]:
    """Each frame's ids, from `first` on, and its people less those of mistaken tracks."""
    if kept := [origin.ids for origin in origins if origin.ids is not None]:
        return kept, frames
    if len(origins) == 1:
        return [first + np.arange(len(frames[0]))], frames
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
        return [first + own for own in ids], frames
    # Someone real can be followed for a few frames, unless the shot's start or end cuts them short.
    everyone = np.concatenate(ids)
    counts = np.bincount(everyone)
    sure = np.bincount(everyone, np.concatenate([f.score for f in frames])) > _SURE * counts
    lasting = (counts >= FEWEST_FRAMES) & (sure | (counts * step_s > _BRIEF_S))
    for end in ids[0], ids[-1]:
        lasting[end] |= sure[end] | (counts[end] == len(ids))
    renumbered = first + np.cumsum(lasting) - 1
    frames = [frame.take(lasting[own]) for frame, own in zip(frames, ids, strict=True)]
    return [renumbered[own[lasting[own]]] for own in ids], frames


def with_whole_zooms(origins: Sequence[Origin]) -> list[Origin]:
    """The growth that led up to a zoom belongs to it."""
    zooms, led_up = [origin.zoom for origin in origins], False
    for i in range(len(origins) - 1, 0, -1):
        if origins[i].creep == 1:
            led_up = origins[i].zoom != origins[i - 1].zoom
        elif led_up:
            zooms[i] *= origins[i].creep
    return [dataclasses.replace(o, zoom=zoom) for o, zoom in zip(origins, zooms, strict=True)]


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
