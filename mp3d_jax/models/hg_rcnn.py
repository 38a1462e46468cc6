"""HG-RCNN's 2D network (Dabral et al., 3DV 2019): Faster R-CNN, and a keypoint head on its boxes.

Here and in its callers, integers are pixel centres. Its parts count from the image's corner.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Shaped

from mp3d_jax.geometry.boxes import Detections
from mp3d_jax.models.detection.faster_rcnn import FasterRcnn, FasterRcnnConfig
from mp3d_jax.models.detection.pyramid import Pyramid
from mp3d_jax.models.detection.roi_align import roi_align
from mp3d_jax.models.keypoints.bicubic_argmax import bicubic_argmax
from mp3d_jax.models.keypoints.heatmaps import soft_argmax
from mp3d_jax.models.keypoints.roi_head import BINS, CELLS, RoiHead, RoiHeadConfig

CENTRE_FROM_CORNER_PX = 0.5
"""Add this to a position to count it from the image's corner."""


@dataclasses.dataclass(frozen=True)
class HgRcnnConfig:
    detector: FasterRcnnConfig = dataclasses.field(default_factory=FasterRcnnConfig)
    keypoints: RoiHeadConfig = dataclasses.field(default_factory=RoiHeadConfig)


class BoxJoints(NamedTuple):
    xy_px: Float[Array, "*box joint 2"]
    xy_cells: Float[Array, "*box joint 2"]
    """The same in the heatmap, which is what the paper's lifter reads."""
    sharpness: Float[Array, "*box joint"]
    """The probability that the heatmap holds around its peak."""


class HgRcnn(nnx.Module):
    def __init__(self, config: HgRcnnConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        self.detector = FasterRcnn(config.detector, dtype=dtype, rngs=rngs)
        self.keypoints = RoiHead(config.detector.channels, config.keypoints, dtype=dtype, rngs=rngs)

    def __call__(
        self,
        images: Shaped[Array, "batch height width 3"],
        size_hw: Int[Array, "batch 2"],
        people: int,
    ) -> tuple[Detections, BoxJoints]:
        """The best `people` boxes of each image and their joints, as one program."""
        pyramid, found = self.find_boxes(images, size_hw)
        found = jax.tree.map(lambda x: x[:, :people], found)
        return found, self.find_joints(self.pool(pyramid, found.boxes_xyxy_px), found.boxes_xyxy_px)

    def find_boxes(
        self, images: Shaped[Array, "batch height width 3"], size_hw: Int[Array, "batch 2"]
    ) -> tuple[Pyramid, Detections]:
        """Each RGB image is `size_hw` large, at the top left of a canvas of multiples of 32."""
        pyramid = self.detector.features(images, size_hw)
        found = jax.lax.stop_gradient(self.detector.detect(pyramid))
        boxes_px = found.boxes_xyxy_px - CENTRE_FROM_CORNER_PX
        return pyramid, Detections(boxes_px, found.scores, found.valid)

    @staticmethod
    def pool(
        pyramid: Pyramid, boxes_xyxy_px: Float[Array, "batch box 4"]
    ) -> Float[Array, "batch box 14 14 channel"]:
        pool = functools.partial(roi_align, bins=BINS)
        return jax.vmap(pool)(pyramid, boxes_xyxy_px + CENTRE_FROM_CORNER_PX)

    def heatmaps(
        self, pooled: Float[Array, "*box 14 14 channel"]
    ) -> Float[Array, "*box joint 56 56"]:
        """Logits."""
        logits = self.keypoints(pooled.reshape(-1, *pooled.shape[-3:]))
        return logits.reshape(*pooled.shape[:-3], *logits.shape[1:])

    def find_joints(
        self, pooled: Float[Array, "*box 14 14 channel"], boxes_xyxy_px: Float[Array, "*box 4"]
    ) -> BoxJoints:
        """With soft-argmax decoding, a loss on these reaches the head and the trunk."""
        logits = self.heatmaps(pooled)
        corner = boxes_xyxy_px[..., None, :2]
        size_px = jnp.maximum(boxes_xyxy_px[..., None, 2:] - corner, 1)
        xy_cells, sharpness = soft_argmax(logits)
        if self.config.keypoints.decoding == "bicubic_argmax":
            maps = jax.lax.stop_gradient(logits.reshape(-1, *logits.shape[-3:]))
            shares = bicubic_argmax(maps, jnp.ceil(size_px).astype(jnp.int32).reshape(-1, 2))
            xy_cells = CELLS * shares.reshape(xy_cells.shape) - 0.5
        return BoxJoints(corner + (xy_cells + 0.5) / CELLS * size_px, xy_cells, sharpness)
