"""The focal length and the direction of gravity, from one picture's lines and appearance."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Int, Shaped

from mp3d_jax.geometry.cameras import Camera
from mp3d_jax.models.backbones.dinov2 import Dinov2, Dinov2Config
from mp3d_jax.models.camera.appearance import AppearanceHeads, Tokens, pooled_tokens
from mp3d_jax.models.camera.fusion import PRIOR, Belief, Fusion
from mp3d_jax.models.camera.manhattan import Frames, fit_frames, up_from_angles
from mp3d_jax.models.camera.segments import find_segments
from mp3d_jax.models.layers import normalise_rgb

Canvas = Shaped[ArrayLike, "batch height width 3"]
Sizes = Int[ArrayLike, "batch 2"]

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BLANK_CONTRAST = 3.0
"""In grey levels. A picture that varies less than this shows nothing."""


@dataclasses.dataclass(frozen=True)
class LensNetworkConfig:
    backbone: Dinov2Config = dataclasses.field(default_factory=Dinov2Config)
    taps: tuple[int, ...] = (5, 8, 11)
    """The backbone's blocks that the heads read, from 0."""
    patches: tuple[int, int] = (18, 12)
    """Along the longer and the shorter side of what the backbone sees. Both are even."""
    lines_px: int = 640
    """A canvas with a longer side is reduced to this before its lines are found."""
    segments: int = 512
    heads: int = 4
    width: int = 64
    fusion_width: int = 24

    def __post_init__(self) -> None:
        if any(n < 2 or n % 2 for n in self.patches) or self.lines_px < 32 or self.segments < 1:
            raise ValueError("patches must be even, lines_px 32 or more, and segments 1 or more")
        if not all(0 <= tap < self.backbone.depth for tap in self.taps):
            raise ValueError("taps must be blocks of the backbone")


class LensHead(nnx.Module):
    """All that is trained."""

    def __init__(self, config: LensNetworkConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        channels = len(config.taps) * config.backbone.width
        self.appearance = AppearanceHeads(
            channels, config.heads, config.width, dtype=dtype, rngs=rngs
        )
        self.fusion = Fusion(config.fusion_width, rngs=rngs)

    def from_appearance(self, tokens: Tokens) -> Belief:
        beliefs, _ = self.appearance(tokens)
        return self.fusion.calibrated(Belief(*(jnp.mean(x, axis=0) for x in beliefs)))

    def __call__(self, tokens: Tokens, frames: Frames) -> Belief:
        return self.fusion.widened(self.fusion(self.from_appearance(tokens), frames).summary())


class LensFeatures(nnx.Module):
    """What the head reads. Nothing here is trained, so training works it out only once."""

    def __init__(self, config: LensNetworkConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        self.backbone = Dinov2(config.backbone, dtype=dtype, rngs=rngs)

    def tokens(self, canvas: Canvas, size_hw: Sizes) -> tuple[Tokens, Float[Array, " batch"]]:
        """Of the largest middle part that has the shape of `patches`. Also its contrast."""
        pixels, size = jnp.asarray(canvas, jnp.float32), jnp.asarray(size_hw, jnp.float32)
        patches = self.config.patches[:: 1 if pixels.shape[1] > pixels.shape[2] else -1]
        shape = np.array(patches) * self.config.backbone.patch_px
        step = (size / shape).min(-1)
        down, along = (
            _resampling(int(shape[i]), pixels.shape[1 + i], size[:, i], step) for i in range(2)
        )
        rows = jnp.einsum("bih,bhwc->biwc", down, pixels)
        thumbnail = jnp.einsum("bjw,biwc->bijc", along, rows)
        blocks = self.backbone(normalise_rgb(thumbnail))
        extent = step * shape.max() / size.max(-1)
        contrast = jnp.sqrt(thumbnail.var((1, 2)).mean(-1) + 1e-3)
        return pooled_tokens([blocks[i] for i in self.config.taps], extent), contrast

    def frames(self, canvas: Canvas, size_hw: Sizes) -> Frames:
        grey = jnp.matmul(jnp.asarray(canvas, jnp.float32), _LUMA, precision="highest")
        size_hw = jnp.asarray(size_hw)
        scale = self.config.lines_px / max(grey.shape[1:])
        if scale < 1:
            shape = (len(grey), *(int(np.ceil(n * scale)) for n in grey.shape[1:]))
            both = jnp.full(2, scale)
            grey = jax.image.scale_and_translate(grey, shape, (1, 2), both, 0 * both, "linear")
            size_hw = size_hw * scale

        def fit(image: tuple[Array, Array]) -> Frames:
            return fit_frames(find_segments(*image, self.config.segments))

        return jax.vmap(fit)((grey, size_hw))


class LensNetwork(nnx.Module):
    def __init__(self, config: LensNetworkConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        self.features = LensFeatures(config, dtype=dtype, rngs=rngs)
        self.head = LensHead(config, dtype=dtype, rngs=rngs)

    def __call__(self, canvas: Canvas, size_hw: Sizes) -> Camera:
        """The camera of each image, RGB from 0 to 255, that fills `size_hw` at the top left.

        It is the posterior under a wide prior of a normal lens held level, in canvas pixels.
        """
        tokens, contrast = self.features.tokens(canvas, size_hw)
        belief = self.head(tokens, self.features.frames(canvas, size_hw))
        blank = 1 / (1 + (contrast[:, None] / _BLANK_CONTRAST) ** 4)
        belief = Belief(*(x + blank * (prior - x) for x, prior in zip(belief, PRIOR, strict=True)))
        return camera_of(belief, size_hw)


def camera_of(belief: Belief, size_hw: Sizes) -> Camera:
    mean, sd = map(jnp.asarray, belief)
    size_px = jnp.asarray(size_hw, jnp.float32)[:, ::-1]
    focal_px = jnp.exp(mean[:, :1]) * size_px.max(-1, keepdims=True)
    return Camera(
        focal_px=jnp.broadcast_to(focal_px, size_px.shape),
        centre_px=(size_px - 1) / 2,
        size_px=size_px,
        log_focal_sd=sd[:, 0],
        up=up_from_angles(mean[:, 1:]),
        up_sd=jnp.sqrt(jnp.mean(sd[:, 1:] ** 2, axis=-1)),
    )


def _resampling(
    outputs: int, inputs: int, size: Float[Array, " batch"], step: Float[Array, " batch"]
) -> Float[Array, "batch outputs inputs"]:
    """Antialiased linear weights about the image's middle, which leave out the padding."""
    size, step, pixel = size[:, None, None], step[:, None, None], jnp.arange(inputs)
    centres = (jnp.arange(outputs)[:, None] - (outputs - 1) / 2) * step + (size - 1) / 2
    weights = jax.nn.relu(1 - jnp.abs(pixel - centres) / jnp.maximum(step, 1)) * (pixel < size)
    return weights / weights.sum(-1, keepdims=True)
