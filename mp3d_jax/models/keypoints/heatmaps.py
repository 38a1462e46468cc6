"""Heatmaps as distributions over cells. Positions are in cells, with integers at their centres."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Logits = Float[Array, "*batch height width"]

TARGET_SD_CELLS = 0.8
"""Wide enough that a target's mean keeps the position within a cell."""
_WINDOW_CELLS = 2.5


def cross_entropy(logits: Logits, xy_cells: Float[Array, "*batch 2"]) -> Float[Array, "*batch"]:
    """Against a small Gaussian around the true position."""
    target = _log_softmax(-0.5 * _squared_distance(logits, xy_cells) / TARGET_SD_CELLS**2)
    return -jnp.sum(jnp.exp(target) * _log_softmax(logits), axis=(-2, -1))


def probabilities(logits: Logits) -> Logits:
    return jnp.exp(_log_softmax(logits))


def soft_argmax(logits: Logits) -> tuple[Float[Array, "*batch 2"], Float[Array, "*batch"]]:
    """The mean position around the strongest peak, and the probability that lies there.

    A mean over the whole map would land between two candidates, such as the left and the right
    ankle. The window moves to its own mean, so the answer does not snap to the cell grid.
    """
    height, width = logits.shape[-2:]
    heatmap = probabilities(logits)
    peak = jnp.argmax(logits.reshape(*logits.shape[:-2], -1), axis=-1)
    xy = jnp.stack([peak % width, peak // width], axis=-1).astype(heatmap.dtype)
    for _ in range(2):
        near = heatmap * jnp.exp(-((_squared_distance(logits, xy) / _WINDOW_CELLS**2) ** 2))
        mass = near.sum(axis=(-2, -1))
        x = jnp.sum(near.sum(axis=-2) * jnp.arange(width), axis=-1)
        y = jnp.sum(near.sum(axis=-1) * jnp.arange(height), axis=-1)
        xy = jnp.stack([x, y], axis=-1) / mass[..., None]
    return xy, mass


def closest_guess(
    logits: Logits, start_cells: Float[Array, "*batch 2"], tolerance_cells: Float[Array, "*batch"]
) -> tuple[Float[Array, "*batch 2"], Float[Array, "*batch"]]:
    """The point near `start_cells` that is likeliest to be close to the truth, and how likely.

    Closeness is a Gaussian of the distance, as in COCO's keypoint similarity.
    """
    heatmap, xy = probabilities(logits), start_cells
    columns, rows = (jnp.arange(cells) for cells in logits.shape[:-3:-1])
    for _ in range(3):
        along_x, along_y = (
            jnp.exp(-0.5 * ((cells - xy[..., axis, None]) / tolerance_cells[..., None]) ** 2)
            for axis, cells in enumerate((columns, rows))
        )
        near = heatmap * along_y[..., :, None] * along_x[..., None, :] + 1e-20
        mass = near.sum(axis=(-2, -1))
        sums = jnp.sum(near.sum(axis=-2) * columns, axis=-1), jnp.sum(near.sum(-1) * rows, axis=-1)
        xy = jnp.stack(sums, axis=-1) / mass[..., None]
    return xy, mass


def _log_softmax(logits: Logits) -> Logits:
    return jax.nn.log_softmax(logits.reshape(*logits.shape[:-2], -1)).reshape(logits.shape)


def _squared_distance(logits: Logits, xy_cells: Float[Array, "*batch 2"]) -> Logits:
    height, width = logits.shape[-2:]
    dx = jnp.arange(width) - xy_cells[..., :1]
    dy = jnp.arange(height) - xy_cells[..., 1:]
    return dy[..., :, None] ** 2 + dx[..., None, :] ** 2
