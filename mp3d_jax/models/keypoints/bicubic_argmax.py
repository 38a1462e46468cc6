"""torchvision's way to read a heatmap: enlarge it to the box's pixels and take the highest."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_TILE = 96
_SHARPNESS = -0.75
"""Of PyTorch's cubic kernel."""


def bicubic_argmax(
    logits: Float[Array, "box joint height width"], size_px: Int[Array, "box 2"]
) -> Float[Array, "box joint 2"]:
    """The centre of the highest pixel, as shares of each box's width and height, `size_px`.

    The enlarged maps have no fixed size, so they are searched in as many tiles as the largest has.
    """
    tiles_x, tiles_y = -(-size_px.max(axis=0) // _TILE)

    def search(tile: Array | int, best: tuple[Array, Array]) -> tuple[Array, Array]:
        # Past a box's edge its last pixel repeats, which leaves the highest as it is.
        corner = _TILE * jnp.stack([tile % tiles_x, tile // tiles_x])
        pixels = jnp.minimum(corner[:, None] + jnp.arange(_TILE), size_px[..., None] - 1)
        shares = (pixels + 0.5) / size_px[..., None]
        across = _cubic_weights(shares[:, 0], logits.shape[-1])
        down = _cubic_weights(shares[:, 1], logits.shape[-2])
        enlarged = jnp.einsum("njrc,nxc,nyr->njyx", logits, across, down, precision="highest")
        row = enlarged.max(axis=-1).argmax(axis=-1)
        line = jnp.take_along_axis(enlarged, row[..., None, None], axis=-2)[..., 0, :]
        xy = jnp.take_along_axis(shares, jnp.stack([line.argmax(axis=-1), row], 1), axis=-1).mT
        peak = line.max(axis=-1)
        return jnp.maximum(peak, best[0]), jnp.where((peak > best[0])[..., None], xy, best[1])

    start = jnp.full(logits.shape[:2], -jnp.inf), jnp.zeros((*logits.shape[:2], 2))
    return jax.lax.fori_loop(0, tiles_x * tiles_y, search, start)[1]


def _cubic_weights(shares: Float[Array, "box pixel"], cells: int) -> Float[Array, "box pixel cell"]:
    position = shares[..., None] * cells - 0.5
    taps = jnp.floor(position) + jnp.arange(-1, 3)
    d, a = jnp.abs(position - taps), _SHARPNESS
    weight = jnp.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    lands = jnp.clip(taps, 0, cells - 1)[..., None] == jnp.arange(cells)
    return jnp.sum(weight[..., None] * lands, axis=-2)
