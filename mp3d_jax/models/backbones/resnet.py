"""ResNet and ResNeXt trunks with frozen BatchNorm, strided on the 3×3 as in torchvision."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from mp3d_jax.models.layers import matmul

# With fewer channels than this, copying out 3×3 patches costs more than their product saves.
_PATCH_CHANNELS = 128


@dataclasses.dataclass(frozen=True)
class ResNetConfig:
    """The defaults are ResNet-50."""

    depths: tuple[int, ...] = (3, 4, 6, 3)
    """Blocks in each stage."""
    bottleneck: bool = True
    """1×1, 3×3, 1×1 blocks that widen fourfold, or else two 3×3."""
    stem_width: int = 64
    groups: int = 1
    """Of each bottleneck's 3×3 convolution."""
    group_width: int = 64
    """Channels of one such group in the first stage."""

    @property
    def channels(self) -> tuple[int, ...]:
        """Of each stage's output."""
        first = self.stem_width * (4 if self.bottleneck else 1)
        return tuple(first << stage for stage in range(len(self.depths)))

    @property
    def strides(self) -> tuple[int, ...]:
        """Input pixels per cell of each stage's output."""
        return tuple(4 << stage for stage in range(len(self.depths)))


RESNET_18 = ResNetConfig(depths=(2, 2, 2, 2), bottleneck=False)
RESNET_50 = ResNetConfig()
RESNEXT_101_32X8D = ResNetConfig(depths=(3, 4, 23, 3), groups=32, group_width=8)


class Frozen(nnx.Variable):
    """Part of a checkpoint, but no `nnx.Param`, so that training leaves it alone."""


