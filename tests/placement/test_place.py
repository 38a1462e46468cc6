"""Nearly every test uses one batch shape, since each new one costs a compilation."""

import subprocess
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares, minimize

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import LIMBS
from mp3d_jax.placement import place, place_clip
from mp3d_jax.placement.first_guess import first_guess
from mp3d_jax.placement.problem import centroid_cam_m, make_problem
from tests.fixtures.compiling import unoptimised_jit

SIZE = (1920, 1080)
CENTRE = np.array([959.5, 539.5])
PRIOR_FOCAL = 960 * np.sqrt(3)
SCENES, PEOPLE, JOINTS = 131, 3, 12  # Not a whole number of the solver's chunks.


class Scenes(NamedTuple):
    image: np.ndarray
    root: np.ndarray
    focal: np.ndarray
    translation: np.ndarray


def project(root, focal, translation):
    cam = root + translation[..., None, :]
    return cam[..., :2] / cam[..., 2:] * np.asarray(focal)[..., None, None, None] + CENTRE


def scenes(fov=(40, 90), depth=(3, 8), noise=0.0, focal=None, seed=0):
    rng = np.random.default_rng(seed)
    if focal is None:
        focal = 960 / np.tan(np.radians(rng.uniform(*fov, SCENES)) / 2)
    focal = np.broadcast_to(focal, SCENES)
    root = rng.uniform(-1, 1, (SCENES, PEOPLE, JOINTS, 3)) * [0.4, 0.9, 0.3]
    z = rng.uniform(*depth, (SCENES, PEOPLE, 1))
    rays = rng.uniform(-1, 1, (SCENES, PEOPLE, 2)) * [800, 400] / focal[:, None, None]
    translation = np.concatenate([rays * z, z], -1)
    image = project(root, focal, translation)
    return Scenes(image + noise * rng.normal(size=image.shape), root, focal, translation)


def unpack(x):
    return np.exp(x[0]), x[1:].reshape(-1, 3)


def pack(focal, translation):
    return np.append(np.log(focal), translation)


def scipy_fit(s, i, weights):
    def residuals(x):
        error = (project(s.root[i], *unpack(x)) - s.image[i]) * weights[..., None]
        return np.append(error, (x[0] - np.log(PRIOR_FOCAL)) / 0.4)

    start = pack(s.focal[i], s.translation[i])
    return least_squares(residuals, start, jac="3-point", xtol=1e-13, ftol=1e-13)


def assert_finite(tree):
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


@pytest.mark.parametrize("depth", [(0.6, 2), (3, 8), (30, 100)])
def test_exact_inputs_give_the_exact_answer(depth):
    s = scenes(fov=(10, 130), depth=depth)
    result = place(s.image, s.root, SIZE)
    assert result.converged.all()
    assert_allclose(result.focal, s.focal, rtol=2e-4)
    assert_allclose(result.translation, s.translation, rtol=2e-4, atol=1e-4)


def test_four_exact_joints_are_enough():
    s = scenes(fov=(10, 130))
    s.image[:, 1:] = s.image[:, :, 4:] = np.nan
    assert_allclose(place(s.image, s.root, SIZE).focal, s.focal, rtol=1e-3)


@given(st.tuples(*[st.floats(-50, 50)] * 3))
def test_the_origin_only_shifts_the_translation(origin):
    s = scenes(noise=2)
    near, far = place(s.image, s.root, SIZE), place(s.image, s.root - origin, SIZE)
    assert_allclose(far.focal, near.focal, rtol=1e-4)
    assert_allclose(far.translation, near.translation + np.array(origin), atol=1e-3)


def test_uninformative_inputs_give_the_prior():
    s = scenes()
    flat = s.root * [1, 1, 0] + [0, 0, 0.3]
    result = place(project(flat, s.focal, s.translation), flat, SIZE)
    assert_allclose(result.focal, PRIOR_FOCAL, rtol=1e-3)
    assert_allclose(result.log_focal_sd, 0.4, rtol=1e-3)
    far = scenes(depth=(300, 400), noise=4)
    assert np.median(abs(np.log(place(far.image, far.root, SIZE).focal / PRIOR_FOCAL))) < 0.05


