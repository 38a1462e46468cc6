"""Linear systems over a clip whose terms tie nearby frames, and perhaps a frame's people, together.

People form groups: one each, or one for all. A group's frames form blocks, so long that only
neighbours meet. The matrix is then block tridiagonal, with a border for the group's sizes and the
shared unknowns. A number of products that does not grow with the clip reads it off, and block
cyclic reduction solves it, in a number of rounds that grows with the logarithm of its length.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mp3d_jax.placement.solvers.blocks import solve_small

_solve = functools.partial(solve_small, unroll=False)
_times = functools.partial(jnp.matmul, precision="highest")
_ROUNDS = 16
"""A round eliminates one block in this many. Fewer rounds would leave more lanes idle."""


class Unknowns(NamedTuple):
    people: Float[Array, "frame person 3"]
    log_size: Float[Array, " person"]
    shared: Float[Array, " shared"]


class Layout:
    def __init__(self, frames: int, people: int, window: int | None, together: bool) -> None:
        """`window` is how many consecutive frames a residual may span, None for all."""
        self.frames, self.people = frames, people
        self.groups, self.members = (1, people) if together and people else (people, 1)
        self.span = max(frames if window is None or window >= frames else window - 1, 1)
        self.blocks = -(-frames // self.span)
        self.width = self.span * self.members * 3
        self.stride = 3 if self.blocks > 1 and window != 1 else 1
        """Blocks this far apart have no neighbour in common."""

    def pack(self, people: Float[Array, "frame person 3"]) -> Float[Array, "block group width"]:
        people = jnp.pad(people, ((0, self.blocks * self.span - self.frames), (0, 0), (0, 0)))
        people = people.reshape(self.blocks, self.span, self.groups, 3 * self.members)
        return people.swapaxes(1, 2).reshape(self.blocks, self.groups, self.width)

    def unpack(self, own: Float[Array, "block group width"]) -> Float[Array, "frame person 3"]:
        own = own.reshape(self.blocks, self.groups, self.span, 3 * self.members).swapaxes(1, 2)
        return own.reshape(self.blocks * self.span, self.people, 3)[: self.frames]

    def by_group(self, sizes: Float[Array, " person"]) -> Float[Array, "group member"]:
        return sizes.reshape(self.groups, self.members)


class Matrix(NamedTuple):
    """A symmetric one. A group's border is its members' sizes and then the shared unknowns."""

    diagonal: Float[Array, "block group width width"]
    upper: Float[Array, "block group width width"]
    """Rows of a block, columns of the next."""
    border: Float[Array, "block group width border"]
    sizes: Float[Array, "group member border"]
    shared: Float[Array, "shared shared"]
    faithful: Bool[Array, ""]
    """Whether the map really has this form."""


class Covariance(NamedTuple):
    """The inverse of a `Matrix`, in parts."""

    own: Float[Array, "block group width"]
    """The variances if the border stays."""
    follow: Float[Array, "block group width border"]
    """Each unknown's change per unit change of the border."""
    border: Float[Array, "group border border"]
    shared: Float[Array, "shared shared"]


