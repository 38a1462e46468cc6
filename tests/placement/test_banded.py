import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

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
