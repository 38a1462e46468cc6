"""From the 2D people of every image to a `Scene`: cameras, 3D joints and identities."""

import dataclasses
import itertools
import statistics
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry.people import People
from mp3d_jax.inference.decoded_poses import without_stale_poses
from mp3d_jax.inference.lens import Lens
from mp3d_jax.inference.lifting import Lifting, PlacedShot
from mp3d_jax.inference.origins import Origin
from mp3d_jax.inference.settings import Settings
from mp3d_jax.inference.shots import Shot
from mp3d_jax.inference.smoothing import steadied, unswapped
from mp3d_jax.inference.undistortion import bent, straightened
from mp3d_jax.scene import Camera, Frame, Person, Scene
from mp3d_jax.tracking import assign_ids
from mp3d_jax.tracking.colours import PARTS
from mp3d_jax.tracking.filters import FEWEST_FRAMES
from mp3d_jax.tracking.stillness import stood_still


def assemble(
    images: Sequence[tuple[Origin, People]],
    lens: Lens,
    settings: Settings,
    lifting: Lifting,
) -> Scene:
    origins, clocks, shots = [], [], []
    for _, members in itertools.groupby(images, lambda image: image[0].shot):
        own: Sequence[Origin]
        own, frames = zip(*members, strict=True)
        clock = settings.clock([origin.index for origin in own], [origin.time for origin in own])
        if settings.capture_fps is None:
            clock = clock / own[0].slow_motion
        ids = _identities(own, frames, clock)
        heights_m = settings.heights_m(set(np.concatenate(ids).tolist()))
        still = stood_still([origin.stayed for origin in own])
        origins.append(_timed(own, clock, settings.capture_fps))
        clocks.append(clock)
        shots.append(Shot(_camera(own, lens), frames, ids, heights_m, still))

    smooth = settings.smooth != "off"
    mended = [
        without_stale_poses(unswapped(shot, clock, lifting.sighted), shot) if smooth else shot
        for shot, clock in zip(shots, clocks, strict=True)
    ]
    mended = [straightened(shot) for shot in mended]
    if lifting.guess_cameras:
        mended = lifting.guess_cameras(mended)
    results: list[Frame] = []
    for own, shot, clock, placed in zip(origins, shots, clocks, lifting(mended), strict=True):
        if smooth and len(own) >= FEWEST_FRAMES:
            placed = steadied(placed, shot, clock, lifting.skeleton, settings.hz)
            results += map(_with_detections, _frames(own, shot, bent(placed)), shot.frames, own)
        else:
            results += _frames(own, shot, bent(placed))
    return Scene(lifting.skeleton.joints, tuple(results))


def _camera(origins: Sequence[Origin], lens: Lens) -> Camera:
    if origins[0].camera and not lens.given:
        return origins[0].camera
    exif = [origin.exif_focal_px for origin in origins if origin.exif_focal_px]
    return lens.camera(*origins[0].size_px, statistics.median(exif) if exif else None)


def _timed(
    origins: Sequence[Origin], clock: Float[np.ndarray, " frame"], capture_fps: float | None
) -> Sequence[Origin]:
    if capture_fps is None or len(origins) == 1:
        return origins
    first, last = origins[0].time, origins[-1].time
    if first is None or last is None:
        return [dataclasses.replace(origin, time=origin.index / capture_fps) for origin in origins]
    factor = float((last - first) / clock[-1]) if last > first else 1.0
    return [dataclasses.replace(origin, slow_motion=factor) for origin in origins]


def _identities(
    origins: Sequence[Origin], frames: Sequence[People], clock: Float[np.ndarray, " frame"]
) -> Sequence[np.ndarray]:
    if kept := [origin.ids for origin in origins if origin.ids is not None]:
        return kept
    if len(origins) == 1:
        return [np.arange(len(frames[0]))]
    return assign_ids(
        [frame.box for frame in frames],
        [frame.joints_image for frame in frames],
        [frame.confidence for frame in frames],
        clock,
        [
            np.zeros((len(frame), PARTS, 4)) if origin.colours is None else origin.colours
            for origin, frame in zip(origins, frames, strict=True)
        ],
    )


def _frames(origins: Sequence[Origin], shot: Shot, placed: PlacedShot) -> Iterator[Frame]:
    first = 0
    for origin, seen, ids, floor in zip(origins, shot.frames, shot.ids, placed.floors, strict=True):
        people = tuple(
            Person(
                id=int(ids[i]),
                score=float(seen.score[i]),
                box=seen.box[i],
                joints_image=placed.joints_image_px[first + i],
                joints_camera=placed.joints_camera_m[first + i],
                confidence=placed.confidence[first + i],
                depth_sd=float(placed.depth_sd_m[first + i]),
                height=float(placed.height_m[first + i]),
            )
            for i in range(len(seen))
        )
        first += len(seen)
        yield Frame(
            origin.source,
            origin.index,
            origin.time,
            placed.camera,
            people,
            origin.pixels,
            floor=floor,
            still=shot.still,
            slow_motion=origin.slow_motion,
            image_id=origin.image_id,
        )


def _with_detections(frame: Frame, seen: People, origin: Origin) -> Frame:
    """Keeps the 2D joints that went in, so that a later run can start from them again."""
    people = []
    for person, xy_px, confidence in zip(
        frame.people, seen.joints_image, seen.confidence, strict=True
    ):
        # The joints that the lifter only reads come last.
        xy_px, confidence = xy_px[: len(person.confidence)], confidence[: len(person.confidence)]
        known = confidence[:, None] > 0
        person = dataclasses.replace(
            person,
            confidence=confidence,
            joints_image=np.where(known & origin.given, xy_px, person.joints_image),
            joints_detected=None if origin.given else np.where(known, xy_px, np.nan),
        )
        people.append(person)
    return dataclasses.replace(frame, people=tuple(people))
