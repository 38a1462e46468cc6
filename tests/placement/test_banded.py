import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy import linalg

from mp3d_jax.placement.solvers import banded

FRAMES, PEOPLE, SHARED = 7, 2, 2


@pytest.mark.parametrize(("window", "together"), [(3, False), (2, True), (None, False)])
def test_solution_and_variances_match_a_dense_inverse(window, together):
    layout, rng = banded.Layout(FRAMES, PEOPLE, window, together), np.random.default_rng(0)
    shapes = (FRAMES, PEOPLE, 3), PEOPLE, SHARED
    target = banded.Unknowns(*(jnp.asarray(rng.normal(size=shape)) for shape in shapes))
    flat, unflatten = ravel_pytree(target)

    def residual(frame, person):
        people, sizes = np.zeros(shapes[0]), np.zeros(PEOPLE)
        whom = slice(None) if together else person
        people[frame : frame + (window or FRAMES), whom] = sizes[whom] = 1
        return np.r_[people.ravel(), sizes, np.ones(SHARED)] * rng.normal(size=len(flat))

    jacobian = np.array([residual(*i[:2]) for i in np.ndindex(FRAMES, PEOPLE, 8)])
    dense = np.float32(jacobian.T @ jacobian + np.eye(len(flat)))

    @jax.jit
    def solve(dense):
        matrix = banded.read(lambda x: unflatten(dense @ ravel_pytree(x)[0]), target, layout)
        solution, covariance = banded.solve(matrix, target, layout)
        own = layout.unpack(covariance.own).ravel()
        return ravel_pytree(solution)[0], own, covariance.shared, matrix.faithful

    solution, own, shared, faithful = solve(dense)
    assert faithful
    assert_allclose(solution, np.linalg.solve(dense, flat), atol=1e-5)
    assert_allclose(own, np.diag(np.linalg.inv(dense[: len(own), : len(own)])), rtol=1e-4)
    assert_allclose(shared, np.linalg.inv(dense)[-SHARED:, -SHARED:], atol=1e-6)
    dense[0, len(own) - 1] = dense[len(own) - 1, 0] = 5  # Two people, six frames apart.
    assert not solve(dense)[3]


def test_a_long_stiff_clip_with_a_gap_is_solved_in_float32():
    frames, stiffness, rng = 4001, 1000, np.random.default_rng(0)
    seen = rng.uniform(0.5, 2, frames)
    seen[1000:1030] = 0
    layout = banded.Layout(frames, 1, 3, False)
    truth = np.sin(np.arange(frames)[:, None] / [20, 50, 900])

    def cost(x):
        bends = jnp.diff(x.people[:, 0], 2, axis=0)
        data = seen[:, None] * (x.people[:, 0] - truth) ** 2
        return (stiffness * (bends**2).sum() + data.sum() + (x.shared**2).sum()) / 2

    @jax.jit
    def solve(start):
        gradient, hessian = jax.linearize(jax.grad(cost), start)
        step, covariance = banded.solve(banded.read(hessian, start, layout), gradient, layout)
        return -step.people[:, 0], layout.unpack(covariance.own)[:, 0, 0]

    solution, variance = solve(banded.Unknowns(*map(jnp.zeros, ((frames, 1, 3), 1, 1))))
    bands = [np.convolve(np.ones(frames - 2), x) for x in ([1, 4, 1], [-2, -2, 0], [1, 0, 0])]
    bands = stiffness * np.array(bands) + np.outer([1, 0, 0], seen)
    picked = [*range(0, frames, 125), 1015]
    units = np.equal.outer(np.arange(frames), picked)
    exact = linalg.solveh_banded(bands, np.c_[seen[:, None] * truth, units], lower=True)
    assert solution.dtype == jnp.float32
    assert_allclose(solution, exact[:, :3], atol=5e-3)
    assert_allclose(variance[np.array(picked)], exact[:, 3:][picked].diagonal(), rtol=5e-3)


@pytest.mark.parametrize("blocks", [2, 17, 64, 1501, 50_000])
def test_few_rounds_eliminate_each_block_once(blocks):
    order = banded.elimination_order(blocks)
    here = order[:, 1]
    assert sorted(here[here < blocks]) == list(range(blocks))
    assert len(order) <= 16 + np.log2(blocks)
    assert here.size < 2 * blocks
