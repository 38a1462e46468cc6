"""Straight line segments, as a fixed number of weighted rows.

Edges are picked up where they cross a few rows and columns of the image, and each is followed to
both sides for as long as it stays straight. A long line so gives several segments, which weighs it
by its length. Segments fade in and out, so that the result varies smoothly with the pixels.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

_SCAN_PX = 14
"""Between the rows, and the columns, on which edges are picked up."""
_BORDER_PX = 5
_NOISE = 0.8
"""A gradient, in grey levels a pixel, that noise and compression can make."""
_ACROSS = np.arange(-2, 4)
_SEEDS_EACH = 4
"""How many edges are tried for each segment that is kept."""


class Segments(NamedTuple):
    """Lengths are shares of the image's longer side, from its centre."""

    middle: Float[Array, "segment 2"]
    normal: Float[Array, "segment 2"]
    angle_sd: Float[Array, " segment"]
    """In radians."""
    weight: Float[Array, " segment"]
    """From 0 to 1."""


class _Edges(NamedTuple):
    """Lines `across + slope × (t − along)`, where t is y for steep edges and x for the others."""

    steep: Array
    along: Array
    across: Array
    slope: Array
    contrast: Array
    """The signed gradient across the edge, where it was picked up."""


class _Support(NamedTuple):
    centre_px: Array
    """Of the part that is straight, from `along`."""
    slope_sd: Array


def find_segments(
    grey: Float[Array, "height width"], size_hw: Real[Array, "2"], count: int
) -> Segments:
    """At most `count` segments of the image, 0 to 255, that fills `size_hw` at the top left."""
    gradients = _gradients(grey, size_hw)
    dx, dy = gradients

    def follow(edges: _Edges, reach: int, stride_px: int) -> tuple[_Edges, _Support]:
        return _follow(gradients, edges, np.arange(-reach, reach + 1) * stride_px)

    seeds = zip(_crossings(dx, dy, True), _crossings(dy.T, dx.T, False), strict=True)
    *fields, strength = (jnp.concatenate(pair) for pair in seeds)
    edges, weight = _best(_Edges(*fields), strength, _SEEDS_EACH * count)
    edges, _ = follow(edges, 2, 2)
    edges, support = follow(edges, 5, 3)
    edges, weight = _best(edges, weight / support.slope_sd, count)

    def lengthen(edges: _Edges, _: None) -> tuple[_Edges, _Support]:
        return follow(edges, 14, 4)

    edges, supports = jax.lax.scan(lengthen, edges, length=3)
    centre_px, slope_sd = (each[-1] for each in supports)

    def xy(across: Array, along: Array) -> Array:
        pair = jnp.stack([across, along], axis=-1)
        return jnp.where(edges.steep[:, None], pair, pair[:, ::-1])

    middle_px = xy(edges.across + edges.slope * centre_px, edges.along + centre_px)
    stretch = 1 + edges.slope**2
    return Segments(
        (middle_px - (size_hw[::-1] - 1) / 2) / size_hw.max(),
        xy(jnp.ones_like(stretch), -edges.slope) * jax.lax.rsqrt(stretch)[:, None],
        slope_sd / stretch,
        weight * jax.nn.sigmoid(8 * (1.1 - jnp.abs(edges.slope))),
    )


def _gradients(grey: Array, size_hw: Array) -> Float[Array, "2 height width"]:
    """Zero at the image's border, which is no edge of the scene."""
    blur, derivative = np.array([1, 4, 6, 4, 1]) / 16, np.array([-1, -2, 0, 2, 1]) / 8
    height, width = grey.shape
    padded = jnp.pad(grey, 2)

    def inside(extent: int, size: Array) -> Array:
        return (jnp.arange(extent) >= _BORDER_PX) & (jnp.arange(extent) < size - _BORDER_PX)

    def filtered(down: np.ndarray, along: np.ndarray) -> Array:
        rows = functools.reduce(
            jnp.add, (float(k) * padded[i : i + height] for i, k in enumerate(down) if k)
        )
        return functools.reduce(
            jnp.add, (float(k) * rows[:, i : i + width] for i, k in enumerate(along) if k)
        )

    both = jnp.stack([filtered(blur, derivative), filtered(derivative, blur)])
    return jnp.where(inside(height, size_hw[0])[:, None] & inside(width, size_hw[1]), both, 0)


