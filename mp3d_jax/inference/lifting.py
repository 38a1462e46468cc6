"""The host's side of placement: photos in batches, and clips in pieces, through a `Placer`."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Int
from scipy.ndimage import gaussian_filter1d

from mp3d_jax.functional.placing import Placer, load_placer
from mp3d_jax.functional.sizing import Mount, Posed, Sized, sized, with_terms
from mp3d_jax.functional.stance import USUAL_UP, USUAL_UP_SD
from mp3d_jax.geometry.cameras import Camera
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.rotations import unit
from mp3d_jax.inference.batching import bucket, chunks_alike, compiled, on_devices, padded
from mp3d_jax.inference.settings import Settings
from mp3d_jax.inference.shots import PlacedShot, Shot, triple
from mp3d_jax.placement.standing import Groups
from mp3d_jax.placement.term import as_terms
from mp3d_jax.scene import Floor
from mp3d_jax.weights.folder import ModelFolder

_ROWS = 64
"""People in one batch, with their padding."""
_PHOTO_SLOTS, _CLIP_SLOTS, _CLIP_ROWS = 8, 32, 512
_MOST_SAMPLES = 16
"""Of `_CLIP_SLOTS` detections each, from which a clip's camera is found."""
_MOVING_TILT_SD = 0.05
"""Of a frame's gravity about the shot's, where the camera may move."""
_FLOOR_BLUR_FRAMES = 6.0
"""A moving camera's floor follows its travel, but not its shake, a step or a jump."""


