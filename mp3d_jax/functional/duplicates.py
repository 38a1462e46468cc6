"""Who of the people found in one image is kept."""

import jax.numpy as jnp
from jaxtyping import ArrayLike

from mp3d_jax.geometry.boxes import BODY_SHARE, area
from mp3d_jax.geometry.oks import joint_similarity
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.models.detection.nms import unbeaten

MIN_SCORE = 0.25
_DUPLICATE_OKS = 0.7
_FEWEST_JOINTS = 4
"""An arm alone is no person."""


def without_duplicates(people: People, min_score: ArrayLike, skeleton: Skeleton) -> People:
    """Best first, less those who score too low and those whose joints lie on someone better's.

    Joints are compared, not boxes: two people who embrace have almost the same box.
    """
    enough = jnp.sum(people.confidence > 0, axis=-1) >= min(_FEWEST_JOINTS, len(skeleton))
    people = _best_first(people.replace(valid=people.valid & enough & (people.score >= min_score)))
    xy_px, own_px = people.joints_image, BODY_SHARE * area(people.box) + 0.5
    area_px = (own_px[:, None] + own_px) / 2
    # A box on a part of someone, such as one leg, cannot tell left from right.
    sides = xy_px, xy_px[:, skeleton.mirror]
    close = jnp.maximum(*(joint_similarity(xy_px[:, None], x, area_px, skeleton) for x in sides))
    weight = people.confidence / jnp.maximum(people.confidence.sum(axis=-1, keepdims=True), 1e-6)
    same = jnp.sum(close * weight[:, None], axis=-1) > _DUPLICATE_OKS
    people = _best_first(people.replace(valid=unbeaten(same, people.valid)))
    return people.replace(
        score=people.score * people.valid, confidence=people.confidence * people.valid[:, None]
    )


def _best_first(people: People) -> People:
    return people.take(jnp.argsort(jnp.where(people.valid, -people.score, 1), stable=True))
