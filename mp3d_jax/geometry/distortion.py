"""OpenCV's lens distortion, made safe for whole images: any point has an image, and one only."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mp3d_jax.geometry.arrays import Values, namespace

COEFFICIENT_COUNTS = (4, 5, 8, 12)
_RADII = np.tan(np.radians(np.arange(0, 86, 0.5)))
_RADIAL = np.isin(np.arange(12), (0, 1, 4, 5, 6, 7))
_LEAST_SLOPE, _MOST_GAIN = 0.1, 4.0
_NEWTON_STEPS = 24


def distort(rays: Float[Values, "*batch 2"], coefficients: Any) -> Float[Values, "*batch 2"]:
    """As `cv2.projectPoints`, out to where the polynomial would fold back into the image.

    Beyond that, points keep the shift in proportion that the last good one in their direction has.
    """
    if not len(coefficients):
        return rays
    lens = namespace(rays, coefficients).asarray(coefficients) * 1.0
    return _distort(rays, lens, _reach(lens))


def undistort(bent: Float[Values, "*batch 2"], coefficients: Any) -> Float[Array, "*batch 2"]:
    """The inverse of `distort`, by Newton's method."""
    bent = jnp.asarray(bent)
    if not len(coefficients):
        return bent
    return _undistort(bent, jnp.asarray(coefficients, bent.dtype))


@jax.jit
def _undistort(bent: Array, lens: Array) -> Array:
    def solve(error: Callable[[Array], Array], start: Array) -> Array:
        def improve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            rays, gain = state
            miss, derivative = jax.linearize(error, rays)
            trial = rays - gain * _solve_pairs(derivative, miss)
            better = (error(trial) ** 2 - miss**2).sum(-1, keepdims=True) < 0
            return jnp.where(better, trial, rays), jnp.where(better, 1, gain / 4)

        state = start, jnp.ones_like(start[..., :1])
        return jax.lax.fori_loop(0, _NEWTON_STEPS, improve, state)[0]

    reach = _reach(lens)
    return jax.lax.custom_root(lambda x: _distort(x, lens, reach) - bent, bent, solve, _solve_pairs)


def _distort(rays: Any, lens: Any, reach: Any) -> Any:
    xp = namespace(rays, lens)
    excess = xp.sqrt(xp.maximum((rays**2).sum(-1) / reach**2, 1))
    x, y = _formula(rays[..., 0] / excess, rays[..., 1] / excess, lens)
    return xp.stack([x * excess, y * excess], axis=-1)


def _formula(x: Any, y: Any, lens: Any) -> tuple[Any, Any]:
    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4 = [*lens, *[0.0] * 12][:12]
    r2 = x**2 + y**2
    radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
    along = radial + 2 * (p2 * x + p1 * y)
    return x * along + r2 * (p2 + s1 + s2 * r2), y * along + r2 * (p1 + s3 + s4 * r2)


def _reach(lens: Any) -> Any:
    """The radius up to which the radial part behaves like a lens."""
    xp, radii = namespace(lens), _RADII.astype(lens.dtype)
    with np.errstate(all="ignore"):
        bent = _formula(radii, 0.0, lens * _RADIAL[: len(lens)])[0]
        rise = bent[1:] - xp.maximum.accumulate(xp.nan_to_num(bent))[:-1]
    sound = (rise > _LEAST_SLOPE * np.diff(radii)) & (bent[1:] < _MOST_GAIN * radii[1:])
    # A fitted rational model often has a pole and a zero that all but cancel. One is no end.
    ended = xp.cumsum(~(sound[:-2] | sound[1:-1] | sound[2:])) > 0
    return xp.where(sound[:-2] & ~ended, radii[1:-2], radii[1]).max()


def _solve_pairs(
    linear: Callable[[Array], Array], target: Float[Array, "*batch 2"]
) -> Float[Array, "*batch 2"]:
    """Cramer's rule, for a map that acts on each point alone."""
    first, second = (linear(jnp.zeros_like(target).at[..., i].set(1)) for i in range(2))

    def cross(a: Array, b: Array) -> Array:
        return a[..., :1] * b[..., 1:] - a[..., 1:] * b[..., :1]

    determinant = cross(first, second)
    scaled = jnp.concatenate([cross(target, second), cross(first, target)], -1)
    return scaled / jnp.where(abs(determinant) > 1e-6, determinant, 1)
