"""Linear algebra for people who are coupled only through a few shared unknowns.

Each person's block is eliminated on its own (a Schur complement), so the work is linear in people.
Products are written out elementwise: a GPU would round a matrix product's inputs to TF32.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from mp3d_jax.placement.problem import Params


class Reduced(NamedTuple):
    """Gauss-Newton's model of the cost along the lens, with each person at their best."""

    own_step: Float[Array, "person unknown"]
    """Each person's step if the lens stays."""
    follow: Float[Array, "person unknown"]
    """Their further step per unit step of the lens."""
    covariance: Float[Array, "person unknown unknown"]
    """Of each person if the lens stays, for unit noise."""
    sum_of_squares: Float[Array, ""]
    gradient: Float[Array, ""]
    curvature: Float[Array, ""]


def linearise(
    residuals: Callable[[Array, Array], Array], params: Params
) -> Float[Array, "column 2 person joint"]:
    """The Jacobian's columns for a person's unknowns and for the lens, then the residuals.

    No residual depends on two people, so one derivative serves all people at once.
    """
    value, derivative = jax.linearize(residuals, params.people, params.lens)
    basis = jnp.eye(params.people.shape[-1] + 1, dtype=value.dtype)
    columns = jax.vmap(lambda e: derivative(jnp.broadcast_to(e[:-1], params.people.shape), e[-1]))
    return jnp.concatenate([columns(basis), value[None]])


def gram(
    columns: Float[Array, "column 2 person joint"], slopes: Float[Array, "person joint"]
) -> Float[Array, "person column column"]:
    """Each person's normal equations."""
    products = columns[:, None, 0] * columns[:, 0] + columns[:, None, 1] * columns[:, 1]
    return jnp.moveaxis((products * slopes).sum(-1), -1, 0)


def reduce_to_lens(normal: Float[Array, "person column column"]) -> Reduced:
    n = normal.shape[-1] - 2
    identity = jnp.broadcast_to(jnp.eye(n, dtype=normal.dtype), normal[:, :n, :n].shape)
    solved = solve_small(normal[:, :n, :n], jnp.concatenate([normal[:, :n, n:], identity], -1))
    rest = (normal[:, n:, n:] - _product(normal[:, n:, :n], solved[..., :2])).sum(0)
    return Reduced(
        own_step=-solved[..., 1],
        follow=-solved[..., 0],
        covariance=solved[..., 2:],
        sum_of_squares=rest[1, 1],
        gradient=rest[0, 1],
        curvature=jnp.maximum(rest[0, 0], 0),
    )


def solve_arrowhead(matvec: Callable[[Params], Params], target: Params) -> Params:
    """Solve matvec(x) = target exactly, for a linear map that couples no two people directly."""
    n = target.people.shape[-1]

    def probe(function: Callable[[Params], Params], basis: Array) -> tuple[Array, Array]:
        def column(e: Array) -> Params:
            return function(Params(jnp.broadcast_to(e[:n], target.people.shape), *e[n:]))

        people, *shared = jax.vmap(column, out_axes=-1)(basis)
        return people, jnp.stack(shared)

    basis = jnp.eye(n + len(target) - 1, dtype=target.lens.dtype)
    columns, corner = probe(matvec, basis)
    transposed = jax.vjp(matvec, jax.tree.map(jnp.zeros_like, target))[1]
    rows = probe(lambda x: transposed(x)[0], basis[n:])[0].mT

    # Inverses are applied to the target last, so that reverse mode can transpose that step alone.
    own = columns[..., :n]
    inverse = solve_small(own, jnp.broadcast_to(basis[:n, :n], own.shape))
    follow = _product(inverse, columns[..., n:])
    schur_inverse = solve_small(corner[:, n:] - _product(rows, follow).sum(0), basis[n:, n:])
    people = _product(inverse, target.people[..., None])
    shared = _product(schur_inverse, jnp.stack(target[1:])[:, None] - _product(rows, people).sum(0))
    return Params((people - _product(follow, shared))[..., 0], *shared[:, 0])


def solve_small(
    matrix: Float[Array, "*batch n n"], target: Float[Array, "*batch n m"], unroll: bool = True
) -> Float[Array, "*batch n m"]:
    """Gauss-Jordan elimination; unrolled, XLA fuses it. An unknown without a pivot becomes 0."""
    n = matrix.shape[-1]

    def eliminate(table: Array, i: Any) -> Array:
        def at(x: Array, axis: int) -> Array:
            return (jax.lax.index_in_dim if unroll else jax.lax.dynamic_index_in_dim)(
                x, i, x.ndim + axis
            )

        row, column = at(table, -2), at(table, -1)
        pivot = at(row, -1)
        usable = abs(pivot) > jnp.finfo(table.dtype).eps * abs(at(at(matrix, -2), -1))
        row = jnp.where(usable, row / jnp.where(usable, pivot, 1), 0)
        return jnp.where(jnp.arange(n)[:, None] == i, row, table - column * row)

    table = jnp.concatenate([matrix, target], -1)
    if unroll:
        return functools.reduce(eliminate, range(n), table)[..., n:]
    return jax.lax.fori_loop(0, n, lambda i, table: eliminate(table, i), table)[..., n:]


def invert(matrix: Float[Array, "*batch n n"]) -> tuple[Array, Float[Array, "*batch"]]:
    """The inverse of a small positive definite matrix, and the logarithm of its determinant."""
    n = matrix.shape[-1]

    def sweep(table: Array, i: Array) -> tuple[Array, Array]:
        row, column = table[..., i, None, :], table[..., i, None]
        # Rounding can take a pivot below what its row's prior alone would give.
        pivot = jnp.maximum(row[..., i, None], 1e-7 * matrix[..., i, i, None, None])
        table = jnp.where(jnp.arange(n)[:, None] == i, row / pivot, table - column * row / pivot)
        return table, jnp.log(pivot[..., 0, 0])

    identity = jnp.broadcast_to(jnp.eye(n, dtype=matrix.dtype), matrix.shape)
    table, logs = jax.lax.scan(sweep, jnp.concatenate([matrix, identity], -1), jnp.arange(n))
    return table[..., n:], logs.sum(0)


def times(matrix: Float[Array, "*#batch m n"], vector: Float[Array, "*#batch n"]) -> Array:
    return (matrix * vector[..., None, :]).sum(-1)


def _product(a: Float[Array, "..."], b: Float[Array, "..."]) -> Float[Array, "..."]:
    return (a[..., None] * b[..., None, :, :]).sum(-2)
