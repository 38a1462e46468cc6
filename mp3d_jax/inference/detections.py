"""What passes from the 2D stage to the 3D stage."""

import numpy as np
from jaxtyping import Bool

from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import LIMBS, Skeleton

_FEWEST_LIMB_JOINTS = 8
_STRAY_DISTANCES = 6
"""For someone standing, about 2.3 m from the hips."""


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
