"""Joint candidates: the local maxima of the 2D maps."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from mp3d_jax.models.convolution import windows
from mp3d_jax.models.detection.nms import top_k


class Peaks(NamedTuple):
    """For each kind of joint, strongest first."""

    xy_cells: Float[Array, "*batch joint slot 2"]
    heat: Float[Array, "*batch joint slot"]
    valid: Bool[Array, "*batch joint slot"]


def find_peaks(heat: Float[Array, "row column joint"], slots: int, least: float) -> Peaks:
    """Non-maximum suppression over 3 × 3 cells. Of equal neighbours, the first stays."""
    rows, columns, joints = heat.shape
    around = [tap[0] for tap in windows(heat[None], 3, 1)]
    is_peak = heat > jnp.stack(around[:4]).max(axis=0).clip(least)
    is_peak &= heat >= jnp.stack(around[5:]).max(axis=0)
    flat = jnp.where(is_peak, heat, 0).reshape(-1, joints).T
    flat = jnp.pad(flat, ((0, 0), (0, max(slots - rows * columns, 0))))
    height, cell = jax.vmap(lambda scores: top_k(scores, slots))(flat)
    y, x = jnp.divmod(jnp.minimum(cell, rows * columns - 1), columns)

    # A Gaussian's logarithm is a parabola, so three cells give its top, even at the map's edge.
    joint, steps = jnp.arange(joints)[:, None], jnp.arange(-1, 2)[:, None, None]
    inner_x, inner_y = jnp.clip(x, 1, columns - 2), jnp.clip(y, 1, rows - 2)
    xy = [
        _top(heat[y, inner_x + steps, joint], inner_x, x),
        _top(heat[inner_y + steps, x, joint], inner_y, y),
    ]
    return Peaks(jnp.stack(xy, axis=-1), jnp.minimum(height, 1), height > 0)


def _top(three: Array, middle: Array, strongest: Array) -> Array:
    before, centre, after = jnp.log(jnp.maximum(three, 1e-6))
    bend = jnp.maximum(2 * centre - before - after, 1e-6)
    return jnp.clip(middle + (after - before) / (2 * bend), strongest - 0.5, strongest + 0.5)
