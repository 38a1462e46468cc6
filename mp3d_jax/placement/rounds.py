"""`lift_and_place`: from 2D joints to placed joints, with any lifter, as one pure function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from mp3d_jax.geometry.cameras import Camera
from mp3d_jax.geometry.serialisation import exportable
from mp3d_jax.placement.api import place, place_clip
from mp3d_jax.placement.arguments import ArgumentError, CameraArguments, Pair
from mp3d_jax.placement.result import Placement

ROUNDS = 5
_SHARED_ERROR = 1.5
"""A lifter errs in several joints at once, so each says less than it seems to."""


@exportable
class PlacedPoses(NamedTuple):
    joints_camera: Float[Array, "*batch person joint 3"]
    """In metres: the lifted pose at its size, plus its translation."""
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
    rounds: int = ROUNDS,
    through_solver: bool = True,
    clip: bool = False,
    **options: Any,
) -> PlacedPoses:
    """Lift each person and place them, in turn, since a lifter's rays depend on the camera.

    Args:
        lift: From rays (x/z, y/z) [..., person, joint, 2] and `confidence` to a named tuple with
            `joints_root_m` [..., person, joint, 3] and `lateral_sd_m` [..., person, joint].
        joints_image: [..., person, joint, 2], in pixels.
        confidence: [..., person, joint]. 0 hides a joint, as does a NaN in it.
        image_size: (width, height).
        focal: [...], in pixels.
        rounds: The first lifts under the prior's camera. A known camera takes only that one.
        through_solver: If false, gradients treat the solver's answer as a constant.
        clip: The axis before `person` counts the frames of one camera, as in `place_clip`.
        options: For `place` or `place_clip`.
    """
    joints_image, confidence = jnp.asarray(joints_image), jnp.asarray(confidence)
    axes = 3 if clip else 2
    if rounds < 1:
        raise ArgumentError(f"rounds: expected 1 or more, received {rounds}")
    if confidence.ndim < axes or joints_image.shape != (*confidence.shape, 2):
        raise ArgumentError(
            f"joints_image and confidence: expected [..., {'frame, ' * clip}person, joint] with "
            f"and without a last axis of 2, received {joints_image.shape} and {confidence.shape}"
        )
    given = jnp.isfinite(joints_image).all(-1) & (confidence > 0)
    joints_image = jnp.where(given[..., None], joints_image, 0.0)
    confidence = jnp.where(given, confidence, 0.0)
    lens = {name: value for name, value in options.items() if name in CameraArguments._fields}
    camera = CameraArguments(image_size, focal, **lens)

    def one_round(guess: tuple[Array, ...]) -> PlacedPoses:
        fx, aspect, cx, cy = (jnp.expand_dims(x, tuple(range(1 - axes, 0))) for x in guess)
        focal_px, centre_px = jnp.stack([fx, fx * aspect], -1), jnp.stack([cx, cy], -1)
        rays = Camera(focal_px, centre_px, camera.coefficients()).rays(joints_image)
        lifted = lift(rays, confidence)
        pose_m, weights = lifted.joints_root_m, joint_weights(lifted, joints_image, confidence)
        solve = place_clip if clip else place
        fit = solve(joints_image, pose_m, image_size, weights, focal, **options)
        fit = fit if through_solver else jax.lax.stop_gradient(fit)
        size = (fit.size[..., None, :] if clip else fit.size)[..., None, None]
        return PlacedPoses(size * pose_m + fit.translation[..., None, :], fit, lifted)

    def as_guess(focal: Array, aspect: ArrayLike, centre: Array) -> tuple[Array, ...]:
        parts = focal, aspect, centre[..., 0], centre[..., 1]
        return tuple(jnp.full(confidence.shape[:-axes], x, joints_image.dtype) for x in parts)

    def step(guess: tuple[Array, ...], _: None) -> tuple[tuple[Array, ...], PlacedPoses]:
        placed = one_round(guess)
        fit = placed.placement
        return as_guess(fit.focal, fit.aspect, fit.principal_point), placed

    aspect = 1.0 if camera.aspect is None else camera.aspect
    guess = as_guess(camera.prior_focal(), aspect, camera.centre())
    if focal is not None and camera.principal_point_sd is None and camera.log_aspect_sd is None:
        return one_round(guess)
    return jax.tree.map(lambda x: x[-1], jax.lax.scan(step, guess, length=rounds)[1])


def joint_weights(
    lifted: Any, joints_px: Float[Array, "*batch joint 2"], confidence: Float[Array, "*batch joint"]
) -> Float[Array, "*batch joint"]:
    """For `place`: one over a lifter's errors, at the scale of each person's image."""
    share = (confidence / confidence.sum(-1, keepdims=True).clip(min=1e-9))[..., None]

    def extent(xy: Array) -> Array:
        offsets = xy - (share * xy).sum(-2, keepdims=True)
        return ((share * offsets**2).sum((-2, -1)) + 1e-6) ** 0.5

    given, px_per_m = confidence > 0, extent(joints_px) / extent(lifted.joints_root_m[..., :2])
    return given / (_SHARED_ERROR * jnp.where(given, lifted.lateral_sd_m, 1) * px_per_m[..., None])
