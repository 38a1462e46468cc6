"""What one frame adds to a score: a sum and a count, so that padding adds nothing."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from mp3d_jax.evaluation.matching import Match, Slots

PCK_MM = 150
_AUC_THRESHOLDS_MM = np.arange(0, PCK_MM + 1, 5)
_LEVEL_MM = 150
"""Two people who are nearer in depth than this have no order."""


class Tally(NamedTuple):
    total: Array
    counted: Array


def mean(values: ArrayLike, where: Bool[Array, "..."]) -> Tally:
    values, where = jnp.broadcast_arrays(values, where)
    return Tally(jnp.sum(values, where=where), where.sum())


def percent(hits: Bool[Array, "..."], where: Bool[Array, "..."]) -> Tally:
    return mean(100 * hits, where)


def curve(hits: Bool[Array, "person joint threshold"], where: Bool[Array, "person joint"]) -> Tally:
    return jax.vmap(percent, in_axes=(-1, None))(hits, where)


def auc(errors_mm: Float[Array, "person joint"], where: Bool[Array, "person joint"]) -> Tally:
    return percent(errors_mm[..., None] < _AUC_THRESHOLDS_MM, where[..., None])


def lengths(
    offsets: Float[Array, "person joint _axis"], matched: Bool[Array, " person"]
) -> Float[Array, "person joint"]:
    """Someone who was missed is infinitely far off."""
    return jnp.where(matched[:, None], jnp.linalg.norm(offsets, axis=-1), jnp.inf)


@jax.vmap
def aligned(
    found: Float[Array, "joint 3"], true: Float[Array, "joint 3"], counted: Bool[Array, " joint"]
) -> Float[Array, "joint 3"]:
    """`found`, turned, scaled and moved to lie closest to `true`. Never mirrored."""
    where = counted[:, None]
    centre = jnp.mean(true, axis=0, where=where)
    found, true = (
        jnp.where(where, x - jnp.mean(x, axis=0, where=where), 0.0) for x in (found, true)
    )
    u, singular, vt = jnp.linalg.svd(jnp.nan_to_num(found).T @ true)
    signs = jnp.array([1.0, 1.0, jnp.sign(jnp.linalg.det(u @ vt))])
    scale = singular @ signs / jnp.maximum(jnp.sum(found**2), 1e-9)
    return scale * found @ (u * signs) @ vt + centre


def about_people(true: Slots, found: Slots, match: Match) -> dict[str, Tally]:
    """What the official scripts leave out. `match` gives no prediction twice."""
    paired = found.take(match)
    claimed = jnp.any(match[:, None] == jnp.arange(len(found.present)), axis=0)
    # Poses that are relative to the pelvis say nothing about where anyone is.
    placed = paired.present & jnp.any(paired.root_mm != 0, axis=(1, 2))
    placed &= jnp.any(true.root_mm != 0, axis=(1, 2))
    depth, true_depth = paired.root_mm[:, 0, 2], true.root_mm[:, 0, 2]
    ordered = placed[:, None] & placed & (true_depth[:, None] - true_depth > _LEVEL_MM)
    focal_error = 100 * jnp.abs(paired.focal_px / true.focal_px - 1)
    return {
        "people.found": percent(paired.present, true.present),
        "people.false": percent(~claimed, found.present),
        "people.depth_error_mm": mean(jnp.abs(depth - true_depth), placed),
        "people.depth_order": percent(depth[:, None] > depth, ordered),
        "people.focal_error": mean(focal_error, paired.present & ~jnp.isnan(focal_error)),
    }
