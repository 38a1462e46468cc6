"""Cameras in OpenCV's axes: x right, y down, z forward."""

import dataclasses
import math
from collections.abc import Callable

import flax.struct
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from mp3d_jax.geometry.distortion import bent_xy
from mp3d_jax.geometry.export import exportable

ASSUMED_FOV_DEG = 60.0
"""The field of view when nothing says otherwise, as in HG-RCNN."""


@exportable
@flax.struct.dataclass
class Camera:
    """What is known of a camera, with how far to trust it. None stands for "not known"."""

    focal_px: Float[ArrayLike, "*#batch 2"]
    centre_px: Float[ArrayLike, "*#batch 2"]
    distortion: Float[ArrayLike, " coefficient"] | None = None
    """OpenCV's k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, or the first few of them."""
    size_px: Float[ArrayLike, "*#batch 2"] | None = None
    """The image's width and height."""
    log_focal_sd: Float[ArrayLike, "*#batch"] | None = None
    up: Float[ArrayLike, "*#batch 3"] | None = None
    """The unit vector against gravity."""
    up_sd: Float[ArrayLike, "*#batch"] | None = None
    """In radians."""

    def rays(self, xy_px: Float[ArrayLike, "*batch joint 2"]) -> Float[Array, "*batch joint 2"]:
        """Camera-frame (x/z, y/z) of each image point."""
        rays = (xy_px - jnp.expand_dims(self.centre_px, -2)) / jnp.expand_dims(self.focal_px, -2)
        return rays if self.distortion is None else _undistort(rays, jnp.asarray(self.distortion))

    def project(self, cam_m: Float[ArrayLike, "*batch joint 3"]) -> Float[Array, "*batch joint 2"]:
        cam_m = jnp.asarray(cam_m)
        rays = cam_m[..., :2] / cam_m[..., 2:]
        rays = rays if self.distortion is None else _distort(rays, jnp.asarray(self.distortion))
        return rays * jnp.expand_dims(self.focal_px, -2) + jnp.expand_dims(self.centre_px, -2)


@dataclasses.dataclass(frozen=True)
class Calibration:
    """A measured camera, in pixels of the images that it was measured on."""

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """As in `Camera`. Empty if there is none."""
    size_px: tuple[int, int] | None = None
    """The width and height of those images, if known."""


def off_centre(cx: float, cy: float, width: int, height: int) -> bool:
    """Whether a principal point lies further from the middle than that of an uncropped image."""
    return max(abs(cx / width - 0.5), abs(cy / height - 0.5)) > 0.1


def image_centre(width: int, height: int) -> tuple[float, float]:
    """The default principal point."""
    return (width - 1) / 2, (height - 1) / 2


def focal_from_fov(fov_deg: float, width: int, height: int) -> float:
    """The focal length in pixels for which the longer side spans `fov_deg`."""
    return max(width, height) / 2 / math.tan(math.radians(fov_deg) / 2)


def fov_from_focal(focal_px: float, width: int, height: int) -> float:
    """The angle in degrees that the longer side spans."""
    return math.degrees(2 * math.atan(max(width, height) / 2 / focal_px))


def _distort(rays: Float[Array, "*batch 2"], lens: Float[Array, " n"]) -> Float[Array, "*batch 2"]:
    return jnp.stack(bent_xy(rays[..., 0], rays[..., 1], lens), -1)


def _undistort(
    bent: Float[Array, "*batch 2"], lens: Float[Array, " n"]
) -> Float[Array, "*batch 2"]:
    """By Newton's method. A point that no ray reaches gets a ray that comes close."""

    def solve(error: Callable[[Array], Array], start: Array) -> Array:
        def improve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            rays, gain = state
            miss, derivative = jax.linearize(error, rays)
            trial = rays - gain * _solve_pairs(derivative, miss)
            better = (error(trial) ** 2 - miss**2).sum(-1, keepdims=True) < 0
            return jnp.where(better, trial, rays), jnp.where(better, 1, gain / 4)

        return jax.lax.fori_loop(0, 16, improve, (start, jnp.ones_like(start[..., :1])))[0]

    return jax.lax.custom_root(lambda rays: _distort(rays, lens) - bent, bent, solve, _solve_pairs)


def _solve_pairs(
    linear: Callable[[Array], Array], target: Float[Array, "*batch 2"]
) -> Float[Array, "*batch 2"]:
    """Cramer's rule, for a map that acts on each point alone."""
    first, second = (linear(jnp.zeros_like(target).at[..., i].set(1)) for i in range(2))

    def cross(a: Array, b: Array) -> Array:
        return a[..., :1] * b[..., 1:] - a[..., 1:] * b[..., :1]

    determinant = cross(first, second)
    scaled = jnp.concatenate([cross(target, second), cross(first, target)], -1)
    return scaled / jnp.where(abs(determinant) > 1e-6, determinant, 1)