def _crossings(across: Array, along: Array, steep: bool) -> tuple[Array, ...]:
    """The fields of an edge at each pixel of the scanned rows, and how promising it is."""
    rows = np.arange(_SCAN_PX // 2, len(across) - 3, _SCAN_PX)
    near = rows + np.array([[0], [-2], [2]])
    g, h = across[near], along[near]
    gg, gh, hh = ((x[0] + x[1] + x[2]) / 3 for x in (g * g, g * h, h * h))
    energy = gg + hh + _NOISE**2
    coherence = ((gg - hh) ** 2 + 4 * gh**2) / energy**2
    here = jnp.abs(g[0])
    rise, fall = (here - jnp.roll(here, shift, axis=1) for shift in (1, -1))
    peak = (rise > 0) & (fall >= 0)
    offset = jnp.where(peak, (rise - fall) / 2, 0) / jnp.where(peak, rise + fall + 1e-3, 1)
    # The other scan takes the edges that run closer to these rows.
    steepness = jnp.clip(5 * (gg / energy - 0.33), 0, 1)
    strength = peak * steepness * coherence**2 * jnp.log1p(here / _NOISE)
    row, column = jnp.meshgrid(rows, jnp.arange(across.shape[1]), indexing="ij")
    slope = -gh / (gg + 0.1 * _NOISE**2)
    fields = jnp.full(row.shape, steep), row, column + offset, slope, g[0], strength
    return tuple(field.ravel() for field in fields)


def _best(edges: _Edges, merit: Array, count: int) -> tuple[_Edges, Array]:
    """With weights that fall to zero at the cut."""
    merit, index = jax.lax.top_k(merit, min(count, len(merit)))
    # The last of the sorted values, but a slice here would turn XLA's top-k into a full sort.
    cut = merit.min()
    weight = jnp.tanh((merit - cut) / (0.25 * cut + 0.25))
    return jax.tree.map(lambda field: field[index], edges), weight


def _follow(
    gradients: Float[Array, "2 height width"], edges: _Edges, steps_px: np.ndarray
) -> tuple[_Edges, _Support]:
    """Find each edge again at `steps_px` along its line, and fit the line to those points."""
    height, width = gradients[0].shape
    t = steps_px[:, None].astype(np.float32)
    rows, columns = jnp.where(edges.steep, height, width), jnp.where(edges.steep, width, height)
    expected = edges.across + edges.slope * t
    # Clipped positions land in the border, where the gradient is zero.
    row = jnp.clip(edges.along + steps_px[:, None], 0, rows - 1)
    column = jnp.clip(jnp.floor(expected).astype(jnp.int32), 0, columns - 1)
    start = jnp.where(edges.steep, row * width + column, (height + column) * width + row)
    stride = jnp.where(edges.steep, 1, width)
    scale = edges.contrast / (edges.contrast**2 + 0.1 * _NOISE**2)
    mass, moment = jnp.full_like(expected, 1e-3), jnp.zeros_like(expected)
    for shift in _ACROSS.tolist():
        distance = column + shift - expected
        profile = jax.nn.relu(gradients.ravel().at[start + shift * stride].get(mode="clip") * scale)
        share = profile**4 * jax.nn.relu(1 - (distance / 2.8) ** 2) ** 2
        mass, moment = mass + share, moment + share * distance
    # The window draws the centroid towards its middle, by about this factor.
    miss = 1.25 * moment / mass
    tolerance = 0.45 + 0.012 * np.abs(t)
    found = mass / (mass + 0.06) / (1 + (miss / tolerance) ** 4)
    # Points count less for each gap between them and the start, or texture would make lines.
    between = (steps_px * steps_px[:, None] > 0) & (np.abs(steps_px) < np.abs(steps_px[:, None]))
    weight = found * jnp.exp(-0.7 * between.astype(np.float32) @ (1 - found) ** 2)

    total = weight.sum(0) + 1e-2
    centre, mean = (weight * t).sum(0) / total, (weight * miss).sum(0) / total
    spread = (weight * (t - centre) ** 2).sum(0) + 1
    turn = (weight * (t - centre) * miss).sum(0) / spread
    scatter = (weight * (miss - mean - turn * (t - centre)) ** 2).sum(0) / total
    fitted = edges._replace(across=edges.across + mean - turn * centre, slope=edges.slope + turn)
    return fitted, _Support(centre, jnp.sqrt((scatter + 0.1**2) / spread))
