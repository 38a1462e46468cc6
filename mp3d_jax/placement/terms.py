"""The built-in terms. Each is a residual function, and a function that makes a `Term` of it.

A residual in metres would be smallest for tiny people, and over a clip that pull would outweigh
any prior. So lengths are divided by the person's size.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from mp3d_jax.geometry.rotations import unit
from mp3d_jax.placement.arguments import ArgumentError
from mp3d_jax.placement.term import Estimate, Term

Numbers: TypeAlias = ArrayLike | Sequence

_SMALLEST_SD = 1e-4  # Stands in for 0.
_BLEND_M = 0.03
"""Feet whose heights differ by less than about this both count as the lowest."""
_JITTER_ALONG, _JITTER_ACROSS = 5e-4, 2e-5
"""Shares of someone's distance by which they may jitter along their ray and across it. Without
them, far people and fast cameras would make the motion too stiff to solve in float32."""


def reprojection(estimate: Estimate, joints_image: Array, weights: Array) -> Array:
    """Always part of the cost, under the chosen loss: [..., joint, 2]."""
    observed = jnp.where(estimate.given[..., None], joints_image, 0)
    return (estimate.joints_image - observed) * jnp.where(estimate.given, weights, 0)[..., None]


def focal_prior(focal: ArrayLike, log_sd: ArrayLike) -> Term:
    """A measurement of the focal length in pixels, which counts beside `prior_log_focal`."""
    return _separate(_focal_prior, {"focal": focal, "log_sd": log_sd})


def _focal_prior(estimate: Estimate, focal: Array, log_sd: Array) -> Array:
    return _prior(estimate, jnp.log(estimate.focal / focal), log_sd)


def body_size(mean: Numbers = 1.0, log_sd: Numbers = 0.06) -> Term:
    """Frees one factor on each person's pose, which a clip's frames share.

    Args:
        mean: One number, or [person]: the expected height over that of the pose.
        log_sd: Likewise, of its logarithm. The default suits adults of both sexes.
    """
    return _separate(_body_size, {"mean": mean, "log_sd": log_sd}, resizes=True)


def _body_size(estimate: Estimate, mean: Array, log_sd: Array) -> Array:
    _check("body_size", estimate.size.shape, mean=mean, log_sd=log_sd)
    return _prior(estimate, jnp.log(estimate.size / mean), log_sd)


def common_floor(
    feet: Sequence[int] | np.ndarray,
    *,
    sd_m: Numbers = 0.05,
    clearance_m: Numbers = 0.08,
    up: Numbers = (0.0, -1.0, 0.0),
    up_sd: ArrayLike = 0.5,
    camera_height: ArrayLike = 1.5,
    camera_height_sd: ArrayLike = 100.0,
    reach: ArrayLike = np.inf,
) -> Term:
    """Everyone's lowest given foot is on one plane, which in a clip needs a still camera.

    It adds the unknowns `floor_up`, a unit vector, and `camera_height`, in metres.

    Args:
        feet: Indices of joints.
        sd_m: One number, [person] or [frame, person]. Infinity lets someone leave the floor.
        clearance_m: Likewise: such a joint's height above the floor. The default is an ankle's.
        up: The expected direction against gravity, in the camera's frame.
        up_sd: Its standard deviation in radians.
        camera_height, camera_height_sd: The expected height above the floor, in metres.
        reach: Beyond about this many `sd_m`, the floor lets go of someone.
    """
    params = {"sd_m": sd_m, "clearance_m": clearance_m, "up": up, "up_sd": up_sd, "reach": reach}
    params |= {"height": camera_height, "height_sd": camera_height_sd}
    term = _separate(_floor_under(tuple(map(int, feet))), params)
    if term.params["up"].shape != (3,):
        raise ArgumentError(f"common_floor: expected up of shape (3,), received {np.shape(up)}")
    start = {"floor_up": unit(term.params["up"]), "camera_height": term.params["height"]}
    return dataclasses.replace(term, unknowns=start)


@functools.cache  # A new function would be compiled anew.
def _floor_under(feet: tuple[int, ...]) -> Callable[..., tuple[Array, ...]]:
    return functools.partial(_floor, feet=feet)


def _floor(
    estimate: Estimate,
    sd_m: Array,
    clearance_m: Array,
    up: Array,
    up_sd: Array,
    reach: Array,
    height: Array,
    height_sd: Array,
    feet: tuple,
) -> tuple[Array, ...]:
    joints = estimate.given.shape[-1]
    if not feet or not all(-joints <= foot < joints for foot in feet):
        raise ArgumentError(f"common_floor: expected feet among {joints} joints, received {feet}")
    _check("common_floor", estimate.present.shape, sd_m=sd_m, clearance_m=clearance_m)
    direction, camera_m = estimate.unknowns["floor_up"], estimate.unknowns["camera_height"]
    normal, given = unit(direction), estimate.given[..., feet]
    height_m = (estimate.joints_camera[..., feet, :] * normal).sum(-1) + camera_m
    height_m /= estimate.size[:, None]
    above_m = (lowest_shares(height_m, given) * height_m).sum(-1) - clearance_m
    miss = jnp.where(given.any(-1), above_m, 0) / jnp.maximum(sd_m, _SMALLEST_SD)
    return (
        miss * jax.lax.rsqrt(1 + (miss / reach) ** 2),
        _prior(estimate, normal - unit(up), up_sd),
        _prior(estimate, camera_m - height, height_sd),
        jnp.log((direction**2).sum()),  # Nothing else fixes its length.
    )


def lowest_shares(height_m: Array, among: ArrayLike = True) -> Array:
    """Weights that pick the lowest joint, smoothly."""
    return jax.nn.softmax(jnp.where(among, -height_m / _BLEND_M, -1e9))


def smooth_motion(times: Numbers, acceleration_sd: Numbers = 5.0) -> Term:
    """Each translation's acceleration is small, wherever someone is in three frames in a row.

    Args:
        times: [frame], in seconds. Frames are linked only where it rises.
        acceleration_sd: One number or [person], in m/s², in the camera's frame.
    """
    # Differences come first, because float32 cannot tell a clock's timestamps apart.
    steps = jnp.diff(times) if isinstance(times, jax.Array) else np.diff(np.atleast_1d(times))
    params = {"steps": steps, "sd": acceleration_sd}
    return dataclasses.replace(_separate(_acceleration, params), frames=3)


def _acceleration(estimate: Estimate, steps: Array, sd: Array) -> tuple[Array, Array]:
    if estimate.present.ndim != 2:
        raise ArgumentError("smooth_motion: expected a clip. Use place_clip.")
    if steps.shape != (max(len(estimate.present) - 1, 0),):
        frames = len(estimate.present)
        raise ArgumentError(f"smooth_motion: expected {frames} times, received {steps.size + 1}")
    _check("smooth_motion", estimate.size.shape, acceleration_sd=sd)
    # Depths are those under the prior's lens, or else the shortest lens would be the smoothest.
    stretch = jnp.array([1, 1, estimate.prior_focal / estimate.focal])
    position = estimate.translation * stretch / estimate.size[:, None]
    linked = estimate.present[1:] & estimate.present[:-1] & (steps > 0)[:, None]
    steps = jnp.where(steps > 0, steps, 1)[:, None, None]
    velocity = jnp.diff(position, axis=0) / steps
    acceleration = jnp.diff(velocity, axis=0) * 2 / (steps[1:] + steps[:-1])
    acceleration *= (linked[1:] & linked[:-1])[..., None]

    ray = unit(position[1:-1])
    along = (acceleration * ray).sum(-1, keepdims=True)
    jitter = (position[1:-1] * ray).sum(-1, keepdims=True) / (steps[1:] * steps[:-1])
    variance = jnp.clip(sd[..., None], _SMALLEST_SD, 1e9) ** 2
    return (
        along * jax.lax.rsqrt(variance + (_JITTER_ALONG * jitter) ** 2),
        (acceleration - along * ray) * jax.lax.rsqrt(variance + (_JITTER_ACROSS * jitter) ** 2),
    )


def _separate(residuals: Callable, params: dict[str, Numbers], resizes: bool = False) -> Term:
    """A term whose residuals each concern at most one person in one frame."""
    arrays = {name: jnp.asarray(value, float) for name, value in params.items()}
    return Term(residuals, arrays, frames=1, across_people=False, resizes=resizes)


def _prior(estimate: Estimate, error: Array, sd: Array | float) -> Array:
    return error * estimate.prior_weight / jnp.maximum(sd, _SMALLEST_SD)


def _check(term: str, shape: tuple[int, ...], **params: Array) -> None:
    for name, value in params.items():
        if value.shape != shape[len(shape) - value.ndim :]:
            expected = f"one number or the last axes of {shape} for {name}"
            raise ArgumentError(f"{term}: expected {expected}, received {value.shape}")
