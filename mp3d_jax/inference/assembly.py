"""From the 2D people of every image to a `Scene`: cameras, 3D joints and identities."""

import dataclasses
import itertools
import statistics
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry import cameras
from mp3d_jax.geometry.people import People
from mp3d_jax.inference.clips import identities, unzoomed, with_whole_zooms, zoomed
from mp3d_jax.inference.lens import Lens
from mp3d_jax.inference.lifting import Lifting
from mp3d_jax.inference.origins import Origin
from mp3d_jax.inference.settings import Settings
from mp3d_jax.inference.shots import PlacedShot, Shot, with_evidence
from mp3d_jax.inference.smoothing import smoothed, unswapped
from mp3d_jax.scene import Camera, Frame, Person, Scene
from mp3d_jax.tracking.filters import FEWEST_FRAMES
from mp3d_jax.tracking.stillness import stood_still


def assemble(
    images: Sequence[tuple[Origin, People]],
    lens: Lens,
    settings: Settings,
    lifting: Lifting,
) -> Scene:
    origins: list[Sequence[Origin]] = []
    clocks, shots, first_id = [], [], 0
    for _, members in itertools.groupby(images, lambda image: (image[0].shot, image[0].cuts)):
        own: Sequence[Origin]
        frames: Sequence[People]
        own, frames = zip(*members, strict=True)
        clock = settings.clock([origin.index for origin in own], [origin.time for origin in own])
        if settings.capture_fps is None:
            clock = clock / own[0].slow_motion
        first_id = first_id if own[0].cuts else 0  # No id is shared between the shots of a video.
        if any(origin.zoom != 1 for origin in own):
            start = _camera(own, lens)
            pairs = zip(with_whole_zooms(own), frames, strict=True)
            own, frames = zip(*(unzoomed(*pair, start) for pair in pairs), strict=True)
        ids, frames = identities(own, frames, clock, first_id)
        everyone = set(np.concatenate(ids).tolist())
        first_id = max(everyone, default=first_id - 1) + 1
        still = stood_still([origin.stayed for origin in own])
        origins.append(_timed(own, clock, settings.capture_fps))
        clocks.append(clock)
        shot = Shot(_camera(own, lens), frames, ids, settings.heights_m(everyone), still)
        shot = dataclasses.replace(shot, saved=own[0].saved)
        shots.append(with_evidence(shot, list(map(_evidence, own, frames))))

    smooth, mended = settings.smooth != "off", shots
    if smooth:
        mended = [unswapped(*pair, lifting.sighted) for pair in zip(shots, clocks, strict=True)]
    results: list[Frame] = []
    for own, shot, clock, placed in zip(
        origins, shots, clocks, lifting(mended, settings), strict=True
    ):
        if filtered := smooth and len(own) >= FEWEST_FRAMES:
            placed = smoothed(placed, shot, clock, lifting.placer.lifted, settings.hz)
        results += map(zoomed, _frames(own, shot, placed, filtered, lifting), (o.zoom for o in own))
    return Scene(lifting.skeleton.joints, tuple(results))


def _camera(origins: Sequence[Origin], lens: Lens) -> Camera:
    if origins[0].camera and not lens.given:
        return origins[0].camera
    exif = [origin.exif_focal_px for origin in origins if origin.exif_focal_px]
    return lens.camera(*origins[0].size_px, statistics.median(exif) if exif else None)


def _evidence(origin: Origin, people: People) -> cameras.Camera | None:
    """What an image's pixels say of its camera, or else the gravity of an earlier run."""
    saved = origin.camera
    if people.camera is not None or not (saved and saved.up and saved.up_sd):
        return people.camera
    lens = np.array([[saved.fx, saved.fy], [saved.cx, saved.cy]], float)
    return cameras.Camera(lens[0], lens[1], up=np.array(saved.up, float), up_sd=saved.up_sd)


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


def _frames(
    origins: Sequence[Origin],
    shot: Shot,
    placed: PlacedShot,
    filtered: bool,
    lifting: Lifting,
) -> Iterator[Frame]:
    """Where joints were `filtered`, those that went in are kept, so that a run can start again."""
    lens, lifted = placed.cameras[0], placed.joints_m.shape[1]
    distortion = np.array(lens.distortion) if lens.distortion else None
    camera = cameras.Camera(np.array([lens.fx, lens.fy]), np.array([lens.cx, lens.cy]), distortion)
    projected_px = camera.project(placed.joints_m)
    everyone = shot.frames[0] if len(origins) == 1 else People.concatenate(shot.frames)
    people = lifting.placer.with_projections(everyone, projected_px)
    joints_px, detected_px = people.joints_image, None
    if filtered and not origins[0].given:
        detected_px = np.where(people.confidence[..., None] > 0, joints_px, np.nan)
        joints_px[:, :lifted] = projected_px
    joints_m = np.full((*people.confidence.shape, 3), np.nan)
    joints_m[:, :lifted] = placed.joints_m

    def person(row: int, identity: int) -> Person:
        given = shot.heights_m.get(identity)
        return Person(
            id=identity,
            score=float(people.score[row]),
            box=people.box[row],
            joints_image=joints_px[row],
            joints_camera=joints_m[row],
            confidence=people.confidence[row],
            depth_sd=float(placed.depth_sd_m[row]),
            height=given or round(float(placed.height_m[row]), 4),
            height_source="given" if given else "estimated" if placed.measured[row] else "assumed",
            joints_detected=None if detected_px is None else detected_px[row],
        )

    rows = itertools.count()
    for i, origin in enumerate(origins):
        yield Frame(
            origin.source,
            origin.index,
            origin.time,
            placed.cameras[i],
            tuple(person(next(rows), identity) for identity in shot.ids[i].tolist()),
            origin.pixels,
            floor=placed.floors[i],
            still=shot.still,
            shot=origin.cuts,
            rotate=origin.rotate,
            slow_motion=origin.slow_motion,
            image_id=origin.image_id,
        )
