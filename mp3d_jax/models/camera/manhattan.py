"""Fit three perpendicular directions to line segments, at each of a range of focal lengths."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from mp3d_jax.geometry.arrays import largest
from mp3d_jax.models.camera.segments import Segments

LOG_FOCALS = np.linspace(-1.2, 1.4, 27, dtype=np.float32)
"""Of focal length over the longer side: fields of view from 118° to 14°."""

_VERTICALS = 3
_YAWS = np.radians(np.arange(0, 90, 2, dtype=np.float32))
_PITCHES = np.radians(np.arange(-76, 77, 2, dtype=np.float32))
_ROLLS = np.radians(np.arange(-42, 42.1, 1.5, dtype=np.float32))
_SLACK = np.radians(np.array([1.5, 1.0, 0.8, 0.6, 0.6, 0.6, 0.6], np.float32))
"""Added to each segment's error in the steps of the fit. What remains at the end stands for lens
distortion, an off-centre principal point, and buildings that are not quite square."""
_SD_FACTOR = 1.7
"""Errors along an edge are correlated, which its fit does not know."""
_EXACT = jax.lax.Precision.HIGHEST


class Frames(NamedTuple):
    """Fits from several starts, at each of `LOG_FOCALS`."""

    angles: Float[Array, "*batch focal start 2"]
    """Pitch and roll, as in `up_from_angles`."""
    angles_sd: Float[Array, "*batch focal start 2"]
    score: Float[Array, "*batch focal start"]
    """The weight of the segments that run along any of the three directions."""
    support: Float[Array, "*batch focal start 3"]
    """Of those that run along only the vertical, the stronger and the weaker level direction."""
    copies: Float[Array, "*batch focal start"]
    """How many starts ended at this fit."""
    total: Float[Array, "*batch"]
    """The weight of all segments."""


def up_from_angles(angles: Float[ArrayLike, "*batch 2"]) -> Float[Array, "*batch 3"]:
    """Pitch is positive looking down, and roll where up points to the image's right."""
    pitch, roll = jnp.unstack(jnp.asarray(angles), axis=-1)
    level = jnp.cos(pitch)
    return jnp.stack([level * jnp.sin(roll), -level * jnp.cos(roll), -jnp.sin(pitch)], axis=-1)


def fit_frames(segments: Segments) -> Frames:
    """Search for the starts on grids, and refine each by reweighted Gauss-Newton steps."""
    variance = (_SD_FACTOR * segments.angle_sd) ** 2
    # A precise segment is less likely to agree by chance.
    weight = segments.weight * jnp.log1p(np.radians(2.0) ** 2 / (variance + _SLACK[-1] ** 2)) / 3
    segments = segments._replace(angle_sd=jnp.sqrt(variance), weight=weight)
    to_image = np.exp(LOG_FOCALS)[:, None, None, None] ** np.array([1, 1, 0], np.float32)
    lines = _lines(segments)
    outer = (lines[:, :, None] * lines[:, None]).reshape(-1, 9)

    def refine(axes: Array, slack: Array) -> tuple[Array, Array]:
        agreement, stiffness = _agreement(segments, axes * to_image, slack)
        pull = weight * _alone(agreement) * jnp.sqrt(agreement) * stiffness
        scatter = jnp.matmul(pull, outer, precision=_EXACT).reshape(*axes.shape, 3)
        scatter *= to_image[..., None] * to_image[..., None, :]
        turned = jnp.cross(axes[..., None, :], scatter)
        information = jnp.cross(axes[..., None, :], turned.mT).sum(-3)
        gradient = (turned * axes[..., None]).sum((-3, -2))
        # The damping holds directions that no line fixes.
        covariance = _inverse(information + np.eye(3, dtype=np.float32) / np.radians(8.0) ** 2)
        half_turn = -0.5 * (covariance * gradient[..., None, :]).sum(-1)[..., None, :]
        swing = jnp.cross(half_turn, axes)
        scale = 2 / (1 + (half_turn**2).sum(-1, keepdims=True))
        return axes + scale * (swing + jnp.cross(half_turn, swing)), covariance

    starts = _starts(jax.lax.stop_gradient(segments), to_image)
    axes, covariances = jax.lax.scan(refine, starts, jnp.asarray(_SLACK))
    agreement, _ = _agreement(segments, axes * to_image, _SLACK[-1])
    score = (weight * (1 - (1 - agreement).prod(-2))).sum(-1)
    support = (weight * _alone(agreement)).sum(-1)

    # What was taken for the vertical may run into the distance, so each fit is read both ways.
    rival = jnp.where(jnp.abs(axes[..., 1, 1]) > jnp.abs(axes[..., 2, 1]), 1, 2)
    vertical = jnp.concatenate([jnp.zeros_like(rival), rival], axis=1)
    order = (vertical[..., None] + np.arange(3)) % 3
    axes, covariance, score, support = (
        jnp.concatenate([x, x], axis=1) for x in (axes, covariances[-1], score, support)
    )
    support = jnp.take_along_axis(support, order, axis=-1)
    up = jnp.take_along_axis(axes, vertical[..., None, None], axis=-2)[..., 0, :]
    up = jnp.where(up[..., 1:2] > 0, -up, up)
    about = jnp.stack(_level_axes(up), axis=-2)[..., None]
    variances = (about * covariance[..., None, :, :] * about.mT).sum((-2, -1))
    apart = ((up[:, :, None] - up[:, None]) ** 2).sum(-1)
    return Frames(
        _angles(up),
        jnp.sqrt(jnp.maximum(variances, 1e-8)),
        score,
        jnp.stack(
            [support[..., 0], largest(support[..., 1:]), -largest(-support[..., 1:])], axis=-1
        ),
        jnp.exp(-apart / np.radians(1.5) ** 2).sum(-1),
        weight.sum(),
    )