class ConvNorm(nnx.Module):
    """A convolution in `dtype`, then a frozen BatchNorm as a scale and a bias, in float32."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        stride: int = 1,
        groups: int = 1,
        *,
        dtype: DTypeLike,
        param_dtype: DTypeLike,
        rngs: nnx.Rngs,
    ) -> None:
        self.stride, self.groups, self.dtype = stride, groups, jnp.dtype(dtype)
        normal = jax.random.normal(rngs.params(), (size, size, inputs // groups, outputs))
        self.kernel = nnx.Param((normal / (size * (inputs // groups) ** 0.5)).astype(param_dtype))
        self.scale = Frozen(jnp.ones(outputs))
        self.bias = Frozen(jnp.zeros(outputs))

    def __call__(
        self, x: Float[Array, "batch height width inputs"]
    ) -> Float[Array, "batch rows columns outputs"]:
        return self._convolve(x) * self.scale[...] + self.bias[...]

    def _convolve(self, x: Array) -> Array:
        kernel, stride, dtype = self.kernel[...], self.stride, self.dtype
        size, _, inputs, outputs = kernel.shape
        if size == 1:
            return matmul(x[:, ::stride, ::stride], kernel[0, 0], dtype)
        if jax.default_backend() == "cpu":
            # XLA convolves in float32 whatever it is given; only matrix products use bfloat16.
            if dtype == jnp.bfloat16 and self.groups == 1 and inputs >= _PATCH_CHANNELS:
                patches = _bfloat16_patches(x.astype(dtype), size, stride)
                return matmul(patches, kernel.reshape(-1, outputs), dtype)
            dtype = jnp.dtype(jnp.float32)
        return jax.lax.conv_general_dilated(
            x.astype(dtype),
            kernel.astype(dtype),
            (stride, stride),
            [(size // 2, size // 2)] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=self.groups,
        ).astype(jnp.float32)


class Block(nnx.Module):
    """One residual block, basic or bottleneck."""

    def __init__(
        self, config: ResNetConfig, stage: int, first: bool, conv: Callable[..., ConvNorm]
    ) -> None:
        outputs = config.channels[stage]
        inputs = (config.stem_width, *config.channels)[stage] if first else outputs
        stride = 2 if first and stage > 0 else 1
        if config.bottleneck:
            inner = (config.groups * config.group_width) << stage
            middle = conv(inner, inner, 3, stride, config.groups)
            self.convs = nnx.List([conv(inputs, inner, 1), middle, conv(inner, outputs, 1)])
        else:
            self.convs = nnx.List([conv(inputs, outputs, 3, stride), conv(outputs, outputs, 3)])
        reshapes = stride > 1 or inputs != outputs
        self.shortcut = conv(inputs, outputs, 1, stride) if reshapes else None

    def __call__(
        self, x: Float[Array, "batch height width inputs"], size_hw: Int[Array, "batch 2"]
    ) -> tuple[Float[Array, "batch rows columns outputs"], Int[Array, "batch 2"]]:
        """The output, in the dtype of `x`, and its unpadded size."""
        y = x
        for index, conv in enumerate(self.convs):
            if index > 0:
                y = nnx.relu(y)
            y = conv(y if conv.kernel.shape[0] == 1 else _clear_padding(y, size_hw))
            if conv.stride == 2:
                size_hw = _halve(size_hw)
        y += x if self.shortcut is None else self.shortcut(x)
        return nnx.relu(y).astype(x.dtype), size_hw


class ResNet(nnx.Module):
    """Computes in `dtype`. For inference alone, a `param_dtype` that matches saves conversions."""

    def __init__(
        self,
        config: ResNetConfig,
        *,
        dtype: DTypeLike,
        param_dtype: DTypeLike = jnp.float32,
        rngs: nnx.Rngs,
    ) -> None:
        self.dtype = dtype
        conv = functools.partial(ConvNorm, dtype=dtype, param_dtype=param_dtype, rngs=rngs)
        self.stem = conv(3, config.stem_width, 7, 2)
        self.stages = nnx.List(
            nnx.List(Block(config, stage, index == 0, conv) for index in range(depth))
            for stage, depth in enumerate(config.depths)
        )

    def __call__(
        self, images: Float[Array, "batch height width 3"], size_hw: Int[Array, "batch 2"]
    ) -> tuple[Float[Array, "batch _ _ _"], ...]:
        """C2 to C5 of normalised images, each `size_hw` large and padded right and below.

        The first ceil(size / stride) cells of each map are exactly those of the unpadded image.
        The other cells are finite, but mean nothing.
        """
        x = nnx.relu(self.stem(_clear_padding(images, size_hw)))
        size_hw = _halve(size_hw)
        # Max pooling, faster on a CPU than `reduce_window`. After a ReLU, zeros act as -inf.
        windows = _windows(_clear_padding(x, size_hw), 3, 2)
        x = functools.reduce(jnp.maximum, windows).astype(self.dtype)
        size_hw = _halve(size_hw)
        features = []
        for stage in self.stages:
            for block in stage:
                x, size_hw = block(x, size_hw)
            features.append(x)
        return tuple(features)


def _halve(size: Array) -> Array:
    return (size + 1) >> 1


def _clear_padding(x: Array, size_hw: Array) -> Array:
    """Give a window at the image's edge the zeros that it would see if there were no padding."""
    rows = jnp.arange(x.shape[1]) < size_hw[:, :1]
    columns = jnp.arange(x.shape[2]) < size_hw[:, 1:]
    return jnp.where(rows[:, :, None, None] & columns[:, None, :, None], x, 0)


def _windows(x: Array, size: int, stride: int) -> list[Array]:
    """What each tap of a square kernel sees, in row-major order, with zeros outside."""
    batch, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (size // 2, size // 2), (size // 2, size // 2), (0, 0)))
    strides = (1, stride, stride, 1)
    return [
        jax.lax.slice(x, (0, i, j, 0), (batch, i + height, j + width, channels), strides)
        for i in range(size)
        for j in range(size)
    ]


@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _bfloat16_patches(x: Array, size: int, stride: int) -> Array:
    # Moved as integers, since XLA on a CPU would widen to float32 for the copy and narrow again.
    bits = jnp.concatenate(_windows(x.view(jnp.uint16), size, stride), axis=-1)
    return bits.view(jnp.bfloat16)


@_bfloat16_patches.defjvp
def _patches_jvp(size: int, stride: int, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Without this, the trip through integers would silently zero the gradient."""
    tangent = jnp.concatenate(_windows(tangents[0], size, stride), axis=-1)
    return _bfloat16_patches(primals[0], size, stride), tangent
