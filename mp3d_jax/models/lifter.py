"""From one person's 2D joints to their 3D pose: HG-RCNN's residual network, reading rays."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mp3d_jax.geometry.people import POSTURES
from mp3d_jax.geometry.rotations import facing, rotate, unit
from mp3d_jax.geometry.serialisation import exportable
from mp3d_jax.geometry.skeletons import MP3D, Skeleton
from mp3d_jax.models.layers import Dense, standardise

_OUTPUT_M = 0.3
USELESS_UP_SD = 0.2
"""In radians. A body says about as much of gravity on its own."""


@dataclasses.dataclass(frozen=True)
class LifterConfig:
    joints: tuple[str, ...] = MP3D.joints
    root: str = "pelvis"
    width: int = 512
    blocks: int = 4
    reads_posture: bool = False
    """Whether it also takes the odds of each posture, from someone's looks."""
    reads_gravity: bool = False
    """Whether it also takes which way is up, which tells a lean from a tilted camera."""


@exportable
class Lifted(NamedTuple):
    joints_root_m: Float[Array, "*batch joint 3"]
    """In the camera's axes."""
    lateral_sd_m: Float[Array, "*batch joint"]
    """How far each joint is expected to be from its given ray, once the pose is placed."""
    log_size_sd: Float[Array, "*batch"]
    """The relative error of the pose's extent in the image, and so of its distance."""


class Lifter(nnx.Module):
    def __init__(self, config: LifterConfig, *, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.config = config
        joints, width = len(config.joints), config.width
        # The first and last layers carry coordinates, which bfloat16 would round too coarsely.
        self.embed = Dense(4 * joints + 3, width, dtype=jnp.float32, rngs=rngs)
        self.blocks = nnx.List([Residual(width, dtype, rngs) for _ in range(config.blocks)])
        self.readout = Dense(width, 4 * joints + 1, dtype=jnp.float32, gain=0.1, rngs=rngs)
        if config.reads_posture:
            self.from_posture = nnx.Param(jnp.zeros((len(POSTURES), width)))
        if config.reads_gravity:
            self.from_gravity = nnx.Param(jnp.zeros((4, width)))

    def __call__(
        self,
        rays: Float[Array, "*batch joint 2"],
        confidence: Float[Array, "*batch joint"],
        posture_log_odds: Float[Array, "... posture"] | None = None,
        up: Float[Array, "... 3"] | None = None,
    ) -> Lifted:
        """`rays` are (x/z, y/z). Confidence 0 hides a joint, even one that is NaN.

        `up` is from `weighted_up`.
        """
        R_view_camera, features = _view(rays, confidence)
        x = self.embed(features)
        if posture_log_odds is not None:
            shares = len(POSTURES) * jax.nn.softmax(posture_log_odds) - 1
            x += (shares[..., None] * self.from_posture[...]).sum(-2)
        if up is not None:
            in_view = (R_view_camera * up[..., None, :]).sum(-1)
            gravity = 4 * jnp.concatenate([in_view, (in_view**2).sum(-1, keepdims=True)], axis=-1)
            x += (gravity[..., None] * self.from_gravity[...]).sum(-2)
        for block in self.blocks:
            x = block(x)
        out = self.readout(x)
        per_joint = out[..., :-1].reshape(*confidence.shape, 4)
        joints = per_joint[..., :3] * _OUTPUT_M
        joints -= joints[..., self.config.joints.index(self.config.root), None, :]
        return Lifted(
            rotate(R_view_camera.mT, joints), _spread(per_joint[..., 3]), _spread(out[..., -1])
        )

    def evidence(self, posture_log_odds: Array | None, up: Array | None) -> dict[str, Array | None]:
        """Those of the further arguments that this lifter reads."""
        posture = {"posture_log_odds": posture_log_odds} if self.config.reads_posture else {}
        return posture | ({"up": up} if self.config.reads_gravity else {})

    def symmetric(
        self,
        rays: Float[Array, "*batch joint 2"],
        confidence: Float[Array, "*batch joint"],
        posture_log_odds: Float[Array, "*batch posture"] | None = None,
        up: Float[Array, "*#batch 3"] | None = None,
    ) -> Lifted:
        """The mean of the answers for the person and for their mirror image."""
        swap, flip = Skeleton(self.config.joints).mirror, jnp.array([-1.0, 1.0, 1.0])
        if up is not None:
            up = jnp.broadcast_to(up, (*confidence.shape[:-1], 3))
        both = self(
            jnp.stack([rays, rays[..., swap, :] * flip[:2]]),
            jnp.stack([confidence, confidence[..., swap]]),
            **self.evidence(posture_log_odds, None if up is None else jnp.stack([up, up * flip])),
        )
        return Lifted(
            (both.joints_root_m[0] + both.joints_root_m[1][..., swap, :] * flip) / 2,
            (both.lateral_sd_m[0] + both.lateral_sd_m[1][..., swap]) / 2,
            both.log_size_sd.mean(axis=0),
        )


def weighted_up(
    up: Float[Array, "*batch 3"], sd: Float[Array, "*batch"]
) -> Float[Array, "*batch 3"]:
    """The unit vector against gravity, shortened by its error in radians. Zero says nothing."""
    return up * jax.nn.relu(1 - sd / USELESS_UP_SD)[..., None]


class Residual(nnx.Module):
    def __init__(self, width: int, dtype: DTypeLike, rngs: nnx.Rngs) -> None:
        self.first = Dense(width, width, dtype=dtype, rngs=rngs)
        self.second = Dense(width, width, dtype=dtype, gain=0.5, rngs=rngs)

    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return x + self.second(jax.nn.silu(self.first(standardise(x))))


def _spread(logit: Array) -> Array:
    """A standard deviation between 0.002 and 0.5, whatever the input."""
    return 0.002 + 0.5 * jax.nn.sigmoid(logit - 3)


def _view(
    rays: Float[Array, "*batch joint 2"], confidence: Float[Array, "*batch joint"]
) -> tuple[Float[Array, "*batch 3 3"], Float[Array, "*batch feature"]]:
    """Turn the camera toward the person, who then looks the same anywhere in the image."""
    given = confidence[..., None] > 0
    weight = confidence[..., None] / jnp.maximum(confidence.sum(axis=-1), 1e-6)[..., None, None]
    directions = unit(jnp.concatenate([jnp.where(given, rays, 0), jnp.ones_like(weight)], axis=-1))
    centre = unit(jnp.sum(weight * directions, axis=-2) + jnp.array([0, 0, 1e-6]))
    R_view_camera = facing(centre)
    turned = rotate(R_view_camera, directions)
    xy = jnp.where(given, turned[..., :2] / jnp.maximum(turned[..., 2:], 0.1), 0)
    size = jnp.sqrt(jnp.sum(weight * xy**2, axis=(-2, -1), keepdims=True) + 1e-8)
    per_joint = jnp.concatenate(
        [2 * xy / size, given - 0.5, confidence[..., None] - given], axis=-1
    )
    # The angular size says how strong perspective is, and the direction which way is up.
    context = [3 * centre[..., :2], 8 * jnp.minimum(size[..., 0], 0.5)]
    features = jnp.concatenate([per_joint.reshape(*size.shape[:-2], -1), *context], axis=-1)
    return R_view_camera, features
