"""A shot as placement takes it and gives it back, and what its images say of its camera."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from mp3d_jax.geometry import cameras
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.rotations import unit
from mp3d_jax.scene import Camera, Floor

_VIEWS_OF_A_MOVING_CAMERA = 2
"""The frames of a shot show one background and repeat their errors, so they count as one image,
or as this many if the camera may move."""


@dataclasses.dataclass(frozen=True, eq=False)
class Shot:
    """Frames from one camera.

    A focal length that is "assumed" or "estimated" is a prior for placement to refine. Any other
    stays fixed. Each has `focal_sd` as its error bar.
    """

    camera: Camera
    frames: Sequence[People]
    ids: Sequence[Int[np.ndarray, " _person"]]
    """Of each frame's people."""
    heights_m: Mapping[int, float] = dataclasses.field(default_factory=dict)
    """Of those people, by id, whose height the user gave."""
    still: bool = False
    """Whether the camera is known not to move."""
    ups: Float[np.ndarray, "frame 3"] | None = None
    """What the pixels say of gravity in each frame, where the camera may move."""
    saved: bool = False
    """Its camera is an earlier run's, which has weighed the same joints already."""

    @property
    def lens_is_free(self) -> bool:
        return not self.saved and self.camera.focal_source in ("assumed", "estimated")

    @property
    def frame_of_each(self) -> Int[np.ndarray, " detection"]:
        return np.repeat(np.arange(len(self.frames)), [len(frame) for frame in self.frames])

    def has_one_floor(self, tilt: float | None) -> bool:
        return len(self.frames) == 1 or self.still or tilt is not None

    def part(self, frames: Sequence[int]) -> "Shot":
        """Some of its frames, in memory."""
        return dataclasses.replace(
            self,
            frames=[self.frames[i] for i in frames],
            ids=[self.ids[i] for i in frames],
            ups=None if self.ups is None else self.ups[list(frames)],
        )


@dataclasses.dataclass(frozen=True, eq=False)
class PlacedShot:
    """Everyone in a shot, frame after frame, with the lifter's joints."""

    joints_m: Float[np.ndarray, "detection joint 3"]
    confidence: Float[np.ndarray, "detection joint"]
    """0 for a joint that was not believed."""
    depth_sd_m: Float[np.ndarray, " detection"]
    height_m: Float[np.ndarray, " detection"]
    measured: Bool[np.ndarray, " detection"]
    cameras: Sequence[Camera]
    """Of each frame. They differ only in `up`."""
    floors: Sequence[Floor | None]

    def part(self, frames: slice, shot: Shot) -> "PlacedShot":
        rows = slice(*np.searchsorted(shot.frame_of_each, [frames.start, frames.stop]))
        by_frame = "cameras", "floors"
        return PlacedShot(
            **{k: x[frames if k in by_frame else rows] for k, x in vars(self).items()}
        )


def triple(vector: np.ndarray) -> tuple[float, float, float]:
    x, y, z = vector.tolist()
    return x, y, z


def with_evidence(shot: Shot, evidence: Sequence[cameras.Camera | None]) -> Shot:
    """Pools what is known of the camera in some of its frames into the shot's prior."""
    seen = [(i, camera) for i, camera in enumerate(evidence) if camera is not None]
    camera, ups = shot.camera, None
    lenses = [(c.focal_px[0], c.log_focal_sd) for _, c in seen if c.log_focal_sd is not None]
    if lenses and shot.lens_is_free:
        focals, sds = np.array(lenses, float).T
        precision = np.maximum(sds, 1e-3) ** -2
        log_focal = np.average(np.log(focals), weights=precision)
        total = precision.mean() * min(len(sds), 1 if shot.still else _VIEWS_OF_A_MOVING_CAMERA)
        if camera.focal_source == "estimated":  # From ambiguous EXIF.
            tagged = (camera.fx / camera.focal_sd) ** 2
            log_focal = np.average([log_focal, np.log(camera.fx)], weights=[total, tagged])
            total += tagged
        fx = float(np.exp(log_focal))
        fy, sd = fx * camera.fy / camera.fx, float(fx / np.sqrt(total))
        camera = dataclasses.replace(camera, fx=fx, fy=fy, focal_sd=sd, focal_source="estimated")
    if rows := [(i, c.up_sd, *np.asarray(c.up)) for i, c in seen if c.up is not None]:
        frames, sds, *axes = np.array(rows, float).T
        precision = np.maximum(sds, 1e-3) ** -2
        up = triple(unit(np.array(axes) @ precision))
        camera = dataclasses.replace(camera, up=up, up_sd=float(precision.mean() ** -0.5))
        if len(rows) > 1 and not shot.still:
            every = np.arange(len(shot.frames))
            ups = unit(np.stack([np.interp(every, frames, axis) for axis in axes], axis=-1))
    return dataclasses.replace(shot, camera=camera, ups=ups) if seen else shot
