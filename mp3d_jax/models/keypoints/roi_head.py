"""From a box's pooled features to heatmaps: HG-RCNN's hourglass head, or Mask R-CNN's plain one."""

import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO
from mp3d_jax.models.convolution import Conv
from mp3d_jax.models.keypoints.hourglass import Hourglass
from mp3d_jax.models.layers import Dense, matmul

BINS = 14
CELLS = 4 * BINS
"""Along each side of a heatmap, which spans its box."""
_HOURGLASS_LEVELS = 3

Features = Float[Array, "box 14 14 channel"]
Heatmaps = Float[Array, "box joint 56 56"]


@dataclasses.dataclass(frozen=True)
class RoiHeadConfig:
    """The defaults are the paper's."""

    joints: tuple[str, ...] = COCO.joints
    predictor: Literal["hourglass", "plain"] = "hourglass"
    convs: int = 8
    """3×3 convolutions before either predictor."""
    channels: int = 512
    hourglass_channels: int = 128
    decoding: Literal["soft_argmax", "bicubic_argmax"] = "soft_argmax"
    """The second is torchvision's, and has no gradient."""

    def __post_init__(self) -> None:
        if not self.joints or len(set(self.joints)) < len(self.joints):
            raise Mp3dError(f"The joints are {self.joints}. Give at least one, and each name once.")
        if min(self.convs, self.channels, self.hourglass_channels) < 1:
            raise Mp3dError("The keypoint head's convs and channels must be 1 or more.")


class RoiHead(nnx.Module):
    def __init__(
        self, inputs: int, config: RoiHeadConfig, *, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.config, self.dtype = config, dtype
        self.convs = nnx.List(
            Conv(width, config.channels, 3, dtype=dtype, gain=2**0.5, rngs=rngs)
            for width in [inputs] + [config.channels] * (config.convs - 1)
        )
        predictor = {"hourglass": _HourglassPredictor, "plain": _PlainPredictor}[config.predictor]
        self.predictor = predictor(config, dtype=dtype, rngs=rngs)

    def __call__(self, x: Features) -> Heatmaps:
        """Logits."""
        for conv in self.convs:
            x = jax.nn.relu(conv(x)).astype(self.dtype)
        return self.predictor(x)


class _HourglassPredictor(nnx.Module):
    def __init__(self, config: RoiHeadConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        width = config.hourglass_channels
        self.narrow = Dense(config.channels, width, dtype=dtype, rngs=rngs)
        self.hourglass = Hourglass((width,) * (_HOURGLASS_LEVELS + 1), dtype=dtype, rngs=rngs)
        self.to_heatmaps = Dense(width, len(config.joints), dtype=dtype, gain=0.1, rngs=rngs)

    def __call__(self, x: Features) -> Heatmaps:
        # The paper upsamples and then narrows. The two commute, and this order is 16 times cheaper.
        x = self.narrow(x)
        x = jax.image.resize(x, (len(x), CELLS, CELLS, x.shape[-1]), "bilinear")
        return jnp.moveaxis(self.to_heatmaps(self.hourglass(x)), -1, 1)


class _PlainPredictor(nnx.Module):
    """A 4×4 transposed convolution of stride 2, then bilinear doubling."""

    def __init__(self, config: RoiHeadConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.dtype = dtype
        normal = jax.random.normal(rngs.params(), (config.channels, len(config.joints), 4, 4))
        self.kernel = nnx.Param(0.1 * normal / (4 * config.channels) ** 0.5)
        self.bias = nnx.Param(jnp.zeros(len(config.joints)))

    def __call__(self, x: Features) -> Heatmaps:
        # Each bin makes a 4×4 stamp. One matrix per axis both overlaps the stamps and doubles them.
        kernel = self.kernel[...]
        stamps = matmul(x, kernel.reshape(len(kernel), -1), self.dtype)
        stamps = stamps.reshape(*x.shape[:3], *kernel.shape[1:])
        lands_on = 2 * np.arange(BINS)[:, None] + np.arange(4) - 1
        overlap = jnp.asarray(np.arange(2 * BINS)[:, None, None] == lands_on, jnp.float32)
        spread = jax.image.resize(overlap, (CELLS, BINS, 4), "bilinear")
        logits = jnp.einsum("nrcjab,yra,xcb->njyx", stamps, spread, spread, precision="highest")
        return logits + self.bias[...][:, None, None]
