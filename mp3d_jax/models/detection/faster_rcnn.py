"""Faster R-CNN with a feature pyramid, for people alone. Pixels count from the image's corner."""

import dataclasses
import functools

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int, Shaped

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.boxes import Detections
from mp3d_jax.models.backbones.resnet import RESNET_50, ResNet, ResNetConfig
from mp3d_jax.models.convolution import clear_padding
from mp3d_jax.models.detection import box_coding
from mp3d_jax.models.detection.nms import best, survivors
from mp3d_jax.models.detection.pyramid import CANVAS_MULTIPLE, Fpn, Pyramid, padded_size
from mp3d_jax.models.detection.roi_align import roi_align
from mp3d_jax.models.detection.rpn import RpnHead, propose
from mp3d_jax.models.layers import Dense, normalise_rgb

BOX_BINS = 7
_LOWEST_SCORE = 0.05
_NMS_IOU = 0.5


@dataclasses.dataclass(frozen=True)
class FasterRcnnConfig:
    """The defaults are those of torchvision's Keypoint R-CNN."""

    trunk: ResNetConfig = RESNET_50
    channels: int = 256
    """Of the pyramid and the proposal head."""
    box_head_width: int = 1024
    proposals: int = 1000
    """For each image at inference."""
    short_side_px: int = 800
    """What an image is scaled to at inference, unless that makes it longer than `long_side_px`."""
    long_side_px: int = 1333

    def __post_init__(self) -> None:
        if len(self.trunk.depths) != 4:
            raise Mp3dError(f"The trunk has depths {self.trunk.depths}. Give four stages.")
        sizes = self.channels, self.box_head_width, self.proposals, self.short_side_px
        if min(sizes) < 1 or self.long_side_px < self.short_side_px:
            raise Mp3dError(
                f"{self} is no detector. Keep sizes above 0, and the long side the longer."
            )


class BoxHead(nnx.Module):
    def __init__(self, channels: int, width: int, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        dense = functools.partial(Dense, dtype=dtype, rngs=rngs)
        self.hidden = nnx.List([dense(BOX_BINS**2 * channels, width), dense(width, width)])
        # At a width of 1024, these are Detectron's standard deviations of 0.01 and 0.001.
        self.logits = dense(width, 2, gain=0.32)
        self.deltas = dense(width, 4, gain=0.032)

    def __call__(
        self, pooled: Float[Array, "*box 7 7 channel"]
    ) -> tuple[Float[Array, "*box"], Float[Array, "*box 4"]]:
        """The log odds of a person against background, and the deltas to that person's box."""
        x = pooled.reshape(*pooled.shape[:-3], -1)
        for layer in self.hidden:
            x = jax.nn.relu(layer(x))
        logits = self.logits(x)
        return logits[..., 1] - logits[..., 0], self.deltas(x)


class FasterRcnn(nnx.Module):
    def __init__(self, config: FasterRcnnConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        self.trunk = ResNet(config.trunk, dtype=dtype, rngs=rngs)
        self.fpn = Fpn(config.trunk.channels, config.channels, dtype=dtype, rngs=rngs)
        self.rpn = RpnHead(config.channels, dtype=dtype, rngs=rngs)
        self.box_head = BoxHead(config.channels, config.box_head_width, dtype=dtype, rngs=rngs)

    def features(
        self, images: Shaped[Array, "batch height width 3"], size_hw: Int[Array, "batch 2"]
    ) -> Pyramid:
        """Of RGB images that are `size_hw` large, with anything to their right and below."""
        if any(side % CANVAS_MULTIPLE for side in images.shape[1:3]):
            raise Mp3dError(
                f"The images have shape {images.shape}. Pad their height and width to multiples "
                f"of {CANVAS_MULTIPLE}."
            )
        x = clear_padding(normalise_rgb(images), size_hw)
        return self.fpn(self.trunk(x, padded_size(size_hw)), size_hw)

    def proposals(self, pyramid: Pyramid, count: int) -> Detections:
        """No gradient flows through them."""
        logits, deltas = jax.lax.stop_gradient(self.rpn(pyramid))
        return jax.vmap(functools.partial(propose, count=count))(pyramid, logits, deltas)

    def classify(
        self, pyramid: Pyramid, boxes_xyxy: Float[Array, "batch box 4"]
    ) -> tuple[Float[Array, "batch box"], Float[Array, "batch box 4"]]:
        pool = functools.partial(roi_align, bins=BOX_BINS)
        return self.box_head(jax.vmap(pool)(pyramid, boxes_xyxy))

    def detect(self, pyramid: Pyramid) -> Detections:
        """Best first, with a slot for every proposal, so that no limit cuts a crowd short here."""
        proposals = self.proposals(pyramid, self.config.proposals)
        logits, deltas = self.classify(pyramid, proposals.boxes_xyxy_px)
        return jax.vmap(_refine)(proposals, logits, deltas, pyramid.size_hw)


def _refine(proposals: Detections, logits: Array, deltas: Array, size_hw: Array) -> Detections:
    boxes = box_coding.decode(deltas, proposals.boxes_xyxy_px, box_coding.FOR_PROPOSALS)
    boxes = box_coding.clip(boxes, size_hw)
    likely = jax.nn.sigmoid(logits) > _LOWEST_SCORE
    valid = proposals.valid & likely & (box_coding.shorter_side(boxes) >= 1e-2)
    # Ranked by logit, since the best probabilities all round to 1.
    found = best(Detections(boxes, logits, valid), len(logits))
    kept = survivors(found.boxes_xyxy_px, found.valid, _NMS_IOU)
    found = best(Detections(found.boxes_xyxy_px, found.scores, kept), len(logits))
    return Detections(found.boxes_xyxy_px, jax.nn.sigmoid(found.scores), found.valid)
