"""The deep volume: what it holds, how it is read, and what it should be (the paper's Fig. 2).

Positions are in cells, with integers at their centres.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

from mp3d_jax.models.mubynet.trees import Tree


class Volume(NamedTuple):
    features: Float[Array, "*batch row column channel"]
    """M_I."""
    heat: Float[Array, "*batch row column joint"]
    """M_2d, which peaks at 1 on a joint."""
    poses_m: Float[Array, "*batch row column pose_joint 3"]
    """M_3d: along a limb, its owner's whole pose, from the root, as a camera facing them has it."""
    log_scale: Float[Array, "*batch row column"]
    """Along a limb, ln of the cells that a metre of its owner spans."""


class TruePeople(NamedTuple):
    xy_cells: Float[Array, "*batch person joint 2"]
    labelled: Bool[Array, "*batch person joint"]
    sd_cells: Float[Array, "*batch person"]
    """Of each person's peaks."""
    poses_m: Float[Array, "*batch person pose_joint 3"]
    posed: Bool[Array, "*batch person pose_joint"]


def to_cells(xy_px: Float[Array, "*batch 2"], cell_px: int) -> Float[Array, "*batch 2"]:
    return (xy_px + 0.5) / cell_px - 0.5


def at(values: Shaped[Array, "row column ..."], xy_cells: Float[Array, "*point 2"]) -> Array:
    """The nearest cell's values. Blending cells would blend the poses of neighbours."""
    rows, columns, *rest = values.shape
    cells = jnp.clip(jnp.rint(xy_cells).astype(int), 0, jnp.array([columns - 1, rows - 1]))
    flat = cells[..., 1] * columns + cells[..., 0]
    return values.reshape(-1, *rest).at[flat].get(mode="promise_in_bounds")


def along(
    start: Float[Array, "*#batch 2"], end: Float[Array, "*#batch 2"], shares: Float[ArrayLike, " n"]
) -> Float[Array, "*batch n 2"]:
    return start[..., None, :] + jnp.asarray(shares)[:, None] * (end - start)[..., None, :]


def flat_fit(
    poses_m: Float[Array, "*#batch joint 3"],
    xy_cells: Float[Array, "*#batch joint 2"],
    seen: Bool[Array, "*#batch joint"],
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    """The scale that lays a pose on 2D joints, and its misfit from 0 (exact) to 1 (unrelated)."""
    share = (seen / jnp.maximum(seen.sum(axis=-1, keepdims=True), 1))[..., None]
    pose, xy = (x - jnp.sum(share * x, -2, keepdims=True) for x in (poses_m[..., :2], xy_cells))

    def dot(a: Array, b: Array) -> Array:
        return jnp.sum(share * a * b, axis=(-2, -1)) + 1e-9

    scale = jnp.maximum(dot(pose, xy) / dot(pose, pose), 1e-3)
    misses = scale[..., None, None] * pose - xy
    return scale, jnp.sqrt(dot(misses, misses) / dot(xy, xy))


def true_volume(
    people: TruePeople, shape: tuple[int, ...], tree: Tree
) -> tuple[Volume, Bool[Array, "row column pose_joint"]]:
    """G_2d and G_3d of one image, with no features, and where G_3d is valid.

    Where the limbs of two people cross, a cell goes to whoever's passes nearer.
    """
    y, x = (jnp.arange(n, dtype=jnp.float32) for n in shape)
    sd = people.sd_cells[:, None]
    dx, dy = x[:, None, None] - people.xy_cells[..., 0], y[:, None, None] - people.xy_cells[..., 1]
    across, down = (jnp.exp(-0.5 * (d / sd) ** 2) * people.labelled for d in (dx, dy))
    heat = jnp.max(down[:, None] * across, axis=2)

    # Joints count as limbs of no length, for those whose neighbours are hidden.
    joints = np.arange(len(tree.joints))
    first, last = np.r_[tree.pairs[: len(tree.limbs)], np.c_[joints, joints]].T
    vx, vy = jnp.moveaxis(people.xy_cells[:, last] - people.xy_cells[:, first], -1, 0)
    dx, dy = dx[None, :, :, first], dy[:, None, :, first]
    share = jnp.clip((dx * vx + dy * vy) / (vx**2 + vy**2 + 1e-9), 0, 1)
    squared = ((dx - share * vx) ** 2 + (dy - share * vy) ** 2) / sd**2
    drawn = people.labelled[:, first] & people.labelled[:, last]
    squared = jnp.where(drawn, squared, jnp.inf).min(axis=-1)
    owner = squared.argmin(axis=-1)
    valid = (squared.min(axis=-1, keepdims=True) <= 1.5) & people.posed[owner]

    seen = people.labelled & people.posed[:, tree.in_pose]
    scale, _ = flat_fit(people.poses_m[:, tree.in_pose], people.xy_cells, seen)
    poses_m = jnp.where(valid[..., None], people.poses_m[owner], 0)
    log_scale = jnp.where(valid.any(axis=-1), jnp.log(jnp.clip(scale, 1, 1e3))[owner], 0)
    return Volume(jnp.zeros((*shape, 0)), heat, poses_m, log_scale), valid
