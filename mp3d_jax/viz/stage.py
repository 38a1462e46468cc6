"""The level ground and the limits that the 3D views of a shot share.

The stage's axes are x right, y ahead and z up, in metres from the camera.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry.rotations import unit
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.measure import centre
from mp3d_jax.scene import Frame, Person

_CHAIN = ("ankle", "knee", "hip", "shoulder")
_CHAIN_JOINTS = tuple(f"{side}_{part}" for part in _CHAIN for side in ("left", "right"))
_MIN_STRAIGHTNESS = 0.94
# A straight body that implies another camera than these is more likely lying or diving.
_PITCH_DOWN_DEG = (-25.0, 60.0)
_MAX_ROLL_DEG = 20.0
_ANKLE_HEIGHT_M = 0.08
_MIN_REACH_M = 8.0
_MARGIN_M = 0.6
_FARTHEST_M = 1e9


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    R_stage_cam: Float[np.ndarray, "3 3"]
    low_m: Float[np.ndarray, "3"]
    """With `high_m`, the box around everyone but far outliers. Its base is the floor."""
    high_m: Float[np.ndarray, "3"]

    def under(self, frame: Frame) -> "Stage":
        """The same box on this frame's own floor or gravity, which move if the camera does."""
        if (up := up_of(frame)) is None:
            return self
        rise_m = np.array([0, 0, -frame.floor.camera_height - self.low_m[2] if frame.floor else 0])
        return Stage(levelling(np.array(up)), self.low_m + rise_m, self.high_m + rise_m)

    def joints_m(self, person: Person) -> Float[np.ndarray, "joint 3"]:
        return finite(person.joints_camera) @ self.R_stage_cam.T

    def centre_m(self, person: Person) -> Float[np.ndarray, "3"]:
        return self.R_stage_cam @ finite(centre(person))

    def holds(self, person: Person) -> bool:
        ground_m = self.centre_m(person)[:2]
        return bool(((ground_m >= self.low_m[:2]) & (ground_m <= self.high_m[:2])).all())


def up_of(frame: Frame) -> tuple[float, float, float] | None:
    return frame.floor.up if frame.floor else frame.camera.up


def finite(joints_m: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 3"]:
    """NaN for every point that has a coordinate which is no distance."""
    sound = (np.abs(joints_m) < _FARTHEST_M).all(axis=-1, keepdims=True)
    return np.where(sound, joints_m, np.nan).astype(float)


def levelling(up: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 3 3"]:
    """`R_stage_cam`, from the direction against gravity in the camera's frame."""
    up = unit(np.where(up.any(axis=-1, keepdims=True), up, [0.0, -1.0, 0.0]))
    # A camera that looks straight down has no heading, so the image's own right takes over.
    steep = np.maximum(10 * np.abs(up[..., 2:]) - 9, 0)
    right = unit(np.cross([0, 0, 1], up) + steep * ([1, 0, 0] - up[..., :1] * up))
    return np.stack([right, np.cross(up, right), up], axis=-2)


def fit_stage(frames: Sequence[Frame], skeleton: Skeleton) -> Stage:
    """One stage for all `frames`, so that the views hold still through a shot."""
    found = [(f, p) for f in frames for p in f.people if np.isfinite(finite(p.joints_camera)).any()]
    people, floors = [person for _, person in found], [f.floor for f in frames if f.floor]
    ups = [up for up in map(up_of, frames) if up]
    floor_m = -np.median([floor.camera_height for floor in floors] or [1.5])
    rotation = levelling(np.median(ups, axis=0) if ups else _up(people, skeleton))
    empty = Stage(rotation, np.array([-2.0, 2.0, floor_m]), np.array([2.0, 6.0, floor_m + 1.8]))
    if not people:
        return empty

    own = {frame: empty.under(frame) for frame in frames}
    joints_m = np.array([own[f].joints_m(p) - (own[f].low_m - empty.low_m) for f, p in found])
    ground_m = np.nanmean(joints_m, axis=1)[:, :2]
    # The nearer of two middle people, so that of a pair it is the far one who is left out.
    middle_m = ground_m[np.argsort(ground_m[:, 1])[(len(people) - 1) // 2]]
    apart_m = np.linalg.norm(ground_m - middle_m, axis=1)
    reach_m = max(_MIN_REACH_M, middle_m[1], 3 * np.quantile(apart_m, 0.75, method="lower"))
    joints_m = joints_m[apart_m <= reach_m]
    lows_m, highs_m = np.nanmin(joints_m, axis=1), np.nanmax(joints_m, axis=1)
    low_m, high_m = lows_m.min(axis=0) - _MARGIN_M, highs_m.max(axis=0) + _MARGIN_M
    ankles_m = np.quantile(lows_m[:, 2], 0.2, method="lower")
    low_m[2] = floor_m if floors else ankles_m - _ANKLE_HEIGHT_M
    high_m[2] = max(high_m[2] - _MARGIN_M, low_m[2] + 1.8)
    return Stage(rotation, low_m, high_m)


def _up(people: Sequence[Person], skeleton: Skeleton) -> Float[np.ndarray, "3"]:
    """For a result that has neither a floor nor `camera.up`: from those who stand."""
    tilts = [tilt for person in people if (tilt := _camera_tilt(person, skeleton))]
    pitch, roll = np.median(tilts, axis=0) if tilts else (0.0, 0.0)
    # Cameras are often pitched and seldom rolled, while a single body often leans.
    roll *= len(tilts) / (len(tilts) + 4)
    return np.array(
        [math.sin(roll), -math.cos(roll) * math.cos(pitch), -math.cos(roll) * math.sin(pitch)]
    )


def _camera_tilt(person: Person, skeleton: Skeleton) -> tuple[float, float] | None:
    """The downward pitch and the roll in radians, if `person` was seen whole and is standing."""
    if not set(_CHAIN_JOINTS) <= set(skeleton.joints):
        return None
    pairs = skeleton.indices(*_CHAIN_JOINTS).reshape(-1, 2)
    if not (person.confidence[pairs] > 0).any(axis=1).all():
        return None
    chain_m = finite(person.joints_camera)[pairs].mean(axis=1)
    x, y, z = chain_m[-1] - chain_m[0]
    length_m = np.linalg.norm(np.diff(chain_m, axis=0), axis=1).sum()
    pitch, roll = math.atan2(-z, -y), math.atan2(x, math.hypot(y, z))
    standing = (
        math.hypot(x, y, z) > _MIN_STRAIGHTNESS * length_m
        and _PITCH_DOWN_DEG[0] < math.degrees(pitch) < _PITCH_DOWN_DEG[1]
        and abs(math.degrees(roll)) < _MAX_ROLL_DEG
    )
    return (pitch, roll) if standing else None
