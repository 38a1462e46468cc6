"""The region proposal network: anchors, the head that scores them, and the choice among them."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from mp3d_jax.geometry.boxes import Detections
from mp3d_jax.models.convolution import Conv
from mp3d_jax.models.detection import box_coding
from mp3d_jax.models.detection.nms import best, survivors, top_k
from mp3d_jax.models.detection.pyramid import Pyramid, blend_cells, extent, padded_size
from mp3d_jax.models.layers import Dense, matmul

_HEIGHT_OVER_WIDTH = np.array([0.5, 1.0, 2.0])
_PER_CELL = len(_HEIGHT_OVER_WIDTH)
_SIZE_IN_STRIDES = 8
_NMS_IOU = 0.7


def anchors(pyramid: Pyramid) -> tuple[Float[Array, "anchor 4"], Bool[Array, " anchor"]]:
    """One image's anchors, three for each cell of the pyramid, and which are not on padding."""
    boxes, valid = [], []
    for level, shape in enumerate(pyramid.shapes):
        size_hw = extent(pyramid.size_hw, level)
        # As torchvision, whose weights expect it: on P6 this can be a little less than 64.
        stride_hw = padded_size(pyramid.size_hw) // jnp.maximum(size_hw, 1)
        cell_hw = jnp.stack(jnp.indices(shape), axis=-1).reshape(-1, 2)
        sides = _SIZE_IN_STRIDES * (4 << level) * _HEIGHT_OVER_WIDTH[:, None] ** [-0.5, 0.5]
        around = np.round(np.hstack([-sides, sides]) / 2).astype(np.float32)
        centres = jnp.tile((cell_hw * stride_hw)[:, ::-1], 2)
        boxes.append((centres[:, None] + around).reshape(-1, 4))
        valid.append(jnp.all(cell_hw < size_hw, axis=-1).repeat(_PER_CELL))
    return jnp.concatenate(boxes), jnp.concatenate(valid)


class RpnHead(nnx.Module):
    def __init__(self, channels: int, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        # At 256 channels these gains give the usual standard deviation of 0.01.
        self.conv = Conv(channels, channels, 3, dtype=dtype, gain=0.48, rngs=rngs)
        self.logits = Dense(channels, _PER_CELL, dtype=dtype, gain=0.16, rngs=rngs)
        self.deltas = Dense(channels, 4 * _PER_CELL, dtype=dtype, gain=0.16, rngs=rngs)

    def __call__(
        self, pyramid: Pyramid
    ) -> tuple[Float[Array, "batch anchor"], Float[Array, "batch anchor 4"]]:
        """Every anchor's objectness logit and box deltas."""
        logits, deltas = [], []
        for features in pyramid.maps():
            hidden = jax.nn.relu(self.conv(features))
            logits.append(self.logits(hidden).reshape(len(hidden), -1))
            deltas.append(self.deltas(hidden).reshape(len(hidden), -1, 4))
        return jnp.concatenate(logits, axis=1), jnp.concatenate(deltas, axis=1)

    def at(
        self, pyramid: Pyramid, chosen: Int[Array, "batch sample"]
    ) -> tuple[Float[Array, "batch sample"], Float[Array, "batch sample 4"]]:
        """The same for a few anchors.

        The loss reads one anchor in a thousand. Through this, its gradient is the same but
        skips two convolutions over the whole pyramid.
        """
        cell, shape = jnp.divmod(chosen, _PER_CELL)
        patches = jax.vmap(_patches)(pyramid, cell)
        kernel = self.conv.kernel[...].reshape(patches.shape[-1], -1)
        hidden = jax.nn.relu(matmul(patches, kernel, self.conv.dtype) + self.conv.bias[...])
        own = jax.nn.one_hot(shape, _PER_CELL)
        deltas = self.deltas(hidden).reshape(*own.shape, 4)
        return jnp.sum(own * self.logits(hidden), -1), jnp.sum(own[..., None] * deltas, -2)


def propose(
    pyramid: Pyramid, logits: Float[Array, " anchor"], deltas: Float[Array, "anchor 4"], count: int
) -> Detections:
    """One image's `count` best boxes, from the `count` best of each level. Scores are logits."""
    boxes, valid = anchors(pyramid)
    logits = jnp.where(valid, logits, -jnp.inf)
    top_logits, top_anchors = [], []
    for start, (rows, columns) in zip(_PER_CELL * pyramid.starts, pyramid.shapes, strict=True):
        own = logits[start : start + _PER_CELL * rows * columns]
        # Every level gets the same number of slots, so that one suppression handles them all.
        own = jnp.pad(own, (0, max(count - len(own), 0)), constant_values=-jnp.inf)
        top, within = top_k(own, count)
        top_logits.append(top)
        top_anchors.append(start + within)
    scores, index = jnp.stack(top_logits), jnp.stack(top_anchors)
    moved = box_coding.decode(deltas[index], boxes[index], box_coding.FOR_ANCHORS)
    moved = box_coding.clip(moved, pyramid.size_hw)
    usable = (scores > -jnp.inf) & (box_coding.shorter_side(moved) >= 1e-3)
    kept = jax.vmap(survivors, (0, 0, None))(moved, usable, _NMS_IOU)
    return best(Detections(moved.reshape(-1, 4), scores.ravel(), kept.ravel()), count)


def _patches(pyramid: Pyramid, cell: Int[Array, " sample"]) -> Float[Array, "sample patch"]:
    level, row, column = (x[:, None] for x in pyramid.locate(cell))
    rows, columns = row + jnp.arange(9) // 3 - 1, column + jnp.arange(9) % 3 - 1
    height, width = (extent(side, level) for side in pyramid.size_hw)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    index = jnp.where(inside, pyramid.index(level, rows, columns), 0)
    patches = blend_cells(pyramid.cells, index[None], inside[None].astype(jnp.float32))
    return patches.reshape(len(cell), -1)