def test_solution_cost_and_error_bars_agree_with_scipy():
    s = scenes(noise=4)
    weights = np.random.default_rng(1).uniform(0.1, 0.4, s.image.shape[:-1])
    estimated = place(s.image, s.root, SIZE)
    assert_allclose(estimated.noise.mean(), 4, rtol=0.03)
    implied = np.ones_like(weights) / np.asarray(estimated.noise)[:, None, None]
    for result, w in [(place(s.image, s.root, SIZE, weights), weights), (estimated, implied)]:
        for i in range(4):
            fit = scipy_fit(s, i, w[i])
            sd = np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
            assert_allclose(pack(result.focal[i], result.translation[i]), fit.x, atol=1e-3)
            assert_allclose(result.cost[i] / result.noise[i] ** 2, fit.cost, rtol=1e-4)
            assert_allclose(result.log_focal_sd[i], sd[0], rtol=1e-3)
            assert_allclose(result.depth_sd[i], sd[3::3], rtol=1e-3)


def test_masked_joints_change_nothing():
    s = scenes(noise=2)
    weights = np.ones(s.image.shape[:-1])
    weights[:, 0] = weights[:, :, 7:] = 0
    spoilt = [np.where(weights[..., None] > 0, x, np.nan) for x in (s.image, s.root)]
    clean = place(s.image, s.root, SIZE, weights)
    jax.tree.map(assert_array_equal, place(*spoilt, SIZE, weights), clean)


def test_a_given_camera_stays_fixed_under_vmap():
    s = scenes()
    sizes = np.tile([640, 480], (SCENES, 1))
    result = jax.vmap(lambda *a: place(*a[:3], focal=a[3], principal_point=CENTRE))(
        s.image, s.root, sizes, s.focal
    )
    assert_array_equal(result.focal, s.focal.astype(np.float32))
    assert_array_equal(result.log_focal_sd, 0)
    assert_allclose(result.translation, s.translation, atol=1e-4)


def test_nonsense_ends_in_front_of_the_camera():
    s = scenes(depth=(0.6, 8))
    for root in (-s.root, scenes(seed=1).root, s.root * [0.05, 0.05, 3]):
        result = place(s.image, root, SIZE)
        assert_finite(result)
        assert (root[..., 2] + result.translation[..., None, 2] > 0).all()


def test_degenerate_scenes_have_finite_results_and_gradients():
    s = scenes(noise=1)
    image, root = s.image[:8], s.root[:8]
    image[0] = np.nan  # Nobody.
    image[1, :, 1:] = np.nan  # One joint each.
    image[2, :, 2:] = np.nan
    image[3, 1:] = image[3, :, 2:] = np.nan  # No equation to spare.
    root[4, ..., :2], image[4] = 0, CENTRE  # Along the optical axis.
    root[5] = 0
    image[6] = project(root[6], 1000, np.array([[0, 0, 4.0]]))  # Exact, and on the axis.
    root[7] *= -1

    def total(image, root):
        r = jax.jit(place)(image, root, SIZE)
        return sum(x.sum() for x in (r.focal, r.translation, r.depth_sd, r.cost)), r

    gradients, result = jax.jit(jax.grad(total, (0, 1), has_aux=True))(image, root)
    assert_finite((gradients, result))
    assert (result.translation[..., 2] > 0).all()
    assert_allclose(result.focal[np.array([0, 1, 4, 5])], PRIOR_FOCAL, rtol=1e-6)
    assert_array_equal(gradients[0][0], 0)


def test_a_person_axis_of_length_zero():
    result = place(np.zeros((0, 5, 2)), np.zeros((0, 5, 3)), (1080, 1920))
    assert result.translation.shape == (0, 3)
    assert result.converged
    assert_allclose(result.focal, PRIOR_FOCAL, rtol=1e-6)


@pytest.mark.parametrize(("loss", "weighted"), [("squared", True), ("robust", False)])
def test_gradients_agree_with_finite_differences(loss, weighted):
    s = scenes(noise=4)
    rng = np.random.default_rng(2)
    s.root[0, 2] *= -1  # Someone held at a bound.
    inputs = {
        "joints_image": s.image[0],
        "joints_root": s.root[0],
        "prior_log_focal": np.array(7.0),
        "prior_log_focal_sd": np.array(0.1),
    }
    if weighted:
        inputs["weights"] = rng.uniform(0.1, 0.4, (PEOPLE, JOINTS))

    def outputs(inputs):
        r = place(image_size=SIZE, loss=loss, max_iterations=500, **inputs)
        values = jnp.append(jnp.log(r.focal), r.translation)
        return values, values

    with jax.enable_x64():
        both = unoptimised_jit(jax.jacrev(outputs, has_aux=True))
        jacobian, _ = both(inputs)
        for name, value in inputs.items():
            step = 1e-5 * rng.normal(size=value.shape)
            above, below = (both({**inputs, name: np.array(value + d)})[1] for d in (step, -step))
            predicted = np.tensordot(jacobian[name], step, value.ndim)
            expected = (np.array(above) - np.array(below)) / 2
            assert_allclose(predicted, expected, atol=1e-4 * abs(expected[:7]).max(), rtol=1e-3)


