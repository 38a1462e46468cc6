"""`lift_and_place`: from 2D joints to placed joints, with any lifter, as one pure function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from mp3d_jax.geometry.cameras import ASSUMED_FOV_DEG, focal_from_fov
from mp3d_jax.placement.api import PRIOR_LOG_FOCAL_SD, ArgumentError, Pair, Placement, _pair, place

_SHARED_ERROR = 1.5
"""A lifter errs in several joints at once, so each says less than it seems to."""


class PlacedPoses(NamedTuple):
    joints_camera: Float[Array, "*batch person joint 3"]
    """In metres: the lifted pose plus its translation."""
    placement: Placement
    lifted: Any
    """The lifter's answer in the last round."""


def lift_and_place(
    lift: Callable[[Array, Array], Any],
    joints_image: ArrayLike,
    confidence: ArrayLike,
    image_size: Pair,
    focal: ArrayLike | None = None,
    *,
    rounds: int = 5,
    through_solver: bool = True,
    principal_point: Pair | None = None,
    prior_log_focal: ArrayLike | None = None,
    prior_log_focal_sd: ArrayLike = PRIOR_LOG_FOCAL_SD,
    **options: Any,
) -> PlacedPoses:
    """Lift each person and place them, in turn, since a lifter's rays depend on the focal length.

    Args:
        lift: From rays (x/z, y/z) [..., person, joint, 2] and `confidence` to a pytree with
            `joints_root_m` [..., person, joint, 3] and `lateral_sd_m` [..., person, joint].
        joints_image: [..., person, joint, 2], in pixels.
        confidence: [..., person, joint]. 0 hides a joint, as does a NaN in it.
        image_size: (width, height).
        focal: [...], in pixels. If given, one round is enough.
        rounds: For a free focal length. The first lifts at the prior's.
        through_solver: If false, gradients treat the solver's answer as a constant.
        options: For `place`, as are the other keywords.
    """
    if rounds < 1:
        raise ArgumentError(f"rounds: expected 1 or more, received {rounds}")
    joints_image, confidence = jnp.asarray(joints_image), jnp.asarray(confidence)
    given = jnp.isfinite(joints_image).all(-1) & (confidence > 0)
    joints_image = jnp.where(given[..., None], joints_image, 0.0)
    confidence = jnp.where(given, confidence, 0.0)
    size = _pair("image_size", image_size)
    centre = (
        (size - 1) / 2 if principal_point is None else _pair("principal_point", principal_point)
    )

    def one_round(guess: Array) -> PlacedPoses:
        rays = (joints_image - centre[..., None, None, :]) / guess[..., None, None, None]
        lifted = lift(rays, confidence)
        pose_m = lifted.joints_root_m
        px_per_m = _extent(joints_image, confidence) / _extent(pose_m, confidence)
        weights = given / (_SHARED_ERROR * lifted.lateral_sd_m * px_per_m[..., None])
        arguments = {
            "joints_image": joints_image,
            "joints_root": pose_m,
            "image_size": size,
            "weights": weights,
            "focal": focal,
            "principal_point": centre,
            "prior_log_focal": prior_log_focal,
            "prior_log_focal_sd": prior_log_focal_sd,
        }
        fit = place(**arguments if through_solver else jax.lax.stop_gradient(arguments), **options)
        return PlacedPoses(pose_m + fit.translation[..., None, :], fit, lifted)

    if focal is not None:
        return one_round(jnp.asarray(focal))
    guess = size.max(-1) * focal_from_fov(ASSUMED_FOV_DEG, 1, 1)
    guess = guess if prior_log_focal is None else jnp.exp(prior_log_focal)

    def step(guess: Array, _: None) -> tuple[Array, PlacedPoses]:
        placed = one_round(guess)
        return placed.placement.focal.astype(guess.dtype), placed

    guess = jnp.broadcast_to(guess, joints_image.shape[:-3]).astype(float)
    return jax.tree.map(lambda x: x[-1], jax.lax.scan(step, guess, length=rounds)[1])


def _extent(
    joints: Float[Array, "*batch joint _axis"], weight: Float[Array, "*batch joint"]
) -> Float[Array, "*batch"]:
    """The spread of the given joints across the image, never quite 0."""
    share = (weight / jnp.maximum(weight.sum(-1, keepdims=True), 1e-9))[..., None]
    offsets = joints[..., :2] - (share * joints[..., :2]).sum(-2, keepdims=True)
    return jnp.sqrt((share * offsets**2).sum((-2, -1)) + 1e-6)
