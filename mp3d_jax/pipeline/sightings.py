"""What passes from the 2D stage to the 3D stage."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mp3d_jax.geometry.boxes import BODY_SHARE
from mp3d_jax.geometry.skeletons import LIMBS, Skeleton, oks_sigmas

_DUPLICATE_OKS = 0.7
_FEWEST_LIMB_JOINTS = 8
_STRAY_DISTANCES = 6
"""For someone standing, about 2.3 m from the hips."""


class Boxes(NamedTuple):
    xyxy_px: Float[np.ndarray, "person 4"]
    scores: Float[np.ndarray, " person"]

    @property
    def longer_side_px(self) -> Float[np.ndarray, " person"]:
        return np.max(self.xyxy_px[:, 2:] - self.xyxy_px[:, :2], axis=-1)

    def where(self, kept: Bool[np.ndarray, " person"]) -> "Boxes":
        return Boxes(self.xyxy_px[kept], self.scores[kept])


class TooFewBoxes(Boxes):
    """Of a crowd that may be larger than the detector can count."""


@dataclasses.dataclass(frozen=True, eq=False)
class Sightings:
    """The people of one image, in 2D."""

    boxes_xyxy_px: Float[np.ndarray, "person 4"]
    scores: Float[np.ndarray, " person"]
    xy_px: Float[np.ndarray, "person joint 2"]
    confidence: Float[np.ndarray, "person joint"]
    """0 for a joint that was not seen."""
    poses_view_m: Float[np.ndarray, "_person _joint 3"] = dataclasses.field(
        default_factory=lambda: np.zeros((0, 0, 3))
    )
    """MubyNet's 3D poses, as a camera facing each person has them, or NaN. Others give no rows."""
    cut_short: bool = False
    """The crowd may be larger than the detector can count."""

    def __len__(self) -> int:
        return len(self.scores)

    @staticmethod
    def joined(images: Sequence["Sightings"]) -> "Sightings":
        columns: Any = map(np.concatenate, zip(*(x._rows for x in images), strict=True))
        return Sightings(*columns)

    @property
    def _rows(self) -> tuple[np.ndarray, ...]:
        return self.boxes_xyxy_px, self.scores, self.xy_px, self.confidence, self.poses_view_m

    def take(self, people: Int[np.ndarray, " kept"]) -> "Sightings":
        columns: Any = (x[people] if len(x) else x for x in self._rows)
        return dataclasses.replace(Sightings(*columns), cut_short=self.cut_short)

    def renamed(self, source: Skeleton, target: Skeleton) -> "Sightings":
        xy_px, confidence = (
            target.take_from(source, x, axis=1) for x in (self.xy_px, self.confidence)
        )
        poses_m = self.poses_view_m
        if poses_m.shape[1]:
            poses_m = target.take_from(source, poses_m, axis=1)
            poses_m[:, ~np.isin(target.joints, source.joints)] = np.nan
        return dataclasses.replace(self, xy_px=xy_px, confidence=confidence, poses_view_m=poses_m)


def without_duplicates(people: Sightings, skeleton: Skeleton) -> Sightings:
    """Best first, less anyone whose joints lie on those of someone better.

    Joints are compared, not boxes: two people who embrace have almost the same box.
    """
    boxes = people.boxes_xyxy_px
    area = BODY_SHARE * np.prod(boxes[:, 2:] - boxes[:, :2], axis=-1)
    kept: list[int] = []
    for i in np.argsort(-people.scores, kind="stable"):
        squared = np.sum((people.xy_px[kept] - people.xy_px[i]) ** 2, axis=-1)
        spread = 4 * oks_sigmas(skeleton) ** 2 * (area[kept, None] + area[i] + 1)
        weight = people.confidence[i] / max(people.confidence[i].sum(), 1e-6)
        if not np.any(np.exp(-squared / spread) @ weight > _DUPLICATE_OKS):
            kept.append(i)
    return people.take(np.array(kept, int))


def stray_joints(people: Sightings, skeleton: Skeleton) -> Bool[np.ndarray, "person joint"]:
    """Joints much too far from the rest of the body to belong to it, such as a lost one at (0, 0).

    The body's size is taken from its limbs, since a face's joints lie close together.
    """
    limbs = (people.confidence > 0) & np.isin(skeleton.joints, LIMBS.joints)
    judged = limbs.sum(axis=-1) >= _FEWEST_LIMB_JOINTS
    xy_px, limbs = people.xy_px[judged], limbs[judged]
    middle = np.nanmedian(np.where(limbs[..., None], xy_px, np.nan), axis=1, keepdims=True)
    distance = np.linalg.norm(xy_px - middle, axis=-1)
    typical = np.nanmedian(np.where(limbs, distance, np.nan), axis=1, keepdims=True)
    stray = np.zeros(people.confidence.shape, bool)
    stray[judged] = distance > _STRAY_DISTANCES * typical
    return stray
