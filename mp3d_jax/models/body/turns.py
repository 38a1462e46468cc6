"""Axis-angle vectors, and rotations from directions."""

import jax.numpy as jnp
from jax.scipy.spatial.transform import Rotation
from jaxtyping import Array, ArrayLike, Float

from mp3d_jax.geometry.rotations import unit


def compose(
    a: Float[ArrayLike, "*#batch 3 3"], b: Float[ArrayLike, "*#batch 3 3"]
) -> Float[Array, "*batch 3 3"]:
    """`a @ b`, spelled out, since a GPU would round a matmul to TF32."""
    return jnp.sum(jnp.expand_dims(a, -1) * jnp.expand_dims(b, -3), axis=-2)


def turned(
    R: Float[ArrayLike, "*#batch 3 3"], vector: Float[ArrayLike, "*#batch 3"]
) -> Float[Array, "*batch 3"]:
    return jnp.sum(R * jnp.expand_dims(vector, -2), axis=-1)


def from_axis_angle(vector: Float[ArrayLike, "*batch 3"]) -> Float[Array, "*batch 3 3"]:
    """Rodrigues' formula. Unlike `Rotation`'s, its gradient is finite at zero."""
    angle = jnp.sqrt(jnp.sum(jnp.square(vector), axis=-1, keepdims=True) + 1e-12)
    axis, cos, sin = vector / angle, jnp.cos(angle)[..., None], jnp.sin(angle)[..., None]
    outer = axis[..., :, None] * axis[..., None, :]
    return cos * jnp.eye(3) + sin * jnp.cross(jnp.eye(3), axis[..., None, :]) + (1 - cos) * outer


def to_axis_angle(R: Float[Array, "*batch 3 3"]) -> Float[Array, "*batch 3"]:
    return Rotation.from_matrix(R.reshape(-1, 3, 3)).as_rotvec().reshape(R.shape[:-1])


def swing(
    start: Float[ArrayLike, "*#batch 3"], end: Float[ArrayLike, "*#batch 3"]
) -> Float[Array, "*batch 3"]:
    """The shortest turn from one unit vector to another, as an axis-angle vector."""
    normal = jnp.cross(start, end)
    sin = jnp.sqrt(jnp.sum(normal**2, axis=-1, keepdims=True) + 1e-12)
    return normal / sin * jnp.arctan2(sin, jnp.sum(start * end, axis=-1, keepdims=True))


def frame(
    first: Float[ArrayLike, "*#batch 3"], second: Float[ArrayLike, "*#batch 3"]
) -> Float[Array, "*batch 3 3"]:
    """Right-handed columns: along `first`, as near to `second` as can be, and across both."""
    x, z = jnp.broadcast_arrays(unit(jnp.asarray(first)), unit(jnp.cross(first, second)))
    return jnp.stack([x, jnp.cross(z, x), z], axis=-1)
