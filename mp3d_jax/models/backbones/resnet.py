"""ResNet and ResNeXt trunks with frozen BatchNorm, strided on the 3×3 as in torchvision."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from mp3d_jax.models.convolution import clear_padding, convolve, windows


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
        kernel = normal / (size * (inputs // groups) ** 0.5)
        self.kernel: nnx.Variable = nnx.Param(kernel.astype(param_dtype))
        self.scale = Frozen(jnp.ones(outputs))
        self.bias = Frozen(jnp.zeros(outputs))

    def __call__(
        self, x: Float[Array, "batch height width inputs"]
    ) -> Float[Array, "batch rows columns outputs"]:
        y = convolve(x, self.kernel[...], self.dtype, self.stride, self.groups)
        return y * self.scale[...] + self.bias[...]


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
        # Noted here, because rematerialisation wraps each of `convs` and hides its attributes.
        self.windows = tuple((layer.kernel.shape[0], layer.stride) for layer in self.convs)
        reshapes = stride > 1 or inputs != outputs
        self.shortcut = conv(inputs, outputs, 1, stride) if reshapes else None

    def __call__(
        self, x: Float[Array, "batch height width inputs"], size_hw: Int[Array, "batch 2"]
    ) -> tuple[Float[Array, "batch rows columns outputs"], Int[Array, "batch 2"]]:
        """The output, in the dtype of `x`, and its unpadded size."""
        y = x
        for index, (conv, (size, stride)) in enumerate(zip(self.convs, self.windows, strict=True)):
            if index > 0:
                y = nnx.relu(y)
            y = conv(y if size == 1 else clear_padding(y, size_hw))
            if stride == 2:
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
        x = nnx.relu(self.stem(clear_padding(images, size_hw)))
        size_hw = _halve(size_hw)
        # Max pooling, faster on a CPU than `reduce_window`. After a ReLU, zeros act as -inf.
        taps = windows(clear_padding(x, size_hw), 3, 2)
        x = functools.reduce(jnp.maximum, taps).astype(self.dtype)
        size_hw = _halve(size_hw)
        features = []
        for stage in self.stages:
            for block in stage:
                x, size_hw = block(x, size_hw)
            features.append(x)
        return tuple(features)

    def freeze(self, stages: int) -> None:
        """Keep the first `stages` stages out of training, and with any of them the stem."""
        for module in (self.stem, *list(self.stages)[:stages]) if stages else ():
            for _, layer in list(nnx.iter_modules(module)):
                if isinstance(layer, ConvNorm):
                    layer.kernel = Frozen(layer.kernel.get_value())


def _halve(size: Array) -> Array:
    return (size + 1) >> 1
