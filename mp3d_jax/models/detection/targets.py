"""Which anchors and proposals are trained on, and which person each of them should find."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from mp3d_jax.geometry.boxes import pairwise_iou
from mp3d_jax.models.detection.nms import top_k

_INSIDE_CROWD = 0.7
"""A box with more than this share of its area in a crowd region is not taken for background."""


class TrueBoxes(NamedTuple):
    """A slot holds a person, a crowd region, or neither."""

    boxes_xyxy: Float[Array, "*batch person 4"]
    is_person: Bool[Array, "*batch person"]
    is_crowd: Bool[Array, "*batch person"]


class Matches(NamedTuple):
    """A box that is neither positive nor negative is ignored."""

    person: Int[Array, "*batch box"]
    positive: Bool[Array, "*batch box"]
    negative: Bool[Array, "*batch box"]


def match(
    boxes_xyxy: Float[Array, "box 4"],
    valid: Bool[Array, " box"],
    truth: TrueBoxes,
    *,
    negative_below: float,
    positive_from: float,
    keep_closest: bool,
) -> Matches:
    """By IoU, in one image. `keep_closest` makes a person's best boxes positive, however poor."""
    iou = jnp.where(truth.is_person[:, None] & valid, pairwise_iou(truth.boxes_xyxy, boxes_xyxy), 0)
    highest = iou.max(axis=0)
    positive = highest >= positive_from
    if keep_closest:
        # Not `==`: XLA may compute the same IoU twice, and round it differently.
        closest = iou >= (1 - 1e-6) * iou.max(axis=1, keepdims=True)
        positive |= jnp.any(closest & (iou > 0), axis=0)
    covered = pairwise_iou(truth.boxes_xyxy, boxes_xyxy, over_b=True) > _INSIDE_CROWD
    in_crowd = jnp.any(covered & truth.is_crowd[:, None], axis=0)
    negative = valid & (highest < negative_below) & ~positive & ~in_crowd
    return Matches(iou.argmax(axis=0), positive, negative)


def sample(
    key: PRNGKeyArray, matches: Matches, count: int, most_positive: int
) -> tuple[Int[Array, " sample"], Matches]:
    """Random positives, then random negatives up to `count`: their indices, and their matches."""
    priority = jax.random.uniform(key, matches.positive.shape)
    count = min(count, len(priority))
    most_positive = min(most_positive, count)
    positives = top_k(jnp.where(matches.positive, priority, -1), most_positive)[1]
    negatives = top_k(jnp.where(matches.negative, priority, -1), count)[1]
    taken = jnp.minimum(matches.positive.sum(), most_positive)
    slot = jnp.arange(count)
    first = slot < taken
    index = jnp.concatenate([positives, negatives])[
        jnp.where(first, slot, most_positive + slot - taken)
    ]
    return index, Matches(matches.person[index], first, ~first & matches.negative[index])
