"""What a shot needs before it is placed: everyone's id, and one lens in place of a zoom."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.geometry.people import People
from mp3d_jax.inference.following import is_good
from mp3d_jax.inference.origins import Origin
from mp3d_jax.inference.windows import windows_of
from mp3d_jax.io.stored import mapped, stored
from mp3d_jax.scene import Camera, Frame
from mp3d_jax.tracking import assign_ids
from mp3d_jax.tracking.colours import PARTS
from mp3d_jax.tracking.filters import FEWEST_FRAMES

_BRIEF_S = 0.5
"""A doubtful detection is followed for up to this long before the detector looks again."""
_SURE = 0.4
_GOOD_SHARE = 0.1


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
    ids = stored(_stitched(origins, frames, clock, first))
    kept_frames = mapped(lambda frame, own: frame.take(own >= 0), frames, ids)
    return mapped(lambda own: own[own >= 0], ids), kept_frames


def _stitched(
    origins: Sequence[Origin],
    frames: Sequence[People],
    clock: Float[np.ndarray, " frame"],
    next_id: int,
) -> Iterator[Int[np.ndarray, " _person"]]:
    """Each window is tracked afresh, and takes its ids from the frames before its own."""
    earlier: list[np.ndarray] = []
    for seen, own in windows_of(clock):
        found = _tracked(tuple(origins[seen]), tuple(frames[seen]), clock[seen])
        lead_in, found = found[: own.start - seen.start], found[own.start - seen.start :]
        found = found[: own.stop - own.start]
        people = set(np.concatenate(found).tolist()) - {-1}
        names: dict[int, int] = {}
        # Where the windows disagree, the latest frame counts.
        for ours, theirs in zip(lead_in[::-1], earlier[::-1], strict=False):
            for person, name in zip(ours.tolist(), theirs.tolist(), strict=True):
                if person in people and name >= 0 and name not in names.values():
                    names.setdefault(person, name)
        for person in sorted(people - names.keys()):
            names[person], next_id = next_id, next_id + 1
        earlier = [np.array([names.get(i, -1) for i in ids.tolist()], int) for ids in found]
        yield from earlier


def _tracked(
    origins: Sequence[Origin], frames: Sequence[People], clock: Float[np.ndarray, " frame"]
) -> list[Int[np.ndarray, " _person"]]:
    """Numbers in order of appearance, and −1 for the people of mistaken tracks."""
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
        return ids
    # Someone real can be followed for a few frames, unless the shot's start or end cuts them short.
    everyone = np.concatenate(ids)
    counts = np.bincount(everyone)
    sure = np.bincount(everyone, np.concatenate([f.score for f in frames])) > _SURE * counts
    lasting = (counts >= FEWEST_FRAMES) & (sure | (counts * step_s > _BRIEF_S))
    for end in ids[0], ids[-1]:
        lasting[end] |= sure[end] | (counts[end] == len(ids))
    # The detector repeats its mistakes on a still background, but the joints never bear them out.
    lasting &= (
        np.bincount(everyone, np.concatenate([is_good(f) for f in frames])) > _GOOD_SHARE * counts
    )
    return [np.where(lasting[own], own, -1) for own in ids]


def whole_zooms(origins: Sequence[Origin]) -> list[float]:
    """The growth that led up to a zoom belongs to it."""
    found, creeps = np.fromiter(((o.zoom, o.creep) for o in origins), (float, 2)).T
    zooms, led_up = found.tolist(), False
    for i in range(len(origins) - 1, 0, -1):
        if creeps[i] == 1:
            led_up = found[i] != found[i - 1]
        elif led_up:
            zooms[i] *= float(creeps[i])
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
