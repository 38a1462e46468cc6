"""Losses on poses that are lifted and then placed, against the labels of `datasets.poses_3d`.

Poses are aligned at the mean of their labelled joints, since a dataset may lack the lifter's root.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from mp3d_jax.geometry.arrays import Values
from mp3d_jax.placement import lift_and_place
from mp3d_jax.training.losses import masked_mean
from mp3d_jax.training.recipe import Batch, Metrics

Joints = Float[Array, "batch joint 3"]
Mask = Bool[Values, "#batch joint"]

_FOCAL_PX = 1000.0
"""Any will do, since the inputs are rays."""
_FEWEST_SEEN = 4
_ERROR_BARS_WEIGHT = 0.003


class Placed(NamedTuple):
    lifted: Any
    joints_camera_m: Joints
    valid: Bool[Array, " batch"]
    """Enough joints were seen to place them."""


def place_each(
    lifter: Callable[[Array, Array], Any],
    rays: Float[ArrayLike, "batch joint 2"],
    confidence: Float[ArrayLike, "batch joint"],
) -> Placed:
    """Each person on their own, under their true camera. Gradients pass through the solver."""
    rays, confidence = jnp.asarray(rays), jnp.asarray(confidence)
    lifted = lifter(rays, confidence)
    placed = lift_and_place(
        lambda *_: jax.tree.map(lambda x: x[:, None], lifted),
        _FOCAL_PX * rays[:, None],
        confidence[:, None],
        (_FOCAL_PX, _FOCAL_PX),
        _FOCAL_PX,
        principal_point=(0.0, 0.0),
        max_iterations=6,
    )
    return Placed(lifted, placed.joints_camera[:, 0], (confidence > 0).sum(-1) >= _FEWEST_SEEN)


def metrics(placed: Placed, batch: Batch) -> Metrics:
    pose_m, root_share, placeable = _errors(placed, batch)
    return {
        "mpjpe_mm": 1000 * masked_mean(pose_m, batch["posed"]),
        "root_error_percent": 100 * masked_mean(jnp.minimum(root_share, 1), placeable),
    }


def loss(
    placed: Placed, rays: Array, confidence: Array, batch: Batch, root_weight: float
) -> tuple[Float[Array, ""], Metrics]:
    pose_m, root_share, placeable = _errors(placed, batch)
    # Bounded, since a few people who show hardly any joints would rule the gradient.
    root = masked_mean(0.2 * jnp.log1p(root_share / 0.2), placeable)

    # The lifter's error bars have to follow its new errors.
    joints_m, rays = jax.lax.stop_gradient((placed.joints_camera_m, rays))
    off_ray_m = jnp.abs(joints_m[..., :2] - rays * joints_m[..., 2:]).mean(axis=-1)
    depth_m, true_m = (_centre(x, batch["posed"])[:, 0, 2] for x in (joints_m, _truth(batch)))
    log_size = jnp.log(jnp.clip(depth_m / jnp.maximum(true_m, 1e-3), 0.5, 2))
    lateral = _laplace(off_ray_m, placed.lifted.lateral_sd_m)
    error_bars = masked_mean(lateral, (confidence > 0) & placeable[:, None])
    error_bars += masked_mean(_laplace(log_size, placed.lifted.log_size_sd), placeable)

    total = masked_mean(pose_m, batch["posed"]) + root_weight * root
    return total + _ERROR_BARS_WEIGHT * error_bars, metrics(placed, batch)


def drift_m(
    pose_m: Joints, teacher_m: Joints, posed: Mask, taught: Bool[Values, " joint"]
) -> Array:
    """The mean distance from a teacher's joints, of those that have no label."""
    return masked_mean(_aligned_distance(pose_m, teacher_m, posed & taught), taught & ~posed)


def _errors(placed: Placed, batch: Batch) -> tuple[Array, Array, Array]:
    """Of each joint in metres, of each place as a share of its distance, and who has a place."""
    truth_m, posed = _truth(batch), batch["posed"]
    found, true = (_centre(x, posed)[:, 0] for x in (placed.joints_camera_m, truth_m))
    share = _length(found - true) / jnp.maximum(_length(true), 0.1)
    pose_m = _aligned_distance(placed.lifted.joints_root_m, truth_m, posed)
    return pose_m, share, placed.valid & posed.any(axis=-1)


def _truth(batch: Batch) -> Joints:
    return jnp.asarray(batch["joints_camera_m"])


def _aligned_distance(a_m: Joints, b_m: Joints, shared: Mask) -> Float[Array, "batch joint"]:
    return _length(a_m - b_m - _centre(a_m - b_m, shared))


def _centre(joints_m: Joints, shared: Mask) -> Float[Array, "batch 1 3"]:
    return masked_mean(joints_m, jnp.asarray(shared)[..., None], axis=1)[:, None]


def _length(vectors: Array) -> Array:
    return jnp.sqrt(jnp.sum(vectors**2, axis=-1) + 1e-10)  # A norm has no gradient at 0.


def _laplace(error: Array, sd: Array) -> Array:
    return 2**0.5 * jnp.abs(error) / sd + jnp.log(sd)
