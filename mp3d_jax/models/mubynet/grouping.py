"""Skeleton grouping (§2.2): from scored limbs to people."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from mp3d_jax.models.mubynet.matching import best_matching


def group(
    gains: Float[Array, "pair slot slot"],
    heat: Float[Array, "joint slot"],
    pairs: Int[np.ndarray, "pair 2"],
    fewest_joints: int,
) -> tuple[Int[Array, "slot joint"], Int[Array, ""]]:
    """Each person's candidate of each joint or -1, strongest person first; and how many there are.

    There may be more people than rows. The chosen limbs join their ends in the order of `pairs`,
    unless that would give someone a joint twice. That never happens within a tree, so all of its
    limbs hold, and the bridges after it only mend what fell apart.
    """
    joints, slots = heat.shape
    names, kinds = jnp.arange(joints * slots), jnp.arange(joints)[:, None]

    def join(state: tuple[Array, Array], limb: tuple) -> tuple[tuple, None]:
        (owner, has), (pair, partner) = state, limb
        first, second = owner[pair[0]], owner[pair[1], partner]
        # Nobody who has both ends can gain either, so the joins of one type never interact.
        joins = (partner >= 0) & ~jnp.any(has[first] & has[second], axis=-1)
        renamed = names.at[jnp.where(joins, second, len(names))].set(first, mode="drop")
        has = has.at[first].set(has[first] | (has[second] & joins[:, None]))
        return (renamed[owner], has), None

    alone = names.reshape(joints, slots), jnp.repeat(jnp.eye(joints, dtype=bool), slots, axis=0)
    (owner, _), _ = jax.lax.scan(join, alone, (pairs, jax.vmap(best_matching)(gains)))

    members = jnp.full((len(names), joints), -1).at[owner, kinds].set(jnp.arange(slots))
    kept = jnp.sum(members >= 0, axis=-1) >= max(fewest_joints, 2)
    strength = jnp.zeros(len(names)).at[owner].add(heat)
    _, best = jax.lax.top_k(jnp.where(kept, strength, -1), slots)
    return jnp.where(kept[best, None], members[best], -1), kept.sum()
