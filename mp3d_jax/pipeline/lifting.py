"""Pass 2: lift each person and place them, in turn, until poses and focal length agree."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import cast

import jax
import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.models.box_lifter import BoxLifter
from mp3d_jax.models.lifter import Lifted, Lifter
from mp3d_jax.pipeline.programs import bucket, compiled, padded
from mp3d_jax.pipeline.sightings import Sightings
from mp3d_jax.placement import Placement, place_clip
from mp3d_jax.scene import Camera

_ROUNDS = 3
_LIFT_CHUNK = 128
_PHOTOS_PER_SOLVE = 16
_LOG_BODY_SIZE_SD = 0.06
"""Of adults' heights, both sexes together."""
_SHARED_ERROR = 1.5
"""A lifter errs in several joints at once, so each says less about the lens than it seems to."""
_GUESS_ERROR_KEPT = 0.8
"""The share of the first guess's error in ln f that outlasts the rounds, on held-out motion."""
_NEAREST_M = 0.05


@dataclasses.dataclass(frozen=True, eq=False)
class Shot:
    """Frames from one camera. Its `focal_sd` is a prior if `focal_source` is "assumed"."""

    camera: Camera
    frames: Sequence[Sightings]


@dataclasses.dataclass(frozen=True, eq=False)
class PlacedShot:
    """Everyone in a shot, frame after frame."""

    camera: Camera
    joints_image_px: Float[np.ndarray, "person joint 2"]
    joints_camera_m: Float[np.ndarray, "person joint 3"]
    depth_sd_m: Float[np.ndarray, " person"]


@dataclasses.dataclass(frozen=True, eq=False)
class _WithInputs(Sightings):
    inputs: Sightings
    """The same people, in the joints that the paper's lifter reads."""


class _Group:
    """Shots that are solved together: cameras by shot, and everyone's joints in flat arrays."""

    def __init__(self, shots: list[Shot], shape: tuple[int, int, int]) -> None:
        self.shots, self._shape = shots, shape
        filled = np.zeros(shape, bool)
        for i, shot in enumerate(shots):
            filled[i, : len(shot.frames)] = [np.arange(shape[2]) < len(f) for f in shot.frames]
        self.slots = np.nonzero(filled)
        self.owner = self.slots[0]

        cameras = [shot.camera for shot in shots] + [shots[0].camera] * (shape[0] - len(shots))
        self.size_px = np.array([(c.width, c.height) for c in cameras], float)
        self.guess_px = np.array([c.fx for c in cameras])
        self.guess_log_sd = np.array([c.focal_sd / c.fx for c in cameras])
        self.free = np.array([c.focal_source == "assumed" for c in cameras])
        self._centre_px = np.array([(c.cx, c.cy) for c in cameras])[self.owner, None]
        self._squash = np.array([(1, c.fx / c.fy) for c in cameras])[self.owner, None]

        frames = [frame for shot in shots for frame in shot.frames]
        self.confidence = np.concatenate([frame.confidence for frame in frames])
        self.seen = self.confidence[..., None] > 0
        self.xy_px = np.where(self.seen, np.concatenate([frame.xy_px for frame in frames]), 0)
        # From the principal point, and as if the pixels were square.
        self.square_px = (self.xy_px - self._centre_px) * self._squash

    def rays(self, focal_px: Float[np.ndarray, " shot"]) -> Float[np.ndarray, "person joint 2"]:
        return self.square_px / focal_px[self.owner, None, None]

    def pixels(
        self, rays: Float[np.ndarray, "person joint 2"], focal_px: Float[np.ndarray, " shot"]
    ) -> Float[np.ndarray, "person joint 2"]:
        return rays * focal_px[self.owner, None, None] / self._squash + self._centre_px

    def padded(self, values: np.ndarray) -> np.ndarray:
        """From one row a person to the solver's [shot, frame, person]."""
        grid = np.zeros((*self._shape, *values.shape[1:]), np.float32)
        grid[self.slots] = values
        return grid


