"""Small heads that judge the lens and the tilt from a backbone's view of the whole picture."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mp3d_jax.models.camera.fusion import PRIOR, Belief
from mp3d_jax.models.layers import Dense, standardise


class Tokens(NamedTuple):
    features: Float[Array, "*batch token channel"]
    xy: Float[Array, "*batch token 2"]
    """From the image's centre, as shares of its longer side."""


class AppearanceHeads(nnx.Module):
    """An ensemble, along an axis `head`. Each is trained without a part of the data."""

    def __init__(
        self, channels: int, heads: int, width: int, *, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> None:
        self.heads = heads
        self.from_backbone = Dense(channels, heads * width, dtype=dtype, gain=0.3, rngs=rngs)
        self.from_position = Dense(4, heads * width, dtype=jnp.float32, gain=0.5, rngs=rngs)
        self.from_context = _DenseEach(heads, 3 * width, width, 0.5, rngs)
        self.mix = _DenseEach(heads, width, width, 1.0, rngs)
        self.to_field = _DenseEach(heads, width, 2, 0.1, rngs)
        self.hidden = _DenseEach(heads, 3 * width, width, 1.0, rngs)
        self.to_belief = _DenseEach(heads, 4 * width, 6, 0.05, rngs)

    def __call__(
        self, tokens: Tokens, keep: Float[Array, "head batch #token width"] | float = 1.0
    ) -> tuple[Belief, Float[Array, "head batch token 2"]]:
        """Each head's belief, and its `perspective_field`. `keep` is a mask for dropout."""
        xy = 4 * tokens.xy
        x = self.from_backbone(tokens.features)
        x += self.from_position(jnp.concatenate([xy, xy**2 - 1], axis=-1))
        x = jax.nn.gelu(jnp.moveaxis(x.reshape(*x.shape[:2], self.heads, -1), 2, 0)) * keep

        def pooled(x: Array) -> Array:
            """With first moments: how fast things change across the image tells the lens."""
            weights = jnp.concatenate([jnp.ones_like(xy[..., :1]), xy], axis=-1) / xy.shape[1]
            return jnp.einsum("hbtc,btm->hbmc", x, weights).reshape(*x.shape[:2], -1)

        x += jax.nn.gelu(self.mix(x) + self.from_context(pooled(x))[:, :, None])
        summary = pooled(x)
        summary = jnp.concatenate([summary, jax.nn.gelu(self.hidden(summary))], axis=-1)
        offset, log_sd = jnp.split(self.to_belief(summary), 2, axis=-1)
        belief = Belief(PRIOR.mean + PRIOR.sd * offset, PRIOR.sd * 2 * jax.nn.sigmoid(log_sd - 1))
        return belief, self.to_field(x)


def pooled_tokens(
    blocks: list[Float[Array, "batch row column channel"]], extent: Float[Array, " batch"]
) -> Tokens:
    """Means of 2 × 2 patches, whose grid's longer side spans `extent` of the image's."""
    x = jnp.concatenate([standardise(block) for block in blocks], axis=-1)
    batch, rows, columns, channels = x.shape
    x = x.reshape(batch, rows // 2, 2, columns // 2, 2, channels).mean((2, 4))
    along = ((jnp.arange(0, n, 2) + 1 - n / 2) / max(rows, columns) for n in (columns, rows))
    xy = jnp.stack(jnp.meshgrid(*along), axis=-1).reshape(-1, 2)
    return Tokens(x.reshape(batch, -1, channels), extent[:, None, None] * xy)


def perspective_field(
    xy: Float[Array, "batch token 2"], focal: Float[Array, " batch"], up: Float[Array, "batch 3"]
) -> Float[Array, "batch token 2"]:
    """The sines of each point's elevation, and of the lean of an upright there."""
    rays = jnp.concatenate([xy / focal[:, None, None], jnp.ones_like(xy[..., :1])], axis=-1)
    elevation = (rays * up[:, None]).sum(-1) / jnp.linalg.norm(rays, axis=-1)
    upright = up[:, None, :2] - rays[..., :2] * up[:, None, 2:]
    return jnp.stack([elevation, upright[..., 0] / jnp.linalg.norm(upright, axis=-1)], axis=-1)


class _DenseEach(nnx.Module):
    def __init__(self, heads: int, inputs: int, outputs: int, gain: float, rngs: nnx.Rngs) -> None:
        normal = jax.random.normal(rngs.params(), (heads, inputs, outputs))
        self.kernel = nnx.Param(normal * gain / inputs**0.5)
        self.bias = nnx.Param(jnp.zeros((heads, 1, outputs)))

    def __call__(self, x: Float[Array, "head *batch inputs"]) -> Array:
        rows = x.reshape(len(x), -1, x.shape[-1]) @ self.kernel[...] + self.bias[...]
        return rows.reshape(*x.shape[:-1], -1)
