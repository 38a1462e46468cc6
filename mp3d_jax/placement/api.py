"""`place` and `place_clip`: argument checks, broadcasting, and the result."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.cameras import ASSUMED_FOV_DEG, focal_from_fov
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.placement import terms
from mp3d_jax.placement.first_guess import first_guess
from mp3d_jax.placement.losses import Loss
from mp3d_jax.placement.problem import centroid_cam_m, given_joints, make_problem
from mp3d_jax.placement.solver import solve
from mp3d_jax.placement.uncertainty import log_standard_deviations

# The arguments' shapes are checked by hand below, so that users get the same message as tests.
Pair: TypeAlias = ArrayLike | Sequence
"""A tuple of two numbers or arrays [...], or one array [..., 2]."""

PRIOR_LOG_FOCAL_SD = 0.4
"""Two of these either side of 60 degrees span 29 to 104 degrees."""


class ArgumentError(Mp3dError, ValueError):
    """An argument has the wrong shape or an unknown value."""


class Placement(NamedTuple):
    """For a clip, the person axis is preceded by a frame axis."""

    focal: Float[Array, "*batch"]
    """In pixels."""
    translation: Float[Array, "*batch person 3"]
    """Where the origin of `joints_root` is in the camera's frame, in metres."""
    log_focal_sd: Float[Array, "*batch"]
    """The standard deviation of ln f; 0 if the focal length was given."""
    depth_sd: Float[Array, "*batch person"]
    """In metres, from the joints' noise and the lens. The poses' size is taken as true."""
    cost: Float[Array, "*batch"]
    """Half the sum of squared weighted residuals (or the chosen loss) and the prior's."""
    converged: Bool[Array, "*batch"]
    noise: Float[Array, "*batch"]
    """The estimated noise per coordinate in pixels; 1 if weights were given."""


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
    max_iterations: int = 100,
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
    """
    camera = _Camera(image_size, focal, principal_point, prior_log_focal, prior_log_focal_sd)
    joints = _arrays(joints_image, joints_root, weights)
    return _place(*joints, camera, None, skeleton, loss, max_iterations)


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
    max_iterations: int = 100,
) -> Placement:
    """Like `place`, for [..., frame, person, joint, :] seen by one camera.

    `frame_correlation` is the share ρ of an error's variance that repeats in every frame, as a
    lifter's does. The n frames with people in them then say as much about the lens as
    n / (1 + (n - 1) ρ) independent ones: all n for ρ = 0, and never more than 1 / ρ.
    """
    camera = _Camera(image_size, focal, principal_point, prior_log_focal, prior_log_focal_sd)
    joints = _arrays(joints_image, joints_root, weights)
    return _place(*joints, camera, frame_correlation, skeleton, loss, max_iterations)


def _arrays(image: Any, root: Any, weights: Any) -> tuple[Array, Array, Array | None]:
    """`jit` would take nested lists for many separate numbers."""
    return jnp.asarray(image), jnp.asarray(root), None if weights is None else jnp.asarray(weights)


class _Camera(NamedTuple):
    image_size: Pair
    focal: ArrayLike | None
    principal_point: Pair | None
    prior_log_focal: ArrayLike | None
    prior_log_focal_sd: ArrayLike


@functools.partial(jax.jit, static_argnames=("skeleton", "loss", "max_iterations"))
def _place(
    joints_image: Array,
    joints_root: Array,
    weights: Array | None,
    camera: _Camera,
    frame_correlation: Array | None,
    skeleton: Skeleton | None,
    loss: Loss,
    max_iterations: int,
) -> Placement:
    axes = ("person", "joint") if frame_correlation is None else ("frame", "person", "joint")
    dtype = jnp.promote_types(jnp.result_type(joints_image, joints_root, float), jnp.float32)
    shape = _joint_shape(joints_image, joints_root, axes, skeleton)
    if loss not in get_args(Loss):
        raise ArgumentError(f"loss: expected one of {get_args(Loss)}, received {loss!r}")

    size = _pair("image_size", camera.image_size).astype(dtype)
    centre = camera.principal_point
    if camera.focal is not None:
        prior_focal = camera.focal
    elif camera.prior_log_focal is not None:
        prior_focal = jnp.exp(camera.prior_log_focal)
    else:
        prior_focal = size.max(-1) * focal_from_fov(ASSUMED_FOV_DEG, 1, 1)
    # Each argument with the shape that it has in one scene, in the order of `scene` below.
    arguments = {
        "joints_image": (joints_image, (*shape, 2)),
        "joints_root": (joints_root, (*shape, 3)),
        "weights": (1 if weights is None else weights, shape),
        "image_size": (size, (2,)),
        "principal_point": (
            (size - 1) / 2 if centre is None else _pair("principal_point", centre),
            (2,),
        ),
        "prior_log_focal" if camera.focal is None else "focal": (prior_focal, ()),
        "prior_log_focal_sd": (camera.prior_log_focal_sd if camera.focal is None else 0, ()),
        "frame_correlation": (0 if frame_correlation is None else frame_correlation, ()),
    }
    batch = _batch_shape(arguments)

    def scene(*values: Array) -> Placement:
        image, root, weight, size, centre, prior_focal, prior_sd, correlation = values
        frames = given_joints(image, root, weight).any((-2, -1)).sum()
        evidence = 1 / (1 + jnp.maximum(frames - 1, 0) * correlation)
        # To the solver a clip is one scene, with everyone in every frame as a person of their own.
        flat = (math.prod(shape[:-1]), shape[-1])
        joints = image.reshape(*flat, 2), root.reshape(*flat, 3), weight.reshape(flat)
        problem = make_problem(*joints, centre, size.max(), prior_focal, prior_sd, evidence)
        params, pinned, converged = solve(
            first_guess(problem, skeleton),
            problem,
            loss=loss,
            estimate_noise=weights is None,
            max_iterations=max_iterations,
        )
        centroid_m = centroid_cam_m(params, problem)
        log_focal_sd, log_depth_sd = log_standard_deviations(params, pinned, problem, loss)
        return Placement(
            focal=prior_focal / params.lens,
            translation=(centroid_m - problem.centroid_m).T.reshape(*shape[:-1], 3),
            log_focal_sd=log_focal_sd,
            depth_sd=(centroid_m[2] * log_depth_sd).reshape(shape[:-1]),
            cost=terms.cost(params, problem, loss),
            converged=converged,
            noise=jnp.sqrt(params.variance),
        )

    scenes = (math.prod(batch),) if batch else ()
    values = [
        jnp.broadcast_to(jnp.asarray(value, dtype), batch + own).reshape(scenes + own)
        for value, own in arguments.values()
    ]
    if not batch:
        return scene(*values)
    return jax.tree.map(lambda x: x.reshape(batch + x.shape[1:]), jax.vmap(scene)(*values))


def _joint_shape(
    joints_image: Array, joints_root: Array, axes: tuple[str, ...], skeleton: Skeleton | None
) -> tuple[int, ...]:
    """The lengths of `axes`, on which both sets of joints must agree."""
    if joints_image.ndim <= len(axes) or joints_image.shape[-1] != 2:
        expected = f"[..., {', '.join(axes)}, 2]"
        raise ArgumentError(f"joints_image: expected {expected}, received {joints_image.shape}")
    shape = joints_image.shape[-len(axes) - 1 : -1]
    if joints_root.shape[-len(axes) - 1 :] != (*shape, 3):
        expected = f"[..., {', '.join(map(str, shape))}, 3] to match joints_image"
        raise ArgumentError(f"joints_root: expected {expected}, received {joints_root.shape}")
    if skeleton is not None and len(skeleton) != shape[-1]:
        raise ArgumentError(f"skeleton: expected {shape[-1]} joints, received {len(skeleton)}")
    return shape


def _pair(name: str, pair: Pair) -> Array:
    if isinstance(pair, tuple) and len(pair) == 2:
        return jnp.stack(jnp.broadcast_arrays(*map(jnp.asarray, pair)), -1)
    array = jnp.asarray(pair)
    if array.shape[-1:] != (2,):
        raise ArgumentError(f"{name}: expected a pair or [..., 2], received shape {array.shape}")
    return array


def _batch_shape(arguments: dict[str, tuple[ArrayLike, tuple[int, ...]]]) -> tuple[int, ...]:
    """The leading axes to which all arguments broadcast."""
    batch: tuple[int, ...] = ()
    for name, (value, own) in arguments.items():
        try:
            full = jnp.broadcast_shapes(batch + own, jnp.shape(value))
        except ValueError:
            full = None
        if full is None or full[len(full) - len(own) :] != own:
            expected = f"a shape that broadcasts to {batch + own}"
            raise ArgumentError(f"{name}: expected {expected}, received {jnp.shape(value)}")
        batch = full[: len(full) - len(own)]
    return batch