class Lifting:
    def __init__(self, lifter: Lifter | BoxLifter) -> None:
        joints = lifter.config.joints
        self._reads_rays = isinstance(lifter, Lifter)
        self._inputs = Skeleton(joints if isinstance(lifter, Lifter) else lifter.config.inputs)
        self.skeleton = Skeleton(joints)
        """The joints of the result."""
        self.sighted = Skeleton(tuple(dict.fromkeys(joints + self._inputs.joints)))
        """Those, and any that the lifter only reads."""
        self._root = joints.index(lifter.config.root)
        self._lift_chunk = compiled(lifter, "symmetric" if self._reads_rays else "__call__")

    def frame(self, people: Sightings) -> Sightings:
        """People in the joints of `sighted`, as a frame of a `Shot`."""
        if self._reads_rays:
            return people
        placed, read = (people.renamed(self.sighted, to) for to in (self.skeleton, self._inputs))
        return _WithInputs(**vars(placed), inputs=read)

    def __call__(self, shots: Sequence[Shot]) -> list[PlacedShot]:
        """Shots that pad to the same shape are solved together."""
        alike = collections.defaultdict(list)
        for i, shot in enumerate(shots):
            most = max(map(len, shot.frames))
            photo = len(shot.frames) == 1
            frames = 1 if photo else bucket(len(shot.frames), 128)
            alike[_PHOTOS_PER_SOLVE if photo else 1, frames, bucket(most, 8)].append(i)
        placed: dict[int, PlacedShot] = {}
        for shape, members in alike.items():
            for start in range(0, len(members), shape[0]):
                group = members[start : start + shape[0]]
                solved = self._solve(_Group([shots[i] for i in group], shape))
                placed |= zip(group, solved, strict=True)
        return [placed[i] for i in range(len(shots))]

    def _solve(self, group: _Group) -> list[PlacedShot]:
        focal = group.guess_px
        for _ in range(_ROUNDS if self._reads_rays and group.free.any() else 1):
            lifted = self._lift(group, focal)
            fit = self._place(group, lifted)
            focal = np.where(group.free, fit.focal, group.guess_px)

        root_m = np.asarray(fit.translation, float)[group.slots]
        joints_m = np.asarray(lifted.joints_root_m) + root_m[:, None]
        depth_m = np.maximum(joints_m[..., 2:], _NEAREST_M)
        # The image knows better than the lifter which ray a seen joint is on.
        rays = np.where(group.seen, group.rays(focal), joints_m[..., :2] / depth_m)
        joints_m = np.concatenate([rays * depth_m, depth_m], axis=-1)
        joints_px = np.where(group.seen, group.xy_px, group.pixels(rays, focal))

        # The fit's own error bar on the lens would be far too small: it takes the poses as true,
        # while the lifter has made them suit the focal length that it was given.
        log_focal_sd = group.guess_log_sd * np.where(group.free, _GUESS_ERROR_KEPT, 1)
        log_depth_var = (
            lifted.log_size_sd**2 + _LOG_BODY_SIZE_SD**2 + log_focal_sd[group.owner] ** 2
        )
        depth_sd_m = np.hypot(
            fit.depth_sd[group.slots], depth_m[:, self._root, 0] * log_depth_var**0.5
        )

        placed = []
        for i, shot in enumerate(group.shots):
            camera, own = shot.camera, group.owner == i
            if group.free[i] and own.any():
                f, sd = float(focal[i]), float(focal[i] * log_focal_sd[i])
                camera = dataclasses.replace(
                    camera, fx=f, fy=f, focal_sd=sd, focal_source="estimated"
                )
            placed.append(PlacedShot(camera, joints_px[own], joints_m[own], depth_sd_m[own]))
        return placed

    def _place(self, group: _Group, lifted: Lifted) -> Placement:
        pose_m, sd_m = np.asarray(lifted.joints_root_m), np.asarray(lifted.lateral_sd_m)
        px_per_m = _extent(group.square_px, group.confidence) / _extent(pose_m, group.confidence)
        sd_px = _SHARED_ERROR * sd_m * px_per_m[:, None]
        fit = place_clip(
            group.padded(group.square_px),
            group.padded(pose_m),
            group.size_px,
            group.padded(group.seen[..., 0] / sd_px),
            principal_point=(0.0, 0.0),
            prior_log_focal=np.log(group.guess_px),
            prior_log_focal_sd=group.free * group.guess_log_sd,
            frame_correlation=1.0,
            skeleton=self.skeleton,
        )
        return jax.device_get(fit)

    def _lift(self, group: _Group, focal_px: Float[np.ndarray, " shot"]) -> Lifted:
        if self._reads_rays:
            inputs = [group.rays(focal_px), group.confidence]
        else:
            frames = [cast(_WithInputs, f).inputs for shot in group.shots for f in shot.frames]
            rows = [(f.xy_px, f.confidence, f.boxes_xyxy_px) for f in frames]
            inputs = [np.concatenate(column) for column in zip(*rows, strict=True)]
        count = len(group.confidence)
        chunks = [
            self._lift_chunk(
                *(padded(x[i : i + _LIFT_CHUNK].astype("f4"), _LIFT_CHUNK) for x in inputs)
            )
            for i in range(0, max(count, 1), _LIFT_CHUNK)
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *chunks)


def _extent(
    joints: Float[np.ndarray, "person joint _axis"], confidence: Float[np.ndarray, "person joint"]
) -> Float[np.ndarray, " person"]:
    """The spread of the seen joints across the image, never quite 0."""
    weight = (confidence / np.maximum(confidence.sum(axis=-1, keepdims=True), 1e-9))[..., None]
    offsets = joints[..., :2] - np.sum(weight * joints[..., :2], axis=1, keepdims=True)
    return np.sqrt(np.sum(weight * offsets**2, axis=(1, 2))) + 1e-3
