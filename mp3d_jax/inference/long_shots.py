"""A long shot placed window by window, with one lens, and one height and skeleton for each person.

What holds for the whole shot comes from a sample of frames that spreads over all of it. Someone
whom the sample hardly shows is measured in their first window. Each window fades into the next.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry.rotations import unit
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.lifting import Lifting
from mp3d_jax.inference.settings import Settings
from mp3d_jax.inference.shots import PlacedShot, Shot, triple
from mp3d_jax.inference.smoothing import smoothed, unswapped
from mp3d_jax.inference.windows import Window
from mp3d_jax.scene import Floor
from mp3d_jax.tracking.bones import bone_lengths

_FEWEST_SAMPLES = 30
_FADE = 4
"""A fade reaches one part in so many into each margin, and stays clear of the windows' ends."""


class _Build(NamedTuple):
    height_m: float
    measured: bool
    bones_m: Float[np.ndarray, " bone"]


def placed_in_windows(
    shot: Shot,
    clock: Float[np.ndarray, " frame"],
    windows: Sequence[Window],
    settings: Settings,
    lifting: Lifting,
) -> Iterator[tuple[slice, PlacedShot]]:
    """The shot's frames, piece after piece, smoothed as `settings` say."""
    skeleton, length = lifting.placer.lifted, windows[0].seen.stop
    sample = shot.part(_spread(shot, length))
    [whole] = lifting([sample], settings)
    builds = _builds(whole, sample, skeleton, len(sample.frames), _FEWEST_SAMPLES)
    camera, floor = whole.cameras[0], whole.floors[0]
    prior = dataclasses.replace(camera, up=shot.camera.up, up_sd=shot.camera.up_sd)
    shot = dataclasses.replace(shot, camera=prior, saved=True)

    reach, tail = (length - windows[0].own.stop) // _FADE, None
    for seen, own in windows:
        part, times = shot.part(range(seen.start, seen.stop)), clock[seen]
        smooth = settings.smooth != "off"
        [placed] = lifting([unswapped(part, times, lifting.sighted) if smooth else part], settings)
        placed = _resized(placed, part, builds, settings.camera_height is None)
        if smooth:
            bones_m = {person: build.bones_m for person, build in builds.items()}
            placed = smoothed(placed, part, times, skeleton, settings.hz, bones_m)
        if shot.has_one_floor(settings.tilt):
            same: dict[str, Any] = {
                "cameras": [camera] * len(times),
                "floors": [floor] * len(times),
            }
            placed = dataclasses.replace(placed, **same)

        start = max(own.start - reach, 0) - seen.start
        stop = (own.stop if own.stop == seen.stop else own.stop - reach) - seen.start
        builds = _builds(placed, part, skeleton, stop + 2 * reach, 1) | builds
        if tail is not None:
            fade = slice(start, start := start + 2 * reach)
            ours = placed.part(fade, part)
            yield _shifted(fade, seen), _faded(tail, ours, part.part(range(fade.start, fade.stop)))
        yield _shifted(slice(start, stop), seen), placed.part(slice(start, stop), part)
        tail = placed.part(slice(stop, stop + 2 * reach), part)


def _spread(shot: Shot, count: int) -> list[int]:
    """So many frames, from those that show anyone, if there are such."""
    frames = np.flatnonzero([len(ids) for ids in shot.ids])
    frames = frames if len(frames) > 1 else np.union1d(frames, [0, len(shot.ids) - 1])
    return frames[np.linspace(0, len(frames) - 1, min(count, len(frames))).astype(int)].tolist()


def _shifted(frames: slice, seen: slice) -> slice:
    return slice(seen.start + frames.start, seen.start + frames.stop)


def _builds(
    placed: PlacedShot, shot: Shot, skeleton: Skeleton, before: int, fewest: int
) -> dict[int, _Build]:
    """Of those who appear before that frame, and have so many detections."""
    ids, builds = np.concatenate(shot.ids), {}
    for person in np.unique(ids[shot.frame_of_each < before]).tolist():
        if len(rows := np.flatnonzero(ids == person)) >= fewest:
            bones_m = bone_lengths(placed.joints_m[rows], placed.confidence[rows], skeleton.bones)
            height_m, measured = placed.height_m[rows[0]], placed.measured[rows[0]]
            builds[person] = _Build(float(height_m), bool(measured), bones_m)
    return builds


def _resized(
    placed: PlacedShot, shot: Shot, builds: dict[int, _Build], free_floor: bool
) -> PlacedShot:
    """Scaled about the camera's centre, everyone keeps their pixels. A free floor follows."""
    ids, height_m, measured = (
        np.concatenate(shot.ids),
        placed.height_m.copy(),
        placed.measured.copy(),
    )
    for person in builds.keys() & set(ids.tolist()):
        height_m[ids == person], measured[ids == person], _ = builds[person]
    scale = height_m / placed.height_m
    usual = float(np.median(scale)) if free_floor and len(scale) else 1.0
    return dataclasses.replace(
        placed,
        joints_m=placed.joints_m * scale[:, None, None],
        depth_sd_m=placed.depth_sd_m * scale,
        height_m=height_m,
        measured=measured,
        floors=[floor and Floor(floor.up, usual * floor.camera_height) for floor in placed.floors],
    )


def _faded(old: PlacedShot, new: PlacedShot, shot: Shot) -> PlacedShot:
    """From the one to the other, over the same frames."""
    shares = (1 - np.cos(np.linspace(0, np.pi, len(shot.frames)))) / 2

    def mixed(a: Any, b: Any, share: Any) -> Any:
        return a + share * np.subtract(b, a)

    def up(a: Any, b: Any, share: float) -> tuple[float, float, float]:
        return triple(unit(mixed(a.up, b.up, share)))

    cameras = [
        a if a == b else dataclasses.replace(b, up=up(a, b, share))
        for a, b, share in zip(old.cameras, new.cameras, shares, strict=True)
    ]
    floors = [
        Floor(up(a, b, share), float(mixed(a.camera_height, b.camera_height, share)))
        if a and b and a != b
        else a or b
        for a, b, share in zip(old.floors, new.floors, shares, strict=True)
    ]
    each = shares[shot.frame_of_each]
    return dataclasses.replace(
        new,
        joints_m=mixed(old.joints_m, new.joints_m, each[:, None, None]),
        depth_sd_m=mixed(old.depth_sd_m, new.depth_sd_m, each),
        cameras=cameras,
        floors=floors,
    )
