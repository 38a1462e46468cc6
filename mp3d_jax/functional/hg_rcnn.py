"""HG-RCNN's 2D stage: one network finds the boxes, and reads joints from the same features."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Float

from mp3d_jax.geometry.boxes import Detections
from mp3d_jax.geometry.images import Letterbox, Mipmap, Region, Size, letterbox
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.models.detection.pyramid import CANVAS_MULTIPLE, Pyramid
from mp3d_jax.models.hg_rcnn import HgRcnn

_SEEN_SHARPNESS = 0.1
"""The network has no output for a joint's presence, but a joint that it cannot see is diffuse."""


class TwoStage(nnx.Module):
    def __init__(self, network: HgRcnn) -> None:
        self.network = network
        self.skeleton = Skeleton(network.config.keypoints.joints)

    def letterbox(self, region: Region) -> tuple[Letterbox, Size]:
        """On one of five canvases: square, 4:3 or full, each way. The choice changes no result."""
        config = self.network.config.detector
        short, long = config.short_side_px, config.long_side_px
        view, _ = letterbox(region, (long, short))
        sides = short, min(-(-4 * short // 3), long), long
        height, width = (min(side for side in sides if side >= used) for used in view.size_hw)
        return view, (width + -width % CANVAS_MULTIPLE, height + -height % CANVAS_MULTIPLE)

    def __call__(
        self,
        images: Mipmap,
        canvases: Float[Array, "batch height width 3"],
        views: Letterbox,
        slots: int,
        min_score: ArrayLike,
    ) -> People:
        pyramid, found = self.detect(canvases, views)
        best = jax.tree.map(lambda x: x[:, :slots], found)
        people = self.read(self.network.pool(pyramid, best.boxes_xyxy_px), best, views)
        return people.replace(
            overflow=jnp.sum(found.valid & (found.scores >= min_score), -1) > slots
        )

    def detect(
        self, canvases: Float[Array, "batch height width 3"], views: Letterbox
    ) -> tuple[Pyramid, Detections]:
        """Best first, in the pixels of the canvases."""
        return self.network.find_boxes(canvases, views.size_hw)

    def read(
        self, pooled: Float[Array, "batch box 14 14 channel"], boxes: Detections, views: Letterbox
    ) -> People:
        joints = self.network.find_joints(pooled, boxes.boxes_xyxy_px)
        return People(
            jax.vmap(Letterbox.boxes_to_image)(views, boxes.boxes_xyxy_px),
            boxes.scores,
            jax.vmap(Letterbox.to_image)(views, joints.xy_px),
            (joints.sharpness >= _SEEN_SHARPNESS) * jnp.minimum(joints.sharpness, 1),
            boxes.valid,
        )
