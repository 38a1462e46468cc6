"""Cameras in OpenCV's axes: x right, y down, z forward."""

import dataclasses
import math

import flax.struct
import jax.numpy as jnp
from jaxtyping import Array, Float

from mp3d_jax.geometry.arrays import Unset, Values, ValuesOrNumbers, namespace
from mp3d_jax.geometry.distortion import distort, undistort
from mp3d_jax.geometry.serialisation import exportable

ASSUMED_FOV_DEG = 60.0
"""The field of view when nothing says otherwise, as in HG-RCNN."""


@exportable
@flax.struct.dataclass
class Camera:
    """What is known of a camera, with how far to trust it. None stands for "not known"."""

    focal_px: Float[ValuesOrNumbers, "*#batch 2"]
    centre_px: Float[ValuesOrNumbers, "*#batch 2"]
    distortion: Float[ValuesOrNumbers, "*#batch coefficient"] | None = None
    """OpenCV's k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, or the first few of them."""
    size_px: Float[ValuesOrNumbers, "*#batch 2"] | Unset = None
    """The image's width and height."""
    log_focal_sd: Float[ValuesOrNumbers, "*#batch"] | Unset = None
    up: Float[ValuesOrNumbers, "*#batch 3"] | Unset = None
    """The unit vector against gravity."""
    up_sd: Float[ValuesOrNumbers, "*#batch"] | Unset = None
    """In radians."""

    def rays(
        self, xy_px: Float[ValuesOrNumbers, "*batch joint 2"]
    ) -> Float[Array, "*batch joint 2"]:
        """Camera-frame (x/z, y/z) of each image point."""
        rays = (xy_px - jnp.expand_dims(self.centre_px, -2)) / jnp.expand_dims(self.focal_px, -2)
        return rays if self.distortion is None else undistort(rays, self.distortion)

    def project(self, cam_m: Float[Values, "*batch joint 3"]) -> Float[Values, "*batch joint 2"]:
        """It stays on the host if the points and the camera are NumPy arrays."""
        xp = namespace(cam_m, self.focal_px, self.centre_px)
        rays = cam_m[..., :2] / cam_m[..., 2:]
        rays = rays if self.distortion is None else distort(rays, self.distortion)
        return rays * xp.expand_dims(self.focal_px, -2) + xp.expand_dims(self.centre_px, -2)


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


def on_rays(rays: Float[Array, "*batch 2"], depth: Float[ValuesOrNumbers, "*#batch 1"]) -> Array:
    """The points at those depths."""
    return jnp.concatenate([rays, jnp.ones_like(rays[..., :1])], axis=-1) * depth
