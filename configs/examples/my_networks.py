"""A backbone and a lifter of your own. This is no config: own_networks.py imports it.

A model folder holds no code, so import this module before you load a model that uses them.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mp3d_jax.models.keypoints.crop_network import CropNetwork, CropNetworkConfig
from mp3d_jax.models.lifter import Lifted, Lifter, LifterConfig
from mp3d_jax.weights.registry import Architecture, register


class ConvBackbone(nnx.Module):
    """A backbone gives a list of maps [batch, row, column, width], with a cell for each patch."""

    def __init__(self, config: CropNetworkConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        width, patch = config.trunk.width, (config.trunk.patch_px,) * 2
        self.embed = nnx.Conv(3, width, patch, strides=patch, dtype=dtype, rngs=rngs)
        self.blocks = nnx.List(
            nnx.Conv(width, width, (3, 3), dtype=dtype, rngs=rngs)
            for _ in range(config.trunk.depth)
        )

    def __call__(self, images: Array, prompt: Array) -> list[Array]:
        """`prompt` has the shape of a map, and marks the person's box."""
        maps = [self.embed(images) + prompt]
        for block in self.blocks:
            maps.append(maps[-1] + block(jax.nn.gelu(maps[-1])))
        return maps[1:]


class ConvCropNetwork(CropNetwork):
    def __init__(self, config: CropNetworkConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        super().__init__(config, dtype=dtype, rngs=rngs)
        self.trunk = ConvBackbone(config, dtype=dtype, rngs=rngs)  # type: ignore[assignment]


class MlpLifter(Lifter):
    """It inherits `symmetric`, which inference calls to average in the mirror image."""

    def __init__(self, config: LifterConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        self.hidden = nnx.Linear(3 * len(config.joints), config.width, rngs=rngs)
        self.output = nnx.Linear(config.width, 3 * len(config.joints), rngs=rngs)

    def __call__(  # type: ignore[override]
        self,
        rays: Float[Array, "*batch joint 2"],
        confidence: Float[Array, "*batch joint"],
        **_: Array | None,
    ) -> Lifted:
        """`rays` are (x/z, y/z). A joint with confidence 0 was not seen. It reads nothing else."""
        weight = confidence[..., None]
        rays = jnp.where(weight > 0, rays, 0)
        centre = (weight * rays).sum(-2, keepdims=True) / (weight.sum(-2, keepdims=True) + 1e-6)
        x = jnp.concatenate([weight * (rays - centre), weight], axis=-1)
        x = self.output(jax.nn.gelu(self.hidden(x.reshape(*x.shape[:-2], -1))))
        joints_m = x.reshape(*confidence.shape, 3)
        root_m = joints_m[..., self.config.joints.index(self.config.root), None, :]
        error = jnp.full(confidence.shape, 0.05)
        return Lifted(joints_m - root_m, lateral_sd_m=error, log_size_sd=error[..., 0])


register("conv_crop_network", Architecture("keypoints", ConvCropNetwork, CropNetworkConfig))
register("mlp_lifter", Architecture("lifter", MlpLifter, LifterConfig))