class Lifting:
    def __init__(self, model: ModelFolder) -> None:
        self.placer = placer = load_placer(model)
        self.skeleton = placer.skeleton
        """The joints of the result."""
        self.sighted = placer.inputs
        """The joints of a `Shot`: those, and then any that the lifter only reads."""
        self._names = {"skeleton": placer.lifted, "root": placer.root}
        self._pose_batch = compiled(placer, _pose_batch)

    def __call__(self, shots: Sequence[Shot], settings: Settings) -> list[PlacedShot]:
        tilt = np.nan if settings.tilt is None else np.radians(settings.tilt)
        mount = Mount(*np.array([settings.camera_height or np.nan, tilt], "f4"))
        photos = [i for i, shot in enumerate(shots) if len(shot.frames) == 1]
        slots = {i: bucket(len(shots[i].frames[0]), _PHOTO_SLOTS) for i in photos}
        batches = []
        for size, members in itertools.groupby(
            sorted(photos, key=slots.__getitem__), slots.__getitem__
        ):
            alike = list(members)
            chunks = chunks_alike(alike, lambda i: _kind(shots[i]), max(_ROWS // size, 1))
            batches += [[alike[i] for i in chunk] for chunk in chunks]
        solved = on_devices(lambda batch: self._photos([shots[i] for i in batch], mount), batches)
        found = dict(zip(itertools.chain(*batches), itertools.chain(*solved), strict=True))

        placed, terms = [], as_terms(settings.terms)
        for i, shot in enumerate(shots):
            one_floor = shot.has_one_floor(settings.tilt)
            posed, own = found.pop(i) if i in found else self._clip(shot, mount, one_floor)
            if terms and any(map(len, shot.frames)):
                rows = _layout(shot, len(posed.variance))
                solve = with_terms(own, posed.weights, rows, terms, one_floor, **self._names)
                own, converged = jax.device_get(solve)
                if not converged:
                    message = "The solver did not converge with these terms: see `Term`."
                    warnings.warn(message, stacklevel=2)
            placed.append(_placed(shot, posed, own, one_floor))
        return placed

    def _photos(self, shots: list[Shot], mount: Mount) -> list[tuple[Posed, Sized]]:
        slots = bucket(len(shots[0].frames[0]), _PHOTO_SLOTS)
        counts = np.array([len(shot.frames[0]) for shot in shots])
        rows = np.where(np.arange(slots) < counts[:, None], 0, -1)
        rows[rows == 0] = np.arange(counts.sum())
        posed, cameras = self._pose(
            _grid(People.concatenate([shot.frames[0] for shot in shots]), rows),
            _stacked([_prior(shot) for shot in shots]),
            np.tile(np.arange(slots), (len(shots), 1)),
            1.0,
            mount,
        )
        heights_m = np.stack([_heights_m(shot, slots) for shot in shots])
        found = _size_photos(posed, cameras, heights_m, mount, **self._names)
        leaves, structure = jax.tree.flatten(jax.device_get((posed, found)))
        return [jax.tree.unflatten(structure, own) for own in zip(*leaves, strict=True)]

    def _clip(self, shot: Shot, mount: Mount, one_floor: bool) -> tuple[Posed, Sized]:
        """The camera comes from samples of the detections, and the networks see them in pieces."""
        people, frame = People.concatenate(shot.frames), shot.frame_of_each
        person = np.unique(np.concatenate(shot.ids), return_inverse=True)[1]
        count, prior = len(people), _prior(shot)

        def pose(rows: np.ndarray, camera: Camera, frames: float) -> tuple[Posed, Camera]:
            def batch(own: np.ndarray) -> Any:
                cameras, ids = _stacked([camera] * len(own)), _grid(person, own)
                return jax.device_get(self._pose(_grid(people, own), cameras, ids, frames, mount))

            parts = on_devices(batch, rows.reshape(-1, _ROWS // _CLIP_SLOTS, _CLIP_SLOTS))
            return jax.tree.map(lambda *x: np.concatenate(x), *parts)

        rows = _samples(np.flatnonzero((people.confidence > 0).sum(-1) > 2), person)
        frames = max((rows[0] >= 0).sum() * len(set(frame.tolist())) / max(count, 1), 1.0)
        # The samples show the same people, so their errors are shared and the bars do not shrink.
        cameras = pose(rows, prior, frames)[1]
        camera = jax.tree.map(lambda x: x.mean(0), cameras)
        focal_px = np.exp(np.log(cameras.focal_px / prior.focal_px).mean(0)) * prior.focal_px
        rows = np.arange(count + -count % _ROWS or _ROWS)
        fixed = dataclasses.replace(prior, focal_px=focal_px, log_focal_sd=np.float32(0))
        if shot.ups is not None and not one_floor:  # The lifter reads one gravity for all frames.
            wander = np.linalg.norm(shot.ups - prior.up, axis=-1).mean()
            fixed = dataclasses.replace(fixed, up_sd=np.hypot(prior.up_sd, wander, dtype="f4"))
        posed = pose(np.where(rows < count, rows, -1), fixed, 1.0)[0]

        # Padding is people whom nothing is known of, and each has a number of their own.
        size = min(bucket(count, _CLIP_ROWS), 2 * bucket(count // 2 + 1, 4 * _CLIP_ROWS))
        take = np.minimum(np.arange(size), len(rows) - 1)
        posed = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[take], posed)
        posed.confidence[count:] = 0
        peopled, frame = np.unique(frame, return_inverse=True)
        floor = 0 * frame if one_floor else frame
        visit = np.unique(floor * count + person, return_inverse=True)[1]
        groups = Groups(*(np.r_[x, count:size].astype("i4") for x in (frame, person, floor, visit)))
        up = np.tile(camera.up, (size, 1))
        if shot.ups is not None and not one_floor:
            up[: len(peopled)] += shot.ups[peopled] - prior.up
        up_sd = np.full(size, np.hypot(camera.up_sd, 0 if one_floor else _MOVING_TILT_SD), "f4")
        camera = dataclasses.replace(
            fixed, log_focal_sd=camera.log_focal_sd, up=unit(up), up_sd=up_sd
        )
        found = sized(posed, camera, groups, _heights_m(shot, size), mount, **self._names)
        return posed, jax.device_get(found)

    def _pose(
        self, people: People, cameras: Camera, ids: np.ndarray, frames: float, mount: Mount
    ) -> tuple[Posed, Camera]:
        others = ids.astype("i4"), np.float32(frames), np.any(cameras.log_focal_sd), mount.tilt
        return self._pose_batch(people, cameras, *others)


def _pose_batch(placer: Placer, *arguments: Any) -> tuple[Posed, Camera]:
    return jax.vmap(placer.posed, (0, 0, 0, None, None, None))(*arguments)


@jax.jit(static_argnames=("skeleton", "root"))
def _size_photos(
    posed: Posed, cameras: Camera, heights_m: Any, mount: Mount, **names: Any
) -> Sized:
    cameras = dataclasses.replace(cameras, up=cameras.up[:, None], up_sd=cameras.up_sd[:, None])
    each = jax.vmap(functools.partial(sized, **names), (0, 0, None, 0, None))
    return each(posed, cameras, Groups.of_photo(heights_m.shape[-1]), heights_m, mount)


def _kind(shot: Shot) -> tuple:
    """Photos of one kind and size run in one program."""
    people = shot.frames[0]
    return len(shot.camera.distortion), jax.tree.structure(
        people.replace(camera=None, overflow=None)
    )


def _prior(shot: Shot) -> Camera:
    c = shot.camera
    return Camera(
        focal_px=np.array([c.fx, c.fy], "f4"),
        centre_px=np.array([c.cx, c.cy], "f4"),
        distortion=np.array(c.distortion, "f4") if c.distortion else None,
        size_px=np.array([c.width, c.height], "f4"),
        log_focal_sd=np.float32(shot.lens_is_free * c.focal_sd / c.fx),
        up=np.array(c.up or USUAL_UP, "f4"),
        up_sd=np.float32(c.up_sd or USUAL_UP_SD),
    )


def _stacked(cameras: Sequence[Camera]) -> Camera:
    return jax.tree.map(lambda *x: np.array(x), *cameras)


def _heights_m(shot: Shot, size: int) -> np.ndarray:
    given = [shot.heights_m.get(i, np.nan) for ids in shot.ids for i in ids.tolist()]
    return np.array(given + [np.nan] * (size - len(given)), "f4")


def _grid(values: Any, rows: Int[np.ndarray, "batch slot"]) -> Any:
    """Those rows of each array, and zeros for -1."""

    def take(x: np.ndarray) -> np.ndarray:
        grid = np.zeros(rows.shape + x.shape[1:], "f4" if x.dtype.kind != "b" else bool)
        grid[rows >= 0] = x[rows[rows >= 0]]
        return grid

    return jax.tree.map(take, values)


def _samples(rows: np.ndarray, person: np.ndarray) -> Int[np.ndarray, "sample slot"]:
    """Each spreads over everyone and over the whole shot. They fill whole batches."""
    rows, together = rows[np.argsort(person[rows], kind="stable")], _ROWS // _CLIP_SLOTS
    if len(rows) <= _CLIP_SLOTS:
        return np.tile(padded(rows + 1, _CLIP_SLOTS) - 1, (together, 1))
    count = min(-(-len(rows) // _ROWS) * together, _MOST_SAMPLES)
    picks = np.linspace(0, len(rows) - 1, count * _CLIP_SLOTS).round().astype(int)
    return rows[picks].reshape(_CLIP_SLOTS, count).T


def _layout(shot: Shot, absent: int) -> np.ndarray:
    """The detections as terms see them: [person] for a photo, and [frame, id] for a clip."""
    ids = np.concatenate(shot.ids)
    if len(shot.frames) == 1:
        return np.arange(len(ids))
    rows = np.full((len(shot.frames), ids.max() + 1), absent)
    rows[shot.frame_of_each, ids] = np.arange(len(ids))
    return rows


def _placed(shot: Shot, posed: Posed, found: Sized, one_floor: bool) -> PlacedShot:
    frames, count = len(shot.frames), sum(map(len, shot.frames))
    lens, depth_sd_m, camera = found.camera, found.depth_sd_m[:count], shot.camera
    joints_m = found.joints_m[:count].astype(float)
    changes: dict[str, Any] = {}
    if shot.lens_is_free:
        fx, fy = lens.focal_px.tolist()
        sd = fx * float(lens.log_focal_sd)
        changes = {"fx": fx, "fy": fy, "focal_sd": sd, "focal_source": "estimated"}
    elif camera.focal_sd:  # EXIF keeps its value, but is not exact.
        depth_sd_m = np.hypot(depth_sd_m, joints_m[..., 2].mean(-1) * camera.focal_sd / camera.fx)

    normal, height_m, seen, _ = found.floors
    if one_floor or not count:
        up, up_sd = lens.up[0], lens.up_sd[0]
        floors = [Floor(triple(normal[0]), float(height_m[0])) if seen[0] else None] * frames
    else:
        peopled = np.flatnonzero([len(frame) for frame in shot.frames])
        up, up_sd = unit(lens.up[: len(peopled)].mean(0)), lens.up_sd[: len(peopled)].mean()
        sums = np.zeros((frames, 5))
        sums[peopled] = (np.c_[normal, height_m, seen] * seen[:, None])[: len(peopled)]
        blurred = gaussian_filter1d(sums, _FLOOR_BLUR_FRAMES, axis=0, mode="constant")
        floors = [
            Floor(triple(unit(row[:3])), float(row[3] / row[4])) if there else None
            for row, there in zip(blurred, sums[:, 4], strict=True)
        ]
    camera = dataclasses.replace(camera, up=triple(up), up_sd=float(up_sd), **changes)
    cameras = [camera] * frames
    if shot.ups is not None and not one_floor:
        ups = unit(shot.ups + up - shot.camera.up)
        cameras = [dataclasses.replace(camera, up=triple(own)) for own in ups]
    people = posed.confidence[:count], depth_sd_m, found.height_m[:count], found.measured[:count]
    return PlacedShot(joints_m, *people, cameras, floors)
