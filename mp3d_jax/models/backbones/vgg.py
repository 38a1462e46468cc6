"""VGG's convolutions, as far as a pose network uses them."""

import dataclasses
import itertools

import jax
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mp3d_jax.models.convolution import Conv


@dataclasses.dataclass(frozen=True)
class VggConfig:
    """The default is VGG-16 up to conv4_3."""

    blocks: tuple[tuple[int, int], ...] = ((2, 64), (2, 128), (3, 256), (3, 512))
    """Convolutions and channels. The map is halved between blocks."""

    @property
    def stride(self) -> int:
        return 1 << (len(self.blocks) - 1)


class Vgg(nnx.Module):
    def __init__(self, config: VggConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        widths = [3, *(width for count, width in config.blocks for _ in range(count))]
        self.convs = nnx.List(
            Conv(inputs, outputs, 3, dtype=dtype, gain=2**0.5, rngs=rngs)
            for inputs, outputs in itertools.pairwise(widths)
        )

    def __call__(
        self, images: Float[Array, "batch height width 3"]
    ) -> Float[Array, "batch row column channel"]:
        x, convs = images, iter(self.convs)
        for block, (count, _) in enumerate(self.config.blocks):
            if block:
                batch, height, width, _ = x.shape
                x = x.reshape(batch, height // 2, 2, width // 2, 2, -1).max(axis=(2, 4))
            for conv in itertools.islice(convs, count):
                x = jax.nn.relu(conv(x))
        return x
