"""`place`, `place_clip` and `least_squares`: broadcasting, and the choice of solver."""

import functools
import math
from collections.abc import Sequence
from typing import Any, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.placement.arguments import (
    PRIOR_LOG_FOCAL_SD,
    ArgumentError,
    CameraArguments,
    Pair,
    as_pair,
    batch_shape,
    joint_shape,
)
from mp3d_jax.placement.fits import coupled_fit, make_objective, plain_fit
from mp3d_jax.placement.flat import LeastSquares
from mp3d_jax.placement.losses import Loss
from mp3d_jax.placement.objective import NOISE
from mp3d_jax.placement.problem import Inputs, Settings
from mp3d_jax.placement.result import Placement
from mp3d_jax.placement.term import Term, Terms, as_terms

MAX_ITERATIONS = 100


def place(
    joints_image: ArrayLike,
    joints_root: ArrayLike,
    image_size: Pair,
    weights: ArrayLike | None = None,
    focal: ArrayLike | None = None,
    *,
    principal_point: Pair | None = None,
    prior_log_focal: ArrayLike | None = None,
    prior_log_focal_sd: ArrayLike = PRIOR_LOG_FOCAL_SD,
    skeleton: Skeleton | None = None,
    loss: Loss = "squared",
    max_iterations: int = MAX_ITERATIONS,
    terms: Terms = (),
    principal_point_sd: ArrayLike | None = None,
    aspect: ArrayLike | None = None,
    log_aspect_sd: ArrayLike | None = None,
    distortion: ArrayLike | Sequence | None = None,
) -> Placement:
    """Find the focal length and the translations under which 3D poses project onto 2D joints.

    Leading axes are independent scenes, and broadcast between all arguments. Someone with fewer
    than two distinct joints is put 5 m away, with a `depth_sd` as large.

    Args:
        joints_image: [..., person, joint, 2], in pixels.
        joints_root: [..., person, joint, 3], in metres along the camera's axes, from any origin.
        image_size: (width, height).
        weights: [..., person, joint], 1/σ in pixels. 0 masks a joint, as does a NaN in it.
            Without weights, one σ per scene is estimated from the residuals.
        focal: [...], in pixels. If given, it stays fixed.
        principal_point: (x, y); by default the image's centre.
        prior_log_focal: [...], the mean of ln f; by default 60 degrees over the longer side.
        prior_log_focal_sd: [...]; infinity removes the prior.
        skeleton: Names the joints, so that the first guess can use the torso alone.
        loss: "squared"; "robust" (Student's t per joint); or "unsquared" (HG-RCNN's Eq. 3).
        max_iterations: After these, the last estimate is returned with `converged` false.
        terms: Further residuals, the same for every scene: see `Term`.
        principal_point_sd: [...], in pixels. It frees the principal point, under that prior.
        aspect: [...], fy / fx; by default 1. `focal` is fx.
        log_aspect_sd: [...]. It frees the aspect ratio, under that prior on its logarithm.
        distortion: 4, 5, 8 or 12 coefficients of OpenCV's model, the same for every scene.
    """
    camera = CameraArguments(
        *(image_size, focal, principal_point, prior_log_focal, prior_log_focal_sd),
        *(principal_point_sd, aspect, log_aspect_sd, distortion),
    )
    joints = _arrays(joints_image, joints_root, weights)
    return _place(*joints, camera, as_terms(terms), None, skeleton, loss, max_iterations)


def place_clip(
    joints_image: ArrayLike,
    joints_root: ArrayLike,
    image_size: Pair,
    weights: ArrayLike | None = None,
    focal: ArrayLike | None = None,
    *,
    frame_correlation: ArrayLike = 0.5,
    principal_point: Pair | None = None,
    prior_log_focal: ArrayLike | None = None,
    prior_log_focal_sd: ArrayLike = PRIOR_LOG_FOCAL_SD,
    skeleton: Skeleton | None = None,
    loss: Loss = "squared",
    max_iterations: int = MAX_ITERATIONS,
    terms: Terms = (),
    principal_point_sd: ArrayLike | None = None,
    aspect: ArrayLike | None = None,
    log_aspect_sd: ArrayLike | None = None,
    distortion: ArrayLike | Sequence | None = None,
) -> Placement:
    """Like `place`, for [..., frame, person, joint, :] seen by one camera.

    `frame_correlation` is the share ρ of an error's variance that repeats in every frame, as a
    lifter's does. The n frames with people in them then say as much about the lens as
    n / (1 + (n - 1) ρ) independent ones: all n for ρ = 0, and never more than 1 / ρ.
    """
    camera = CameraArguments(
        *(image_size, focal, principal_point, prior_log_focal, prior_log_focal_sd),
        *(principal_point_sd, aspect, log_aspect_sd, distortion),
    )
    joints = _arrays(joints_image, joints_root, weights)
    return _place(
        *joints, camera, as_terms(terms), frame_correlation, skeleton, loss, max_iterations
    )