def test_unsquared_loss_minimises_the_papers_equation_3():
    s = scenes(noise=np.array([1, 4, 12])[:, None, None])

    def equation_3(x):
        return np.linalg.norm(project(s.root[0], *unpack(x)) - s.image[0], axis=(1, 2)).sum()

    expected = minimize(equation_3, pack(s.focal[0], s.translation[0]), jac="3-point").x
    result = place(s.image[0], s.root[0], SIZE, loss="unsquared", prior_log_focal_sd=np.inf)
    assert result.converged
    assert_allclose(pack(result.focal, result.translation), expected, atol=1e-3)


def test_robust_loss_ignores_outliers():
    s = scenes()
    s.image[:, :, 0] += 150
    result = place(s.image, s.root, SIZE, loss="robust", skeleton=LIMBS)
    assert_allclose(result.translation, s.translation, atol=2e-3)


def test_first_guess_measures_the_torso():
    root = scenes().root[0, :1] * [1, 1, 0]
    image = 250 * root[..., :2] + [500, 0]  # At f = 1000: 4 m away, 2 m to the right.
    root[:, LIMBS.indices("left_wrist", "right_ankle")] *= 3

    @jax.jit
    def depth(image, root):
        camera = jnp.zeros(2), *jnp.array([1920, 1000, 0.4, 1])
        problem = make_problem(image, root, jnp.ones((1, JOINTS)), *camera)
        return centroid_cam_m(first_guess(problem, LIMBS), problem)[2]

    assert_allclose(depth(image, root), 4, rtol=1e-5)


def test_clip_shares_one_lens_and_discounts_repeated_frames():
    s = scenes(focal=900.0)
    weights = np.ones(s.image.shape[:-1])
    result = place_clip(s.image, s.root, SIZE, 100 * weights)
    assert_allclose(result.focal, 900, rtol=1e-4)
    assert_allclose(result.translation, s.translation, atol=1e-3)

    # Copies of one frame say what that frame says, and empty frames say nothing.
    s = scenes(noise=8)
    single = place(s.image, s.root, SIZE, weights / 8)
    weights[100:] = 0
    copies = [np.repeat(x[:1], SCENES, 0) for x in (s.image, s.root)]
    clip = place_clip(*copies, SIZE, weights / 8, frame_correlation=1.0)
    assert_allclose(clip.focal, single.focal[0], rtol=1e-4)
    assert_allclose(clip.log_focal_sd, single.log_focal_sd[0], rtol=1e-3)
    assert_allclose(clip.depth_sd[0], single.depth_sd[0], rtol=1e-3)


def test_leading_axes_broadcast():
    sizes = np.array([[640], [800]]), 480
    result = jax.eval_shape(place, np.zeros((2, 7, 3, 5, 2), int), np.zeros((3, 5, 3)), sizes)
    assert result.translation.shape == (2, 7, 3, 3)
    assert result.focal.shape == (2, 7)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"joints_image": np.zeros((5, 2))}, r"person, joint, 2\], received \(5, 2\)"),
        ({"joints_root": np.zeros((3, 4, 3))}, r"3, 5, 3\].*received \(3, 4, 3\)"),
        ({"weights": np.zeros((3, 4))}, r"weights.*\(2, 3, 5\), received \(3, 4\)"),
        ({"focal": np.ones(3)}, r"focal.*\(2,\), received \(3,\)"),
        ({"image_size": (4, 3, 3)}, r"image_size: expected a pair"),
        ({"skeleton": LIMBS}, r"expected 5 joints, received 12"),
    ],
)
def test_bad_shapes_are_explained(change, message):
    good = {"joints_image": np.zeros((2, 3, 5, 2)), "joints_root": np.zeros((2, 3, 5, 3))}
    with pytest.raises(Mp3dError, match=message):
        place(**{**good, "image_size": SIZE, **change})


def test_importing_warns_of_nothing():
    command = [sys.executable, "-W", "error", "-c", "import mp3d_jax.placement"]
    subprocess.run(command, check=True)
