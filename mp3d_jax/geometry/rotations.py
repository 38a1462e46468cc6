"""Rotation matrices. Products are spelled out, since a GPU would round a matmul to TF32."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from mp3d_jax.geometry.arrays import Values, namespace


def rotate(
    R: Float[Array, "*#batch 3 3"], points: Float[Array, "*#batch point 3"]
) -> Float[Array, "*batch point 3"]:
    return jnp.sum(R[..., None, :, :] * points[..., None, :], axis=-1)


def about(axis: int, angle: Float[ArrayLike, "*batch"]) -> Float[Array, "*batch 3 3"]:
    """A right-handed turn about x, y or z (0, 1 or 2)."""
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    zero, one = jnp.zeros_like(cos), jnp.ones_like(cos)
    rows = [[one, zero, zero], [zero, cos, -sin], [zero, sin, cos]]
    about_x = jnp.stack([jnp.stack(row, axis=-1) for row in rows], axis=-2)
    return jnp.roll(about_x, (axis, axis), axis=(-2, -1))


def facing(direction: Float[Array, "*batch 3"]) -> Float[Array, "*batch 3 3"]:
    """`R_view_camera` of a camera that pans, then tilts, to look along `direction`."""
    z = unit(direction)
    x = unit(jnp.stack([z[..., 2], jnp.zeros_like(z[..., 0]), -z[..., 0]], axis=-1))
    return jnp.stack([x, jnp.cross(z, x), z], axis=-2)


def unit(vectors: Float[Values, "*batch axis"]) -> Float[Values, "*batch axis"]:
    """Zero stays zero. NumPy arrays stay on the host."""
    return vectors / namespace(vectors).sqrt((vectors**2).sum(axis=-1, keepdims=True) + 1e-20)