def _angles(up: Float[Array, "*batch 3"]) -> Float[Array, "*batch 2"]:
    """For y ≤ 0. The offsets keep gradients finite for a camera that looks straight down."""
    x, y, z = jnp.unstack(up, axis=-1)
    pitch = jnp.arctan2(-z, jnp.sqrt(x * x + y * y + 1e-8))
    return jnp.stack([pitch, jnp.arctan2(x, 1e-4 - y)], axis=-1)


def _lines(segments: Segments) -> Float[Array, "segment 3"]:
    offset = -(segments.normal * segments.middle).sum(-1, keepdims=True)
    return jnp.concatenate([segments.normal, offset], axis=-1)


def _agreement(
    segments: Segments, points: Float[Array, "*batch 3"], slack: ArrayLike
) -> tuple[Float[Array, "*batch segment"], Float[Array, "*batch segment"]]:
    """How well each segment points at each homogeneous vanishing point, from 0 to 1.

    Also the precision of the product of the segment's line and the point.
    """
    x, y, w = (points[..., i, None] for i in range(3))
    dx, dy = x - w * segments.middle[:, 0], y - w * segments.middle[:, 1]
    miss = dx * segments.normal[:, 0] + dy * segments.normal[:, 1]
    variance = (dx * dx + dy * dy + 1e-4) * (segments.angle_sd**2 + slack**2)
    return (variance / (variance + miss**2 / 4)) ** 2, 1 / variance


def _alone(agreement: Float[Array, "*batch 3 segment"]) -> Float[Array, "*batch 3 segment"]:
    """The agreement with each axis that the other two do not share."""
    free = 1 - 0.9 * agreement
    return agreement * jnp.roll(free, 1, axis=-2) * jnp.roll(free, 2, axis=-2)


def _starts(segments: Segments, to_image: np.ndarray) -> Float[Array, "focal start 3 3"]:
    """Rows of axes, the vertical first. Its vanishing point needs no focal length."""
    grid = np.stack(np.meshgrid(_PITCHES, _ROLLS, indexing="ij"), axis=-1)
    points = up_from_angles(grid)
    votes = _agreement(segments, points, np.radians(0.8))[0] @ segments.weight
    # Level lines meet too, but cameras are seldom rolled far.
    votes = (votes + 1) / (1 + ((grid / np.radians([70, 25])) ** 2).sum(-1))
    peaks = votes >= jax.lax.reduce_window(votes, -jnp.inf, jax.lax.max, (7, 5), (1, 1), "SAME")
    _, best = jax.lax.top_k((votes * peaks).ravel(), _VERTICALS)
    vertical = points.reshape(-1, 3)[best]
    up = _unit(vertical / to_image[:, 0])
    right, forward = _level_axes(up)

    # Each other segment crosses the horizon at one yaw, which counts modulo a right angle.
    normals = _unit(_lines(segments) * to_image[:, :, 0, None])
    a, b = (jnp.matmul(axis, normals[:, 0].mT, precision=_EXACT) for axis in (right, forward))
    free = segments.weight * (1 - _agreement(segments, vertical, np.radians(1.5))[0])
    scale = jax.lax.rsqrt((a * a + b * b + 1e-4) * (segments.angle_sd**2 + np.radians(1.2) ** 2))
    cos, sin = (a * b * scale)[:, :, None], ((b * b - a * a) / 2 * scale)[:, :, None]
    miss = cos * np.cos(2 * _YAWS)[:, None] + sin * np.sin(2 * _YAWS)[:, None]
    votes = (free[:, None] * jax.nn.relu(1 - miss**2 / 6) ** 2).reshape(-1, free.shape[-1])
    votes = (votes @ jnp.ones(free.shape[-1])).reshape(miss.shape[:-1])
    yaw = jnp.asarray(_YAWS)[votes.argmax(-1)][..., None]
    first = jnp.cos(yaw) * right + jnp.sin(yaw) * forward
    return jnp.stack([up, first, jnp.cross(up, first)], axis=-2)


def _level_axes(up: Array) -> tuple[Array, Array]:
    """To the camera's right and ahead of it: the axes of pitch and of roll."""
    right = _unit(jnp.cross(jnp.array([0.0, 0.0, 1.0]), up))
    return right, jnp.cross(up, right)


def _unit(x: Array) -> Array:
    return x * jax.lax.rsqrt((x * x).sum(-1, keepdims=True) + 1e-8)


def _inverse(matrix: Float[Array, "*batch 3 3"]) -> Float[Array, "*batch 3 3"]:
    """Of symmetric matrices, by cofactors: `jnp.linalg` would tie an export to LAPACK."""
    cofactors = jnp.cross(jnp.roll(matrix, -1, axis=-2), jnp.roll(matrix, -2, axis=-2))
    determinant = (cofactors[..., 0, :] * matrix[..., 0, :]).sum(-1)
    return cofactors / jnp.maximum(determinant, 1)[..., None, None]
