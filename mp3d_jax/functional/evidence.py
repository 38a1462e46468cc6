"""Which 2D joints to believe, and what else came with them."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mp3d_jax.geometry.rotations import facing, rotate, unit
from mp3d_jax.geometry.skeletons import LIMBS, Skeleton

_LEAST_CONFIDENCE = 0.05
"""The least that the lifter was trained with. Below it, tools write any position at all."""
_DOUBTFUL = 0.25
"""As a share of the person's best confidence."""
_FEWEST_LIMB_JOINTS = 8
_REACH, _DOUBTFUL_REACH = 6.0, 3.5
"""In typical distances from the body's middle: for someone standing, about 2.5 and 1.5 m."""


def believed(
    xy_px: Float[Array, "person joint 2"],
    confidence: Float[Array, "person joint"],
    skeleton: Skeleton,
) -> Float[Array, "person joint"]:
    """The confidence of each joint that can belong to its body, and 0 for the others."""
    # Many tools write a lost joint as (0, 0) or (-1, -1).
    lost = (xy_px == 0).all(-1) | (xy_px == -1).all(-1) | ~jnp.isfinite(xy_px).all(-1)
    confidence = jnp.where(lost | ~(confidence >= _LEAST_CONFIDENCE), 0, confidence)
    xy_px, weight = jax.lax.stop_gradient((jnp.where(lost[..., None], 0, xy_px), confidence))

    # The body's size is taken from its limbs, since a face's joints lie close together.
    limbs = weight * np.isin(skeleton.joints, LIMBS.joints)
    middle = _median(xy_px.mT, limbs[:, None])
    distance = jnp.linalg.norm(xy_px - middle[:, None], axis=-1)
    doubtful = weight < _DOUBTFUL * weight.max(-1, keepdims=True)
    reach = jnp.where(doubtful, _DOUBTFUL_REACH, _REACH) * _median(distance, limbs)[:, None]
    judged = doubtful | ((limbs > 0).sum(-1, keepdims=True) >= _FEWEST_LIMB_JOINTS)
    return jnp.where(judged & (distance > reach) & (reach > 0), 0, confidence)


def _median(values: Array, weights: Array) -> Array:
    """Weighted, along the last axis; 0 if there is no weight."""
    below = (weights[..., None, :] * (values[..., None, :] <= values[..., None])).sum(-1)
    total = weights.sum(-1)
    median = jnp.where(2 * below > total[..., None], values, jnp.inf).min(-1)
    return jnp.where(total > 0, median, 0)


def with_decoded(
    lifted_m: Float[Array, "person joint 3"],
    poses_view_m: Float[Array, "person joint 3"],
    rays: Float[Array, "person joint 2"],
    weight: Float[Array, "person joint"],
) -> Float[Array, "person joint 3"]:
    """MubyNet's own poses in the camera's axes, from any origin.

    A joint that is NaN keeps the lifter's offset from the nearest joint that is not.
    """
    seen = weight[..., None] > 0
    directions = unit(jnp.concatenate([jnp.where(seen, rays, 0), jnp.ones(seen.shape)], axis=-1))
    R_view_camera = facing(jnp.sum(seen * directions, axis=1) + jnp.array([0, 0, 1e-6]))
    known = jnp.isfinite(poses_view_m).all(axis=-1)
    poses_m = rotate(R_view_camera.mT, jnp.where(known[..., None], poses_view_m, 0))
    moves = jnp.where(known[..., None], poses_m - lifted_m, 0)
    gaps = jnp.sum((lifted_m[:, :, None] - lifted_m[:, None]) ** 2, axis=-1)
    nearest = jnp.where(known[:, None], gaps, jnp.inf).argmin(axis=-1)
    leader = jnp.where(known, jnp.arange(known.shape[1]), nearest)
    return lifted_m + jnp.take_along_axis(moves, leader[..., None], axis=1)
