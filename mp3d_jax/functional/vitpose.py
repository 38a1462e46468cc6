"""The top-down stage, with crops that are cut as ViTPose's were in its training."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mp3d_jax.functional.top_down import Crops, TopDown
from mp3d_jax.geometry.arrays import Values, namespace
from mp3d_jax.geometry.boxes import Detections
from mp3d_jax.geometry.crops import transform
from mp3d_jax.geometry.people import People


class VitPoseTopDown(TopDown):
    def crops(
        self,
        boxes: Detections,
        image_size_px: Int[Values, "*#batch 2"],
        turns: Int[Values, "*batch"],
    ) -> Crops:
        """In UDP, the padded box ends at the centres of the outer pixels, not at their edges."""
        crops = super().crops(boxes, image_size_px, turns)
        linear, offset = crops.T_image_crop[..., :2], crops.T_image_crop[..., 2:]
        size_px = np.array(self.crop_size(False), "f4")
        stretch = size_px / (size_px - 1)
        parts = [linear * stretch, offset - linear.sum(axis=-1, keepdims=True) / 2]
        T = namespace(linear).concatenate(parts, axis=-1)
        return crops._replace(T_image_crop=T, box_size_px=crops.box_size_px / stretch)

    def read(self, pixels: Float[Array, "batch height width 3"], crops: Crops) -> People:
        """What lies outside the image is black."""
        grid_px = jnp.indices(pixels.shape[2:0:-1], jnp.float32).T
        xy_px = jax.vmap(transform, (0, None))(crops.T_image_crop, grid_px)
        inside = (xy_px >= 0) & (xy_px <= crops.image_size_px[:, None, None] - 1)
        return super().read(pixels * inside.all(axis=-1, keepdims=True), crops)
