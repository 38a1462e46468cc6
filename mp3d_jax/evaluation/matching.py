"""Which prediction stands for each labelled person of a frame: its slot, or −1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Match = Int[Array, " person"]

_VOTE_PX = 40
_VOTERS = slice(1, 14)
"""MuPoTS's scored joints, but for the head top."""


class Slots(NamedTuple):
    """A `PoseTable`, padded: the leading axes are one frame's slots, or frames and slots."""

    present: Bool[Array, "*slot"]
    scored: Bool[Array, "*slot joint"]
    joints_px: Float[Array, "*slot joint 2"]
    joints_mm: Float[Array, "*slot joint 3"]
    root_mm: Float[Array, "*slot 1 3"]
    occluded: Bool[Array, "*slot joint"]
    size_px: Float[Array, "*slot"]
    focal_px: Float[Array, "*slot"]

    @property
    def pose_mm(self) -> Float[Array, "*slot joint 3"]:
        return self.joints_mm - self.root_mm

    def take(self, match: Match) -> "Slots":
        taken = jax.tree.map(lambda values: values[match], self)
        return taken._replace(present=match >= 0)


def by_votes(true: Slots, found: Slots) -> Match:
    """MuPoTS's Setting 1: each in turn takes the free prediction with most joints near theirs."""
    near = jnp.all(jnp.abs(true.joints_px[:, None] - found.joints_px) < _VOTE_PX, axis=-1)
    votes = jnp.sum((near & jnp.any(found.joints_px != 0, axis=-1))[..., _VOTERS], axis=-1)

    def claim(free: Array, votes: Array) -> tuple[Array, Array]:
        match = jnp.where(jnp.any(votes * free), jnp.argmax(votes * free), -1)
        return free & (jnp.arange(len(free)) != match), match

    return jax.lax.scan(claim, found.present, votes * true.present[:, None])[1]


def by_pose(true: Slots, found: Slots) -> Match:
    """Setting 2: the same joints, by their distance in 3D with pelvises aligned."""
    voters = jnp.zeros_like(true.scored).at[:, _VOTERS].set(True)
    return _closest_first(_distances(true.pose_mm, found.pose_mm, voters), true, found)


def by_pose_with_reuse(true: Slots, found: Slots) -> Match:
    """Everyone takes the most similar pose, even if another has taken it."""
    cost = _of_pairs(_distances(true.pose_mm, found.pose_mm, true.scored), true, found)
    return jnp.where(jnp.isfinite(cost.min(axis=1)), cost.argmin(axis=1), -1)


def by_place(true: Slots, found: Slots) -> Match:
    """By distance in the image or, for predictions without 2D joints, in space."""
    in_image = _distances(true.joints_px, found.joints_px, true.scored)
    in_space = _distances(true.joints_mm, found.joints_mm, true.scored)
    return _closest_first(jnp.where(jnp.isnan(in_image), in_space, in_image), true, found)


def by_overlap(true: Slots, found: Slots) -> Match:
    """By distance in the image, up to half the person's size."""
    cost = _distances(true.joints_px, found.joints_px, true.scored) / true.size_px[:, None]
    return _closest_first(jnp.where(cost < 0.5, cost, jnp.inf), true, found)


def _distances(
    true: Float[Array, "person joint axis"],
    found: Float[Array, "slot joint axis"],
    counted: Bool[Array, "person joint"],
) -> Float[Array, "person slot"]:
    """Means over the joints that both have."""
    distances = jnp.linalg.norm(true[:, None] - found, axis=-1)
    return jnp.nanmean(jnp.where(counted[:, None], distances, jnp.nan), axis=-1)


def _of_pairs(cost: Float[Array, "person slot"], true: Slots, found: Slots) -> Array:
    return jnp.where(true.present[:, None] & found.present & ~jnp.isnan(cost), cost, jnp.inf)


def _closest_first(cost: Float[Array, "person slot"], true: Slots, found: Slots) -> Match:
    """In the order of the labels, someone who was missed would take a neighbour's prediction."""
    people, slots = (jnp.arange(count) for count in cost.shape)

    def pair(_: object, state: tuple[Array, Array]) -> tuple[Array, Array]:
        cost, match = state
        person, slot = jnp.unravel_index(cost.argmin(), cost.shape)
        match = jnp.where((people == person) & jnp.isfinite(cost.min()), slot, match)
        return jnp.where((people == person)[:, None] | (slots == slot), jnp.inf, cost), match

    start = _of_pairs(cost, true, found), jnp.full_like(people, -1)
    return jax.lax.fori_loop(0, min(cost.shape), pair, start)[1]