def read(matvec: Callable[[Unknowns], Unknowns], like: Unknowns, layout: Layout) -> Matrix:
    """Unknowns that share no row are probed together. One more probe checks the result."""
    stride, width, members = layout.stride, layout.width, layout.members
    n, dtype, blocks = stride * width, like.shared.dtype, np.arange(layout.blocks)
    rng = np.random.default_rng(0)
    test_own = layout.pack(jnp.asarray(rng.normal(size=like.people.shape), dtype))
    test_sizes = layout.by_group(jnp.asarray(rng.normal(size=layout.people), dtype))

    def column(e: Array) -> tuple[Array, Array, Array]:
        own = e[:n].reshape(stride, 1, width)[blocks % stride] + e[-1] * test_own
        sizes = e[n : n + members] + e[-1] * test_sizes
        out = matvec(Unknowns(layout.unpack(own), sizes.ravel(), e[n + members : -1]))
        return layout.pack(out.people), layout.by_group(out.log_size), out.shared

    # One at a time, so that memory holds a single copy of the joints' derivatives.
    columns = jax.lax.map(column, jnp.eye(n + members + len(like.shared) + 1, dtype=dtype))
    own, sizes, shared = (jnp.moveaxis(x, 0, -1) for x in columns)
    coloured = own[..., :n].reshape(*test_own.shape, stride, width)
    diagonal, upper = (coloured[blocks, :, :, (blocks + shift) % stride] for shift in (0, 1))
    upper *= ((blocks < layout.blocks - 1) & (stride > 1))[:, None, None, None]
    border, corner = own[..., n:-1], sizes[..., n:-1]

    def product(f: Callable[[Array], Array]) -> tuple[Array, Array]:
        x, y, edge = f(test_own)[..., None], f(test_sizes)[..., None], f(border[..., :members])
        rows = _times(f(diagonal), x) + _times(edge, y) + _times(f(upper), jnp.roll(x, -1, 0))
        rows += jnp.roll(_times(f(upper).mT, x), 1, 0)
        return rows, _times(f(corner[..., :members]), y) + _times(edge.mT, x).sum(0)

    (rows, size_rows), (scale, size_scale) = product(lambda x: x), product(jnp.abs)
    # A size that cancels out of a stiff term still gathers that term's rounding errors.
    rounding = jnp.finfo(dtype).eps * scale.sum((0, 2))[:, None]
    faithful = (abs(rows - own[..., -1:]) <= 1e-3 * scale).all()
    faithful &= (abs(size_rows - sizes[..., -1:]) <= 1e-3 * size_scale + rounding).all()
    return Matrix(diagonal, upper, border, corner, shared[:, n + members : -1], faithful)


def diagonal(matrix: Matrix, layout: Layout) -> Unknowns:
    own, sizes = _diagonal(matrix.diagonal), _diagonal(matrix.sizes)
    return Unknowns(layout.unpack(own), sizes.ravel(), _diagonal(matrix.shared))


def solve(matrix: Matrix, target: Unknowns, layout: Layout) -> tuple[Unknowns, Covariance]:
    """Eliminates the frames, then the sizes. An unknown whose row is zero becomes 0."""
    m = layout.members
    # The target rides along as a last column of the border.
    border = jnp.concatenate([matrix.border, layout.pack(target.people)[..., None]], -1)
    solved, variance = _cyclic_reduction(matrix, border, layout)
    rest = -_times(matrix.border.mT, solved).sum(0)

    sizes = jnp.concatenate([matrix.sizes, layout.by_group(target.log_size)[..., None]], -1)
    sizes += rest[:, :m]
    size_solved, size_inverse = _solve_and_invert(sizes[..., :m], sizes[..., m:])
    shared = jnp.concatenate([matrix.shared, target.shared[:, None]], -1)
    shared += (rest[:, m:, m:] - _times(sizes[..., m:-1].mT, size_solved)).sum(0)
    step, inverse = _solve_and_invert(shared[:, :-1], shared[:, -1:])

    identity = jnp.broadcast_to(jnp.eye(len(step), dtype=step.dtype), (len(rest), *inverse.shape))
    spread = jnp.concatenate([-size_solved[..., :-1], identity], 1)
    border_step = _times(spread, step).at[:, :m].add(size_solved[..., -1:])
    own_step = solved[..., -1] - _times(solved[..., :-1], border_step)[..., 0]
    covariance = _times(_times(spread, inverse), spread.mT).at[:, :m, :m].add(size_inverse)
    solution = Unknowns(layout.unpack(own_step), border_step[:, :m].ravel(), step[:, 0])
    return solution, Covariance(variance, -solved[..., :-1], covariance, inverse)


