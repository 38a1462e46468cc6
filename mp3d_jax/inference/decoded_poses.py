"""3D poses that come from pass 1, and take the place of the lifter's."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mp3d_jax.geometry.rotations import facing, rotate, unit
from mp3d_jax.inference.shots import Shot


@jax.jit
def with_decoded(
    lifted_m: Float[Array, "person joint 3"],
    poses_view_m: Float[Array, "person joint 3"],
    rays: Float[Array, "person sighted 2"],
    weight: Float[Array, "person sighted"],
) -> Float[Array, "person joint 3"]:
    """The decoded poses in the camera's axes, from any origin.

    A joint that is NaN keeps the lifter's offset from the nearest joint that is not.
    """
    seen = weight[..., None] > 0
    directions = unit(jnp.concatenate([jnp.where(seen, rays, 0), jnp.ones(seen.shape)], axis=-1))
    R_view_camera = facing(jnp.sum(seen * directions, axis=1) + jnp.array([0, 0, 1e-6]))
    known = jnp.isfinite(poses_view_m).all(axis=-1)
    moves = jnp.where(known[..., None], rotate(R_view_camera.mT, poses_view_m) - lifted_m, 0)
    gaps = jnp.sum((lifted_m[:, :, None] - lifted_m[:, None]) ** 2, axis=-1)
    nearest = jnp.where(known[:, None], gaps, jnp.inf).argmin(axis=-1)
    leader = jnp.where(known, jnp.arange(known.shape[1]), nearest)
    return lifted_m + jnp.take_along_axis(moves, leader[..., None], axis=1)


def without_stale_poses(mended: Shot, original: Shot) -> Shot:
    """Someone whose left and right were swapped back is lifted, since their pose has the swap."""
    frames = []
    for after, before in zip(mended.frames, original.frames, strict=True):
        if after.joints_view is not None:
            moved = np.any(after.joints_image != before.joints_image, axis=(1, 2), keepdims=True)
            poses_m = np.where(moved, np.nan, after.joints_view)
            after = dataclasses.replace(after, joints_view=poses_m)
        frames.append(after)
    return dataclasses.replace(mended, frames=frames)
