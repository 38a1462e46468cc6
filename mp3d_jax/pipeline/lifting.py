"""Pass 2: lift each person and place them, in turn, until poses and focal length agree."""

import collections
import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.models.lifter import Lifted, Lifter
from mp3d_jax.pipeline.programs import bucket, compiled, padded
from mp3d_jax.pipeline.sightings import Sightings
from mp3d_jax.placement import place_clip
from mp3d_jax.scene import Camera

_ROUNDS = 3
_LIFT_CHUNK = 128
_PHOTOS_PER_SOLVE = 16
_LOG_BODY_SIZE_SD = 0.06
"""Of adults' heights, both sexes together."""
_SHARED_ERROR = 1.5
"""A lifter errs in several joints at once, so each says less about the lens than it seems to."""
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


class Lifting:
    def __init__(self, lifter: Lifter) -> None:
        self.skeleton = Skeleton(lifter.config.joints)
        self._root = lifter.config.joints.index(lifter.config.root)
        self._lift_chunk = compiled(lifter, "symmetric")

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
                placed |= zip(group, self._solve([shots[i] for i in group], shape), strict=True)
        return [placed[i] for i in range(len(shots))]

    def _solve(self, shots: list[Shot], shape: tuple[int, int, int]) -> list[PlacedShot]:
        # People are held in flat arrays; `slots` says where each goes in the solver's padded ones.
        filled = np.zeros(shape, bool)
        for i, shot in enumerate(shots):
            filled[i, : len(shot.frames)] = [np.arange(shape[2]) < len(f) for f in shot.frames]
        slots = np.nonzero(filled)
        owner = slots[0]
        frames = [frame for shot in shots for frame in shot.frames]
        confidence = np.concatenate([frame.confidence for frame in frames])
        seen = confidence[..., None] > 0
        xy_px = np.where(seen, np.concatenate([frame.xy_px for frame in frames]), 0)

        cameras = [shot.camera for shot in shots] + [shots[0].camera] * (shape[0] - len(shots))
        fx, fy, cx, cy, focal_sd, width, height = (
            np.array([getattr(camera, name) for camera in cameras], float)
            for name in ("fx", "fy", "cx", "cy", "focal_sd", "width", "height")
        )
        free = np.array([camera.focal_source == "assumed" for camera in cameras])
        centre_px = np.stack([cx, cy], -1)[owner, None]
        squash = np.stack([np.ones_like(fx), fx / fy], -1)[owner, None]
        square_px = (xy_px - centre_px) * squash

        def spread(values: np.ndarray) -> np.ndarray:
            grid = np.zeros((*shape, *values.shape[1:]), np.float32)
            grid[slots] = values
            return grid

        focal = fx
        for _ in range(_ROUNDS if free.any() else 1):
            lifted = self._lift(square_px / focal[owner, None, None], confidence)
            pixels_per_m = _extent(square_px, confidence) / _extent(
                lifted.joints_root_m, confidence
            )
            sd_px = _SHARED_ERROR * lifted.lateral_sd_m * pixels_per_m[:, None]
            fit = place_clip(
                spread(square_px),
                spread(lifted.joints_root_m),
                np.stack([width, height], -1),
                spread(seen[..., 0] / sd_px),
                principal_point=(0.0, 0.0),
                prior_log_focal=np.log(fx),
                prior_log_focal_sd=free * focal_sd / fx,
                frame_correlation=1.0,
                skeleton=self.skeleton,
            )
            fit = jax.device_get(fit)
            focal = np.where(free, fit.focal, fx)

        joints_m = (lifted.joints_root_m + fit.translation[slots][:, None]).astype(float)
        depth_m = np.maximum(joints_m[..., 2:], _NEAREST_M)
        # The image knows better than the lifter which ray a seen joint is on.
        rays = np.where(seen, square_px / focal[owner, None, None], joints_m[..., :2] / depth_m)
        joints_m = np.concatenate([rays * depth_m, depth_m], axis=-1)
        joints_px = np.where(seen, xy_px, rays * focal[owner, None, None] / squash + centre_px)

        log_focal_sd = np.where(free, fit.log_focal_sd, focal_sd / fx)
        log_depth_var = (
            lifted.log_size_sd**2 + _LOG_BODY_SIZE_SD**2 + (~free * log_focal_sd)[owner] ** 2
        )
        depth_sd_m = np.sqrt(
            fit.depth_sd[slots] ** 2 + depth_m[:, self._root, 0] ** 2 * log_depth_var
        )
        placed = []
        for i, shot in enumerate(shots):
            camera, own = shot.camera, owner == i
            if free[i] and own.any():
                f, sd = float(focal[i]), float(focal[i] * log_focal_sd[i])
                camera = dataclasses.replace(
                    camera, fx=f, fy=f, focal_sd=sd, focal_source="estimated"
                )
            placed.append(PlacedShot(camera, joints_px[own], joints_m[own], depth_sd_m[own]))
        return placed

    def _lift(self, rays: np.ndarray, confidence: np.ndarray) -> Lifted:
        chunks = [
            self._lift_chunk(
                *(
                    padded(x[i : i + _LIFT_CHUNK].astype("f4"), _LIFT_CHUNK)
                    for x in (rays, confidence)
                )
            )
            for i in range(0, max(len(rays), 1), _LIFT_CHUNK)
        ]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rays)], *chunks)


def _extent(
    joints: Float[np.ndarray, "person joint _axis"], confidence: Float[np.ndarray, "person joint"]
) -> Float[np.ndarray, " person"]:
    """The spread of the seen joints across the image, never quite 0."""
    weight = (confidence / np.maximum(confidence.sum(axis=-1, keepdims=True), 1e-9))[..., None]
    offsets = joints[..., :2] - np.sum(weight * joints[..., :2], axis=1, keepdims=True)
    return np.sqrt(np.sum(weight * offsets**2, axis=(1, 2))) + 1e-3
