"""What the picture itself says of the camera: its focal length, and the direction of gravity."""

import dataclasses

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mp3d_jax.geometry.cameras import Camera
from mp3d_jax.geometry.images import Letterbox, Region, Size, letterbox
from mp3d_jax.models.camera.from_pixels import LensNetwork
from mp3d_jax.models.convolution import clear_padding
from mp3d_jax.weights.folder import ModelFolder
from mp3d_jax.weights.registry import load_network

_CANVAS_PX = 640, 448
"""That of its training."""


class LensStage(nnx.Module):
    def __init__(self, lens: LensNetwork) -> None:
        self.lens = lens

    def letterbox(self, region: Region) -> tuple[Letterbox, Size]:
        return letterbox(region, _CANVAS_PX)

    def read(self, canvases: Float[Array, "batch height width 3"], views: Letterbox) -> Camera:
        """In the pixels of the images."""
        camera = self.lens(clear_padding(canvases, views.size_hw), views.size_hw)
        scale = jnp.diagonal(views.T_image_canvas[..., :2], axis1=-2, axis2=-1)
        size_px = jnp.round(scale * views.size_hw[:, ::-1])
        focal_px = camera.focal_px * scale.mean(axis=-1, keepdims=True)
        return dataclasses.replace(
            camera, focal_px=focal_px, centre_px=(size_px - 1) / 2, size_px=size_px
        )


def load_lens_stage(model: ModelFolder, dtype: DTypeLike) -> LensStage | None:
    return LensStage(load_network(model, "lens", dtype)) if "lens" in model.parts else None
