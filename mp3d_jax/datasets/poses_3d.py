"""The 3D labels of the people in photos, as a lifter needs them."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float

from mp3d_jax.datasets.batches import Example
from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.person_crops import PersonCrops, people_in
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import LIMBS, STANDARD_SHOULDER_TO_ANKLE_M, Skeleton

_FEWEST_JOINTS = 4
_BODY_M = (0.1, 4.0)
_MOST_REPROJECTION_ERROR = 0.15
"""As a share of the person's size. A lens's distortion accounts for less."""


@dataclasses.dataclass(frozen=True)
class PosedCrops(PersonCrops):
    """Crops with `pose_labels`, which stay in the photo's camera however a crop is turned."""

    lifted: Skeleton

    def _example(self, photo: Photo, person: int, *cut: Any) -> Example:
        labels = pose_labels(photo, person, self.source, self.lifted)
        return super()._example(photo, person, *cut) | labels


def posed_people(photos: Iterable[Photo], source: Skeleton, target: Skeleton) -> list[Example]:
    """`pose_labels` of everyone who has some. Labels in other units or axes are refused."""
    people, sizes_m, errors, name = [], [], [], ""
    for photo in photos:
        for person in people_in(photo):
            labels = pose_labels(photo, person, source, target)
            if (both := labels["posed"] & (labels["confidence"] > 0)).sum() >= _FEWEST_JOINTS:
                assert photo.joints_camera_m is not None
                joints_m, name = photo.joints_camera_m[person], photo.name
                sizes_m.append(np.max(np.nanmax(joints_m, axis=0) - np.nanmin(joints_m, axis=0)))
                offsets = labels["undistortion"][both]
                extent = np.ptp(labels["rays"][both] - offsets, axis=0).max() + 1e-9
                errors.append(np.linalg.norm(offsets, axis=-1).mean() / extent)
                people.append(labels)
    if people and not _BODY_M[0] < np.median(sizes_m) < _BODY_M[1]:
        raise Mp3dError(
            f"The people in photos such as {name} measure about {np.median(sizes_m):.3g} m. "
            "Give their 3D joints in metres."
        )
    if people and np.median(errors) > _MOST_REPROJECTION_ERROR:
        raise Mp3dError(
            f"In photos such as {name}, the 3D joints do not project onto the 2D ones. Give them "
            "in the camera's frame (x right, y down, z forward), and check the intrinsics."
        )
    return people


def pose_labels(photo: Photo, person: int, source: Skeleton, target: Skeleton) -> Example:
    """One person, with the joints of `target`. Without 3D labels or a camera, none is `posed`.

    A lifter gives everyone the standard size, so the person is scaled to it about the camera,
    which leaves their picture as it is.
    """
    has_3d = photo.joints_camera_m is not None and photo.intrinsics_px is not None
    joints_m: Any = photo.joints_camera_m[person] if has_3d else np.zeros((len(source), 3))  # type: ignore[index]
    intrinsics_px: Any = photo.intrinsics_px if has_3d else np.array([1000, 1000, 0, 0])
    posed = np.isfinite(joints_m).all(axis=-1) & (joints_m[:, 2] > 0)
    posed &= posed.sum() >= _FEWEST_JOINTS
    joints_m = np.where(posed[:, None], joints_m, np.nan)
    labelled = photo.labelled[person]
    seen_rays = (photo.joints_px[person] - intrinsics_px[2:]) / intrinsics_px[:2]
    rays = np.where(posed[:, None], joints_m[:, :2] / joints_m[:, 2:], seen_rays)
    labels = {
        "rays": rays,
        "confidence": labelled,
        # From where the photo shows a joint to where a pinhole camera would.
        "undistortion": np.where(labelled[:, None], rays - seen_rays, 0),
        "joints_camera_m": np.nan_to_num(joints_m * _to_standard_size(joints_m, source)),
    }
    return {k: target.take_from(source, x.astype("f4"), axis=0) for k, x in labels.items()} | {
        "posed": target.take_from(source, posed, axis=0),
        "intrinsics_px": intrinsics_px.astype(np.float32),
    }


def _to_standard_size(joints_m: Float[np.ndarray, "joint 3"], skeleton: Skeleton) -> float:
    """1 for someone whose torso or legs are not labelled."""
    known = np.isin(LIMBS.joints, skeleton.joints)[:, None]
    limbs = np.where(known, LIMBS.take_from(skeleton, joints_m, axis=0), np.nan)
    shoulders, _, _, hips, knees, ankles = limbs.reshape(6, 2, 3)
    legs = np.linalg.norm(hips - knees, axis=-1) + np.linalg.norm(knees - ankles, axis=-1)
    length = np.linalg.norm(shoulders.mean(axis=0) - hips.mean(axis=0)) + legs.mean()
    return float(STANDARD_SHOULDER_TO_ANKLE_M / length) if length > 0 else 1.0
