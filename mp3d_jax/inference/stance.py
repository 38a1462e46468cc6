"""What placed poses say about gravity, and where each would touch the ground."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.shots import Shot
from mp3d_jax.inference.sums import ratio, sum_around

_PARTS = "shoulder", "hip", "knee", "ankle"
_CHAIN = Skeleton(tuple(f"{side}_{part}" for part in _PARTS for side in ("left", "right")))
_SHOULDER, _HIP, _KNEE, _ANKLE = range(4)

# Pairs are the camera's downward pitch and its roll.
_USUAL_TILT, _USUAL_TILT_SD = np.radians([8.0, 0.0]), np.radians([15.0, 4.0])
_BODY_TILT_SD = np.radians([5.5, 4.0])
_LOWEST_TILT, _HIGHEST_TILT = np.radians([-30.0, -30.0]), np.radians([70.0, 30.0])
"""A straight body that implies any other is more likely lying or diving."""
_MOVING_TILT_SD = np.radians(4.0)
_GROUND_SLOPE_SD = np.radians(1.5)
_UPRIGHT_STRAIGHTNESS = 0.92

_CLEARANCE_M = 0.08
"""Of an ankle above the ground."""
_CONTACT_SD_M = 0.03
_DOUBTFUL_ANKLE_SD_M, _INFERRED_ANKLE_SD_M = 0.1, 0.15
_FOOT_DEPTH_SD_M = 0.09


class Gravity(NamedTuple):
    up: Float[np.ndarray, "frame 3"]
    across: Float[np.ndarray, "frame 2 3"]
    """Two level directions."""
    slope_sd: Float[np.ndarray, "frame 2"]
    """How far the floor may tilt along each."""


class Contacts(NamedTuple):
    """Of bodies of standard size."""

    point_m: Float[np.ndarray, "person 3"]
    """On the ground, under the lowest joint."""
    sd_m: Float[np.ndarray, " person"]
    """Of its height; infinite where the pose says nothing."""
    seen: Bool[np.ndarray, " person"]


class Stances:
    def __init__(
        self,
        joints_m: Float[np.ndarray, "person joint 3"],
        weight: Float[np.ndarray, "person joint"],
        frame: Int[np.ndarray, " person"],
        skeleton: Skeleton,
    ) -> None:
        self._joints_m, self._frame = joints_m, frame
        self._chain_m = _CHAIN.take_from(skeleton, joints_m, axis=1).reshape(-1, len(_PARTS), 2, 3)
        self._weight = _CHAIN.take_from(skeleton, weight, axis=1).reshape(-1, len(_PARTS), 2)
        # A skeleton that lacks any of them says nothing.
        whole = set(_CHAIN.joints) <= set(skeleton.joints)
        self._seen: np.ndarray = whole & (self._weight.max(axis=-1) > 0)

    def gravity(
        self,
        shots: Sequence[Shot],
        log_focal_sd: Float[np.ndarray, " shot"],
        owner: Int[np.ndarray, " frame"],
        still: bool,
    ) -> Gravity:
        """A shot's own `up` where it holds for every frame, and else with the bodies' help."""
        tilt, sd, holds = (np.array(x)[owner] for x in zip(*map(_prior_tilt, shots), strict=True))
        if not holds.all():
            fitted = self._fit_tilt(tilt, np.where(holds[:, None], 1, sd), len(owner), still)
            tilt, sd = np.where(holds[:, None], (tilt, sd), fitted)
        (sin_pitch, sin_roll), (cos_pitch, cos_roll) = np.sin(tilt.T), np.cos(tilt.T)
        up = np.c_[sin_roll, -cos_roll * cos_pitch, -cos_roll * sin_pitch]
        behind = np.c_[0 * sin_pitch, sin_pitch, -cos_pitch]
        # A wrong focal length stretches the scene along the camera's axis, which tilts the floor.
        stretched = np.outer(sin_pitch * cos_pitch * log_focal_sd[owner], [1, 0])
        slope_sd = np.sqrt(sd**2 + stretched**2 + _GROUND_SLOPE_SD**2)
        return Gravity(up, np.stack([behind, np.cross(up, behind)], axis=1), slope_sd)

    def contacts(self, gravity: Gravity) -> Contacts:
        up = gravity.up[self._frame]
        lowest = np.einsum("pjk,pk->pj", self._joints_m, up).argmin(axis=-1)
        point_m = self._joints_m[np.arange(len(up)), lowest] - _CLEARANCE_M * up
        doubt = 1 - self._weight[:, _ANKLE].min(axis=-1)
        seen = self._seen[:, _ANKLE]
        feet_sd_m = np.where(seen, _DOUBTFUL_ANKLE_SD_M * doubt, _INFERRED_ANKLE_SD_M)
        # Seen from above, a foot that is lifted too far along its ray is also too low.
        steepness = np.sum(_unit(point_m) * up, axis=-1)
        sd_m = np.sqrt(_CONTACT_SD_M**2 + feet_sd_m**2 + (_FOOT_DEPTH_SD_M * steepness) ** 2)
        trunk = _unit((self._chain_m[:, _SHOULDER] - self._chain_m[:, _HIP]).mean(axis=1))
        # Someone level or upside down may be in the air, or the picture may be on its side.
        telling = (np.sum(trunk * up, axis=-1) > 0.2) & (self._seen.sum(axis=-1) >= 2)
        # People without knees are often in the stands, at a table or in a car.
        telling &= seen | self._seen[:, _KNEE]
        return Contacts(point_m, np.where(telling, sd_m, np.inf), seen)

    def _fit_tilt(
        self, prior: np.ndarray, prior_sd: np.ndarray, frames: int, still: bool
    ) -> tuple[Float[np.ndarray, "frame 2"], Float[np.ndarray, "frame 2"]]:
        """A robust mean over upright bodies. People keep their lean, so frames add no certainty."""
        axis_m = (self._chain_m[:, _SHOULDER] - self._chain_m[:, _ANKLE]).mean(axis=1)
        length_m = np.linalg.norm(np.diff(self._chain_m, axis=1), axis=-1).sum(axis=1).mean(axis=-1)
        tilts = _tilt(axis_m)
        upright = (
            (np.linalg.norm(axis_m, axis=-1) > _UPRIGHT_STRAIGHTNESS * length_m)
            & np.all((tilts > _LOWEST_TILT) & (tilts < _HIGHEST_TILT), axis=-1)
            & self._seen[:, _SHOULDER]
            & self._seen[:, _HIP]
        )
        frame, tilts = self._frame[upright], tilts[upright]
        sd = _BODY_TILT_SD * np.where(self._seen[upright, _ANKLE, None], 1, 1.5)
        busy = np.unique(frame)
        counted = np.maximum(sum_around(np.ones((len(busy), 1)), busy, frames, still), 1)
        weight, prior_weight = sd**-2, prior_sd**-2
        for _ in range(4):
            sums = sum_around(np.stack([weight * tilts, weight], axis=-1), frame, frames, still)
            precision = sums[..., 1] / counted + prior_weight
            tilt = (sums[..., 0] / counted + prior_weight * prior) / precision
            weight, prior_weight = (
                _student(tilts - tilt[frame], sd),
                _student(tilt - prior, prior_sd),
            )
        return tilt, precision**-0.5


def _prior_tilt(shot: Shot) -> tuple[Float[np.ndarray, "2"], Float[np.ndarray, "2"], bool]:
    """Its mean and sd, and whether it holds for every frame as it is."""
    if shot.up is None:
        return _USUAL_TILT, _USUAL_TILT_SD, False
    holds = shot.still or len(shot.frames) == 1
    return _tilt(shot.up), np.full(2, np.hypot(shot.up_sd, 0 if holds else _MOVING_TILT_SD)), holds


def _student(miss: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The weight of a residual under Student's t with four degrees of freedom."""
    return 1 / (sd**2 + miss**2 / 4)


def _tilt(up: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 2"]:
    x, y, z = np.moveaxis(up, -1, 0)
    return np.stack([np.arctan2(-z, -y), np.arctan2(x, np.hypot(y, z))], axis=-1)


def _unit(vectors: Float[np.ndarray, "person 3"]) -> Float[np.ndarray, "person 3"]:
    return ratio(vectors, np.linalg.norm(vectors, axis=-1, keepdims=True))
