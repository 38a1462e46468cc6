"""What passes from the 2D stage to the 3D stage."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mp3d_jax.geometry.boxes import BODY_SHARE
from mp3d_jax.geometry.people import People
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


def without_duplicates(people: People, skeleton: Skeleton) -> People:
    """Best first, less anyone whose joints lie on those of someone better.

    Joints are compared, not boxes: two people who embrace have almost the same box.
    """
    boxes = people.box
    area = BODY_SHARE * np.prod(boxes[:, 2:] - boxes[:, :2], axis=-1)
    kept: list[int] = []
    for i in np.argsort(-people.score, kind="stable"):
        squared = np.sum((people.joints_image[kept] - people.joints_image[i]) ** 2, axis=-1)
        spread = 4 * oks_sigmas(skeleton) ** 2 * (area[kept, None] + area[i] + 1)
        weight = people.confidence[i] / max(people.confidence[i].sum(), 1e-6)
        if not np.any(np.exp(-squared / spread) @ weight > _DUPLICATE_OKS):
            kept.append(i)
    return people.take(np.array(kept, int))


def stray_joints(people: People, skeleton: Skeleton) -> Bool[np.ndarray, "person joint"]:
    """Joints much too far from the rest of the body to belong to it, such as a lost one at (0, 0).

    The body's size is taken from its limbs, since a face's joints lie close together.
    """
    limbs = (people.confidence > 0) & np.isin(skeleton.joints, LIMBS.joints)
    judged = limbs.sum(axis=-1) >= _FEWEST_LIMB_JOINTS
    xy_px, limbs = people.joints_image[judged], limbs[judged]
    middle = np.nanmedian(np.where(limbs[..., None], xy_px, np.nan), axis=1, keepdims=True)
    distance = np.linalg.norm(xy_px - middle, axis=-1)
    typical = np.nanmedian(np.where(limbs, distance, np.nan), axis=1, keepdims=True)
    stray = np.zeros(people.confidence.shape, bool)
    stray[judged] = distance > _STRAY_DISTANCES * typical
    return stray
