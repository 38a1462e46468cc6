import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from mp3d_jax.errors import Mp3dError
from mp3d_jax.placement import body_size, least_squares, place
from mp3d_jax.placement.losses import as_squares, total_loss
from tests.fixtures.compiling import unoptimised_jit
from tests.fixtures.people import in_camera, project

SIZE, RNG = (1280, 720), np.random.default_rng(0)
TRUE = np.float32([in_camera(-1, 3, 40), in_camera(1.5, 5, 100), in_camera(0, 9)])
ROOT = TRUE - TRUE[:, 19:20]
IMAGE = np.float32(RNG.normal(project(TRUE, 900, 900, 639.5, 359.5), 2))
WEIGHTS = np.float32([[0.5], [0.5], [0]]) * np.ones(22, "f4")


def side_by_side(estimate):
    return (estimate.translation[0, 2] - estimate.translation[1, 2]) / 0.1


def test_another_solver_finds_the_answer_of_place():
    arguments = {"weights": WEIGHTS, "terms": [side_by_side, body_size(log_sd=0.2)]}
    problem = least_squares(IMAGE, ROOT, SIZE, **arguments)
    jacobian = unoptimised_jit(jax.jacfwd(problem.residuals))
    x = optimize.least_squares(problem.residuals, problem.start, jacobian, method="lm").x
    result = unoptimised_jit(problem.result)
    theirs, ours = (
        result(np.float32(x)),
        unoptimised_jit(lambda: place(IMAGE, ROOT, SIZE, **arguments))(),
    )
    for name in ("focal", "translation", "size", "depth_sd", "cost"):
        assert_allclose(getattr(theirs, name), getattr(ours, name), rtol=2e-3, atol=1e-3)
    assert_allclose((problem.residuals(x) ** 2).sum() / 2, ours.cost, rtol=1e-3)
    assert theirs.converged
    assert not result(np.float32(problem.start)).converged


@pytest.mark.parametrize("loss", ["squared", "robust", "unsquared"])
def test_every_loss_is_a_sum_of_squares(loss):
    residuals, typical = jnp.array(RNG.normal(0, 3, (2, 3, 5)) * [1, 1, 1, 1, 0]), jnp.array(8.0)
    expected = total_loss(loss, (residuals**2).sum(0), typical)
    assert_allclose((as_squares(loss, residuals, typical) ** 2).sum(), expected, rtol=1e-5)


def test_a_batch_is_refused():
    with pytest.raises(Mp3dError, match="one scene"):
        least_squares(IMAGE[None], ROOT, SIZE)


def test_joints_in_another_convention_are_not_called_converged():
    images, roots = (
        np.stack([IMAGE, IMAGE, IMAGE / SIZE]),
        np.stack([ROOT, ROOT * [1, -1, 1], ROOT]),
    )
    exported = jax.export.export(jax.jit(lambda *joints: place(*joints, SIZE)))(images, roots)
    result = exported.call(images, roots)
    assert result.converged.tolist() == [True, False, False]
    assert result.misfit[0].max() < 0.1 < 0.6 < result.misfit[1:].min()
