"""Pinhole cameras in OpenCV's axes: x right, y down, z forward."""

import math

import flax.struct
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

ASSUMED_FOV_DEG = 60.0
"""The field of view when nothing says otherwise, as in HG-RCNN."""


@flax.struct.dataclass
class Pinhole:
    focal_px: Float[ArrayLike, "*#batch 2"]
    centre_px: Float[ArrayLike, "*#batch 2"]

    def rays(self, xy_px: Float[ArrayLike, "*batch joint 2"]) -> Float[Array, "*batch joint 2"]:
        """Camera-frame (x/z, y/z) of each image point."""
        return (xy_px - jnp.expand_dims(self.centre_px, -2)) / jnp.expand_dims(self.focal_px, -2)

    def project(self, cam_m: Float[ArrayLike, "*batch joint 3"]) -> Float[Array, "*batch joint 2"]:
        cam_m = jnp.asarray(cam_m)
        rays = cam_m[..., :2] / cam_m[..., 2:]
        return rays * jnp.expand_dims(self.focal_px, -2) + jnp.expand_dims(self.centre_px, -2)


def image_centre(width: int, height: int) -> tuple[float, float]:
    """The default principal point."""
    return (width - 1) / 2, (height - 1) / 2


def focal_from_fov(fov_deg: float, width: int, height: int) -> float:
    """The focal length in pixels for which the longer side spans `fov_deg`."""
    return max(width, height) / 2 / math.tan(math.radians(fov_deg) / 2)


def fov_from_focal(focal_px: float, width: int, height: int) -> float:
    """The angle in degrees that the longer side spans."""
    return math.degrees(2 * math.atan(max(width, height) / 2 / focal_px))
