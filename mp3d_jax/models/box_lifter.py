"""HG-RCNN's lifter as the paper has it: two wide residual modules on heatmap coordinates."""

import dataclasses

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO
from mp3d_jax.models.layers import Dense
from mp3d_jax.models.lifter import Lifted, Residual

_OUTPUT_M = 0.3
# Placement wants error bars, which this network does not give. These are assumed, not measured.
_LATERAL_SD_M = 0.05
_LOG_SIZE_SD = 0.08


@dataclasses.dataclass(frozen=True)
class BoxLifterConfig:
    joints: tuple[str, ...]
    """What it gives in 3D."""
    inputs: tuple[str, ...] = COCO.joints
    """What it reads in 2D."""
    root: str = "pelvis"
    width: int = 2048
    blocks: int = 2

    def __post_init__(self) -> None:
        for names in (self.joints, self.inputs):
            if len(set(names)) < len(names):
                raise Mp3dError(f"The lifter's joints are {names}. Give each name once.")
        if self.root not in self.joints:
            raise Mp3dError(f"The lifter's root is {self.root}. Give one of its joints.")
        if len(set(self.joints) & set(self.inputs)) < 3:
            raise Mp3dError(
                "A pose cannot be placed. Give the lifter three of its joints as inputs."
            )
        if min(self.width, self.blocks) < 1:
            raise Mp3dError("The lifter's width and blocks must be 1 or more.")


class BoxLifter(nnx.Module):
    """A heatmap spans its box, so this sees neither the box's shape nor the camera."""

    def __init__(self, config: BoxLifterConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        width = config.width
        self.embed = Dense(3 * len(config.inputs), width, dtype=jnp.float32, rngs=rngs)
        self.blocks = nnx.List([Residual(width, dtype, rngs) for _ in range(config.blocks)])
        self.readout = Dense(width, 3 * len(config.joints), dtype=jnp.float32, gain=0.1, rngs=rngs)

    def __call__(
        self,
        xy_px: Float[Array, "*batch input 2"],
        confidence: Float[Array, "*batch input"],
        boxes_xyxy_px: Float[Array, "*batch 4"],
    ) -> Lifted:
        """Confidence 0 hides a joint, even one that is NaN. All other values count alike."""
        batch, given = confidence.shape[:-1], confidence[..., None] > 0
        corner = boxes_xyxy_px[..., None, :2]
        size_px = jnp.maximum(boxes_xyxy_px[..., None, 2:] - corner, 1)
        in_box = 2 * (jnp.where(given, xy_px, 0) - corner) / size_px - 1
        features = jnp.concatenate([given * in_box, ~given], axis=-1)
        x = self.embed(features.reshape(*batch, -1))
        for block in self.blocks:
            x = block(x)
        joints = _OUTPUT_M * self.readout(x).reshape(*batch, -1, 3)
        joints -= joints[..., self.config.joints.index(self.config.root), None, :]
        return Lifted(
            joints, jnp.full(joints.shape[:-1], _LATERAL_SD_M), jnp.full(batch, _LOG_SIZE_SD)
        )
