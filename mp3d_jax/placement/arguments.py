"""Checks of the arguments' shapes: by hand, so that users get the same message as tests."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.cameras import ASSUMED_FOV_DEG, focal_from_fov
from mp3d_jax.geometry.skeletons import Skeleton

PRIOR_LOG_FOCAL_SD = 0.4
"""Two of these either side of 60 degrees span 29 to 104 degrees."""

Pair: TypeAlias = ArrayLike | Sequence
"""A tuple of two numbers or arrays [...], or one array [..., 2]."""


class ArgumentError(Mp3dError, ValueError):
    """An argument has the wrong shape or an unknown value."""


class CameraArguments(NamedTuple):
    image_size: Pair
    focal: ArrayLike | None
    principal_point: Pair | None = None
    prior_log_focal: ArrayLike | None = None
    prior_log_focal_sd: ArrayLike = PRIOR_LOG_FOCAL_SD
    principal_point_sd: ArrayLike | None = None
    aspect: ArrayLike | None = None
    log_aspect_sd: ArrayLike | None = None
    distortion: ArrayLike | Sequence | None = None

    def prior_focal(self) -> Array:
        if self.focal is not None:
            return jnp.asarray(self.focal)
        if self.prior_log_focal is not None:
            return jnp.exp(self.prior_log_focal)
        size = as_pair("image_size", self.image_size)
        return size.max(-1) * focal_from_fov(ASSUMED_FOV_DEG, 1, 1)

    def centre(self) -> Array:
        if self.principal_point is None:
            return (as_pair("image_size", self.image_size) - 1) / 2
        return as_pair("principal_point", self.principal_point)

    def coefficients(self) -> Float[Array, " coefficient"] | None:
        """Of the distortion, which OpenCV hands out as a row or a column."""
        if self.distortion is None:
            return None
        given = jnp.asarray(self.distortion, float)
        if given.squeeze().shape not in [(4,), (5,), (8,), (12,)]:
            expected = "4, 5, 8 or 12 of OpenCV's coefficients"
            raise ArgumentError(f"distortion: expected {expected}, received shape {given.shape}")
        return given.squeeze()

    def is_plain(self) -> bool:
        """Whether this is a pinhole with square pixels and a known principal point."""
        extras = self.principal_point_sd, self.aspect, self.log_aspect_sd, self.distortion
        return all(extra is None for extra in extras)


def joint_shape(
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


def as_pair(name: str, pair: Pair) -> Array:
    if isinstance(pair, tuple) and len(pair) == 2:
        return jnp.stack(jnp.broadcast_arrays(*map(jnp.asarray, pair)), -1)
    array = jnp.asarray(pair)
    if array.shape[-1:] != (2,):
        raise ArgumentError(f"{name}: expected a pair or [..., 2], received shape {array.shape}")
    return array


def batch_shape(arguments: dict[str, tuple[ArrayLike, tuple[int, ...]]]) -> tuple[int, ...]:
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
