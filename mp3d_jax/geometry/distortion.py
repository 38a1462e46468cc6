"""OpenCV's lens distortion for whole images, in NumPy: any point has an image, and one only."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float

COEFFICIENT_COUNTS = (4, 5, 8, 12)
_RADII = np.tan(np.radians(np.arange(0, 86, 0.5)))
_LEAST_SLOPE, _MOST_GAIN = 0.1, 4.0
_STEP = 1e-7


def bent_xy(x: Any, y: Any, coefficients: Any) -> tuple[Any, Any]:
    """The model's formula, for NumPy or JAX. x and y are a ray's x/z and y/z."""
    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4 = [*coefficients, *[0.0] * 12][:12]
    r2 = x**2 + y**2
    radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
    along = radial + 2 * (p2 * x + p1 * y)
    return x * along + r2 * (p2 + s1 + s2 * r2), y * along + r2 * (p1 + s3 + s4 * r2)


def distort(
    rays: Float[np.ndarray, "*batch 2"], coefficients: tuple[float, ...]
) -> Float[np.ndarray, "*batch 2"]:
    """As `cv2.projectPoints`, out to where the polynomial would fold back into the image.

    Beyond that, points keep the shift in proportion that the last good one in their direction has.
    """
    if not coefficients:
        return rays
    reach = _profile(coefficients)[0][-1]
    excess = np.maximum(np.linalg.norm(rays, axis=-1) / reach, 1)
    x, y = bent_xy(rays[..., 0] / excess, rays[..., 1] / excess, coefficients)
    return np.stack([x * excess, y * excess], axis=-1)


def undistort(
    bent: Float[np.ndarray, "*batch 2"], coefficients: tuple[float, ...]
) -> Float[np.ndarray, "*batch 2"]:
    """The inverse of `distort`: from the radial part's table, then by Newton's method."""
    if not coefficients:
        return bent
    radii, bent_radii = _profile(coefficients)
    target = bent.astype(float).reshape(-1, 2)
    gain = np.interp(np.linalg.norm(target, axis=-1), bent_radii, radii / bent_radii)
    rays, damping = target * gain[:, None], np.ones((len(target), 1))
    for _ in range(40):
        miss = distort(rays, coefficients) - target
        if not np.any(np.abs(miss) > 1e-13):
            break
        (a, c), (b, d) = (
            (distort(rays + step, coefficients) - target - miss).T / _STEP
            for step in _STEP * np.eye(2)
        )
        determinant = np.where(np.abs(a * d - b * c) > 1e-9, a * d - b * c, 1)
        change = np.stack([d * miss[:, 0] - b * miss[:, 1], a * miss[:, 1] - c * miss[:, 0]])
        trial = rays - damping * (change / determinant).T
        gained = (distort(trial, coefficients) - target) ** 2 - miss**2
        better = gained.sum(axis=-1, keepdims=True) < 0
        rays, damping = np.where(better, trial, rays), np.where(better, 1, damping / 4)
    return rays.reshape(bent.shape)


@functools.lru_cache(maxsize=64)
def _profile(coefficients: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Radii before and after the radial part, for as far as it behaves like a lens."""
    radial = [k if i in (0, 1, 4, 5, 6, 7) else 0.0 for i, k in enumerate(coefficients)]
    with np.errstate(all="ignore"):
        bent = bent_xy(_RADII, 0.0, radial)[0]
        rise = bent[1:] - np.fmax.accumulate(bent)[:-1]
    sound = (rise > _LEAST_SLOPE * np.diff(_RADII)) & (bent[1:] < _MOST_GAIN * _RADII[1:])
    # A fitted rational model often has a pole and a zero that all but cancel. One is no end.
    ended = np.r_[~(sound[:-2] | sound[1:-1] | sound[2:]), True].argmax()
    kept = np.flatnonzero(sound[:ended]) + 1
    return (_RADII[kept], bent[kept]) if len(kept) else (_RADII[1:2], _RADII[1:2])