def least_squares(
    joints_image: ArrayLike,
    joints_root: ArrayLike,
    image_size: Pair,
    weights: ArrayLike | None = None,
    focal: ArrayLike | None = None,
    *,
    skeleton: Skeleton | None = None,
    loss: Loss = "squared",
    terms: Terms = (),
    **camera: Any,
) -> LeastSquares:
    """The cost that `place` minimises with these arguments, for one scene and any solver.

    It starts from the fit without terms. Without `weights`, the noise is no unknown of the problem:
    it is held at the value that `place` estimates.
    """
    lens, terms = CameraArguments(image_size, focal, **camera), as_terms(terms)
    joints = _arrays(joints_image, joints_root, weights)
    inputs, batch = _inputs(*joints, lens, None, skeleton, loss)
    if batch:
        raise ArgumentError(f"least_squares: expected one scene, received a batch of {batch}")
    settings = Settings(skeleton, loss, weights is None, MAX_ITERATIONS)
    objective = make_objective(inputs, lens.coefficients(), terms, settings)
    start = objective.start
    if weights is None:
        noise = _place(*joints, lens, terms, None, skeleton, loss, MAX_ITERATIONS).noise
        log_noise = jnp.log(jnp.maximum(noise**2, objective.least_variance)) / 2
        start = start._replace(shared=start.shared.at[NOISE].set(log_noise))
    return LeastSquares(objective, start)


def _arrays(image: Any, root: Any, weights: Any) -> tuple[Array, Array, Array | None]:
    """`jit` would take nested lists for many separate numbers."""
    return jnp.asarray(image), jnp.asarray(root), None if weights is None else jnp.asarray(weights)


@functools.partial(jax.jit, static_argnames=("skeleton", "loss", "max_iterations"))
def _place(
    joints_image: Array,
    joints_root: Array,
    weights: Array | None,
    camera: CameraArguments,
    terms: tuple[Term, ...],
    frame_correlation: Array | None,
    skeleton: Skeleton | None,
    loss: Loss,
    max_iterations: int,
) -> Placement:
    inputs, batch = _inputs(
        joints_image, joints_root, weights, camera, frame_correlation, skeleton, loss
    )
    settings = Settings(skeleton, loss, weights is None, max_iterations)

    def fit(inputs: Inputs) -> Placement:
        if camera.is_plain() and not terms:
            return plain_fit(inputs, settings)
        return coupled_fit(inputs, camera.coefficients(), terms, settings)

    if not batch:
        return fit(inputs)
    return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), jax.vmap(fit)(inputs))


def _inputs(
    joints_image: Array,
    joints_root: Array,
    weights: Array | None,
    camera: CameraArguments,
    frame_correlation: Array | None,
    skeleton: Skeleton | None,
    loss: Loss,
) -> tuple[Inputs, tuple[int, ...]]:
    """Checked and broadcast, with one axis for all scenes if there is a batch; and its shape."""
    axes = ("person", "joint") if frame_correlation is None else ("frame", "person", "joint")
    dtype = jnp.promote_types(jnp.result_type(joints_image, joints_root, float), jnp.float32)
    shape = joint_shape(joints_image, joints_root, axes, skeleton)
    if loss not in get_args(Loss):
        raise ArgumentError(f"loss: expected one of {get_args(Loss)}, received {loss!r}")

    def either(value: Any, default: float) -> Any:
        return default if value is None else value

    # Each argument with the shape that it has in one scene, in the order of `Inputs`.
    arguments = {
        "joints_image": (joints_image, (*shape, 2)),
        "joints_root": (joints_root, (*shape, 3)),
        "weights": (either(weights, 1.0), shape),
        "image_size": (as_pair("image_size", camera.image_size), (2,)),
        "principal_point": (camera.centre(), (2,)),
        "prior_log_focal" if camera.focal is None else "focal": (camera.prior_focal(), ()),
        "prior_log_focal_sd": (camera.prior_log_focal_sd if camera.focal is None else 0, ()),
        "principal_point_sd": (either(camera.principal_point_sd, 0.0), ()),
        "aspect": (either(camera.aspect, 1.0), ()),
        "log_aspect_sd": (either(camera.log_aspect_sd, 0.0), ()),
        "frame_correlation": (either(frame_correlation, 0.0), ()),
    }
    batch = batch_shape(arguments)
    scenes = (math.prod(batch),) if batch else ()
    values = (
        jnp.broadcast_to(jnp.asarray(value, dtype), batch + own).reshape(scenes + own)
        for value, own in arguments.values()
    )
    return Inputs(*values), batch
