"""Each person's next box from their last joints, and who of a frame's people is there twice."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mp3d_jax.geometry.boxes import BODY_SHARE, area, longer_side, pairwise_iou
from mp3d_jax.geometry.oks import joint_similarity
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton

_SEEN = 0.1
"""The confidence from which a joint moves its box."""
_MARGINS = 0.03, 0.25
"""The least and the most room between the joints and their box, as shares of its longer side."""
_SAME = 0.5
"""The share of someone's joints that lie on another's, or the IoU, from which the two are one."""


class Tracks(NamedTuple):
    """The people of one frame, and how far each has moved since the frame before."""

    people: People
    step_px: Float[np.ndarray, "person 2"]

    @staticmethod
    def at_rest(people: People) -> "Tracks":
        return Tracks(people.replace(camera=None, overflow=None), np.zeros((len(people), 2), "f4"))

    def take(self, index: np.ndarray) -> "Tracks":
        return Tracks(self.people.take(index), self.step_px[index])

    def __add__(self, other: "Tracks") -> "Tracks":  # type: ignore[override]
        people = People.concatenate([self.people, other.people])
        return Tracks(people, np.vstack([self.step_px, other.step_px]))

    def ahead(self) -> People:
        """Where they will be after one more step."""
        box, xy_px = self.people.box, self.people.joints_image
        return self.people.replace(
            box=box + np.tile(self.step_px, 2), joints_image=xy_px + self.step_px[:, None]
        )


def moved(before: People, now: People, size_px: tuple[int, int]) -> Tracks:
    """The same people a frame later, in boxes whose edges have moved as their joints did.

    So a box keeps the room that the detector left for hair, hands and feet.
    """
    seen = now.confidence > _SEEN
    both = seen & (before.confidence > _SEEN)
    box = before.box + _bounds(now.joints_image, both) - _bounds(before.joints_image, both)
    bounds, outward = _bounds(now.joints_image, seen), np.array([-1, -1, 1, 1], "f4")
    least, most = (share * longer_side(bounds)[:, None] for share in _MARGINS)
    box = bounds + outward * np.clip(outward * (box - bounds), least, most)
    box = np.clip(box, 0, np.array(2 * size_px, "f4"))
    weight = (both * now.confidence)[..., None]
    step_px = (weight * (now.joints_image - before.joints_image)).sum(1) / (weight.sum(1) + 1e-6)
    valid = now.valid & (seen.sum(-1) > 2)
    return Tracks(now.replace(box=box, valid=valid), step_px)


def lies_on(a: People, b: People, skeleton: Skeleton) -> Bool[np.ndarray, "a b"]:
    """Whether most joints of each of `a` are joints of each of `b`, with sides swapped or not."""
    own_px = BODY_SHARE * np.maximum(area(a.box)[:, None], area(b.box))
    weight = a.confidence / (a.confidence.sum(-1, keepdims=True) + 1e-6)
    shares = [
        joint_similarity(a.joints_image[:, None], b.joints_image[:, order], own_px, skeleton)
        * (b.confidence[:, order] > 0)
        for order in (np.arange(len(skeleton)), skeleton.mirror)
    ]
    return np.sum(np.maximum(*shares) * weight[:, None], axis=-1) > _SAME


def same_boxes(
    a_px: Float[np.ndarray, "a 4"], b_px: Float[np.ndarray, "b 4"]
) -> Bool[np.ndarray, "a b"]:
    """Each box is paired at most once, since two people may have nearly the same."""
    iou = pairwise_iou(a_px, b_px)
    best = np.maximum(iou.max(0, initial=0), iou.max(1, keepdims=True, initial=0))
    return (iou == best) & (iou > _SAME)


def distinct(
    people: People, favour: Float[np.ndarray, " person"], skeleton: Skeleton
) -> Bool[np.ndarray, " person"]:
    """Everyone once. Of a whole person and a part of them, the whole has more joints to show."""
    same, kept = lies_on(people, people, skeleton), np.zeros(len(people), bool)
    for i in np.argsort(-favour * people.confidence.sum(-1), kind="stable"):
        kept[i] = not np.any((same[i] | same[:, i]) & kept)
    return kept


def _bounds(xy_px: np.ndarray, mask: np.ndarray) -> Float[np.ndarray, "person 4"]:
    """Zeros where there is no joint."""
    low = np.min(xy_px, axis=1, where=mask[..., None], initial=np.inf)
    high = np.max(xy_px, axis=1, where=mask[..., None], initial=-np.inf)
    return np.where(mask.any(-1, keepdims=True), np.hstack([low, high]), 0)
