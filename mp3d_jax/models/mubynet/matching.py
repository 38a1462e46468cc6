"""The binary program of Eq. 2, solved exactly.

Its constraints let each joint candidate end at most one limb of each type. No constraint spans two
types, so the program is one maximum-weight bipartite matching for each.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class _Matching(NamedTuple):
    partner: Array
    """Each row's column, or -1."""
    profit: Array
    price: Array
    """The duals of rows and of columns. Their sum is at least the gain, and equal where matched."""
    waiting: Array


class _Search(NamedTuple):
    distance: Array
    via: Array
    """For each column, the row before it on its shortest path."""
    settled: Array
    drop_distance: Array
    drop_row: Array
    """The cheapest way so far to end the path by leaving a row unmatched."""


def best_matching(gains: Float[Array, "row column"]) -> Int[Array, " row"]:
    """Each row's column or -1, for the largest total gain. Only gains above 0 are ever taken.

    The Hungarian method by shortest paths. It starts from each row's favourite column, so it works
    only for rows that lose a dispute, and padding costs no iterations.
    """
    gains = jnp.where(gains > 0, gains, -1)
    rows, columns = (jnp.arange(n) for n in gains.shape)
    favourite, profit = gains.argmax(axis=1), gains.max(axis=1).clip(0)
    bids = jnp.where(favourite[:, None] == columns, profit[:, None], 0)
    wins = (bids.argmax(axis=0)[favourite] == rows) & (profit > 0)
    start = _Matching(
        jnp.where(wins, favourite, -1), profit, jnp.zeros_like(gains[0]), (profit > 0) & ~wins
    )
    done = jax.lax.while_loop(lambda m: m.waiting.any(), lambda m: _add_row(gains, m), start)
    return done.partner


def _add_row(gains: Array, m: _Matching) -> _Matching:
    rows, columns = (jnp.arange(n) for n in gains.shape)
    row = m.waiting.argmax()
    holder = jnp.where(m.partner[:, None] == columns, rows[:, None], -1).max(axis=0)

    def reach(s: _Search, row: Array, distance: Array) -> _Search:
        dropping = distance + m.profit[row]
        onward = dropping + m.price - gains[row]
        shorter = (onward < s.distance) & ~s.settled
        return _Search(
            jnp.where(shorter, onward, s.distance),
            jnp.where(shorter, row, s.via),
            s.settled,
            jnp.minimum(dropping, s.drop_distance),
            jnp.where(dropping < s.drop_distance, row, s.drop_row),
        )

    def nearest(s: _Search) -> tuple[Array, Array]:
        open_distance = jnp.where(s.settled, jnp.inf, s.distance)
        return open_distance.argmin(), open_distance.min()

    def goes_on(state: tuple[_Search, Array, Array]) -> Array:
        s, column, distance = state
        return (distance < s.drop_distance) & (holder[column] >= 0)

    def settle(state: tuple[_Search, Array, Array]) -> tuple[_Search, Array, Array]:
        s, column, distance = state
        s = reach(s._replace(settled=s.settled | (columns == column)), holder[column], distance)
        return s, *nearest(s)

    far = jnp.full_like(m.price, jnp.inf)
    s = _Search(far, jnp.zeros_like(columns), jnp.zeros(len(columns), bool), far[0], row)
    s = reach(s, row, jnp.zeros_like(far[0]))
    s, column, distance = jax.lax.while_loop(goes_on, settle, (s, *nearest(s)))

    length, drops = jnp.minimum(distance, s.drop_distance), distance >= s.drop_distance
    rise = jnp.where(s.settled, length - s.distance, 0)
    fall = jnp.where(m.partner >= 0, rise[m.partner], (rows == row) * length)

    def shift(state: tuple[Array, Array]) -> tuple[Array, Array]:
        partner, column = state
        return jnp.where(rows == s.via[column], column, partner), partner[s.via[column]]

    freed = jnp.where(drops, m.partner[s.drop_row], column)
    # Under vmap this also runs for programs that are done, whose path would be a circle.
    freed = jnp.where(m.waiting[row], freed, -1)
    partner = jnp.where(drops & (rows == s.drop_row), -1, m.partner)
    partner, _ = jax.lax.while_loop(lambda state: state[1] >= 0, shift, (partner, freed))
    return _Matching(partner, m.profit - fall, m.price + rise, m.waiting & (rows != row))