def _cyclic_reduction(matrix: Matrix, target: Array, layout: Layout) -> tuple[Array, Array]:
    """The tridiagonal part's solution, and the diagonal of its inverse.

    Eliminating a block ties its two neighbours, so what is left is tridiagonal again. This is
    Gaussian elimination in another order, and as stable. The way back puts the blocks in again,
    and finds their covariances by Takahashi's recurrence.
    """
    if layout.stride == 1:
        solved, inverse = _solve_and_invert(matrix.diagonal, target)
        return solved, _diagonal(inverse)
    w = layout.width

    # A block's row of the table is its own part, its tie to the next remaining block, and its
    # columns: of the matrix and the target at first, and of the inverse and the solution at last.
    def parts(rows: Array) -> list[Array]:
        return jnp.split(rows, [w, 2 * w], -1)

    def eliminate(table: Array, blocks: Array) -> tuple[Array, tuple[Array, ...]]:
        left, here = map(parts, table.at[blocks[:2]].get(mode="fill", fill_value=0))
        columns = jnp.concatenate([left[1].mT, *here[1:]], -1)
        solved, inverse = _solve_and_invert(here[0], columns)
        to_left, to_right = map(parts, jnp.split(-_times(columns[..., : 2 * w].mT, solved), 2, -2))
        left = [left[0] + to_left[0], to_left[1], left[2] + to_left[2]]
        right = [to_right[1], jnp.zeros_like(inverse), to_right[2]]
        table = table.at[blocks[0]].set(jnp.concatenate(left, -1), mode="drop")
        table = table.at[blocks[2]].add(jnp.concatenate(right, -1), mode="drop")
        return table, (blocks, solved, inverse)

    def restore(table: Array, factors: tuple[Array, ...]) -> tuple[Array, None]:
        blocks, solved, inverse = factors
        left, right = map(parts, table.at[blocks[::2]].get(mode="fill", fill_value=0))
        follow = -solved[..., : 2 * w]
        carried = _times(follow, jnp.block([left, [left[1].mT, right[0], right[2]]]))
        with_left, with_right, change = parts(carried)
        own = inverse + _times(carried[..., : 2 * w], follow.mT)
        rows = [left[0], with_left.mT, left[2]], [own, with_right, solved[..., 2 * w :] + change]
        changed = jnp.stack([jnp.concatenate(row, -1) for row in rows])
        return table.at[blocks[:2]].set(changed, mode="drop"), None

    table = jnp.concatenate([matrix.diagonal, matrix.upper, target], -1)
    table, factors = jax.lax.scan(eliminate, table, jnp.asarray(elimination_order(layout.blocks)))
    covariance, _, solution = parts(jax.lax.scan(restore, table, factors, reverse=True)[0])
    return solution, _diagonal(covariance)


def elimination_order(blocks: int) -> Int[np.ndarray, "round 3 lane"]:
    """Each round's blocks, between their left and right neighbours. `blocks` stands for none.

    Every other block goes, then every other one of the rest, and so on. These levels are cut into
    rounds of one size, so that a single loop body is compiled, with few lanes idle.
    """
    lanes, rounds = -(-blocks // _ROUNDS), []
    for gap in 2 ** np.arange(blocks.bit_length()):
        here = np.arange(gap - 1, blocks, 2 * gap)
        level = np.stack([here - gap, here, here + gap])
        level = np.pad(level, ((0, 0), (0, -len(here) % lanes)), constant_values=-1)
        rounds += np.split(level, level.shape[1] // lanes, 1)
    order = np.stack(rounds)
    return np.where((order >= 0) & (order < blocks), order, blocks)


def _solve_and_invert(matrix: Array, target: Array) -> tuple[Array, Array]:
    n = matrix.shape[-1]
    identity = jnp.broadcast_to(jnp.eye(n, dtype=matrix.dtype), matrix.shape)
    both = _solve(matrix, jnp.concatenate([target, identity], -1))
    return both[..., :-n], both[..., -n:]


def _diagonal(matrix: Array) -> Array:
    return jnp.diagonal(matrix, axis1=-2, axis2=-1)
