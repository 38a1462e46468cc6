from pathlib import Path

import jax
import numpy as np
import pytest
from flax import nnx
from scipy.spatial.transform import Rotation
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from mp3d_jax.models.body.prior import PosePrior
from mp3d_jax.models.body.turns import from_axis_angle
from mp3d_jax.weights.body import read_body_model
from tests.fixtures import smpl_files

FIXTURES = Path(__file__).parents[2] / "fixtures"


def test_anny_matches_its_package():
    reference = np.load(FIXTURES / "anny_reference.npz")
    vertices = jax.vmap(read_body_model().skin)(reference["pose"], reference["shape"])
    assert np.abs(np.asarray(vertices)[:, ::4] - reference["vertices"]).max() < 1e-5


def test_smpl_matches_smplx(tmp_path):
    np.savez(tmp_path / "smpl.npz", **smpl_files.arrays())
    reference, body = (
        np.load(FIXTURES / "smpl_reference.npz"),
        read_body_model(tmp_path / "smpl.npz"),
    )
    vertices = np.asarray(jax.vmap(body.skin)(reference["pose"], reference["shape"]))
    assert np.abs(vertices[:, ::23] - reference["vertices"]).max() < 1e-5
    # smplx lists the right eye and ear before the left.
    marks = np.abs(body.template_m[:, None] - body.rig.points_m[24:29]).sum(-1).argmin(0)
    np.testing.assert_allclose(
        vertices[:, marks[np.array([0, 2, 1, 4, 3])]], reference["marks"], atol=1e-5
    )


def test_axis_angle_matches_scipy_and_has_a_gradient_at_zero():
    vectors = np.array([[0, 0, 0], [1e-5, 0, 0], [0.3, -2, 1], [np.pi, 0, 0]], "f4")
    expected = Rotation.from_rotvec(vectors).as_matrix()
    np.testing.assert_allclose(jax.jit(from_axis_angle)(vectors), expected, atol=1e-6)
    slope = jax.jit(jax.grad(lambda v: from_axis_angle(v)[2, 1]))(vectors[0])
    assert slope.tolist() == pytest.approx([1, 0, 0])


def test_the_prior_is_a_gaussian_mixture():
    random = np.random.default_rng(0)
    prior = nnx.eval_shape(lambda: PosePrior(3, 2, rngs=nnx.Rngs(0)))
    prior = jax.tree.map(lambda x: jax.device_put(random.normal(0, 0.5, x.shape)), prior)
    logits, means, log_scales, shears = (
        np.asarray(p[...], float)
        for p in (prior.logits, prior.means, prior.log_scales, prior.shears)
    )
    poses = random.normal(0, 0.3, (5, 3))
    factors = (np.eye(3) + np.triu(shears, 1)) * np.exp(log_scales)[:, None] / 0.25
    parts = [
        logit + multivariate_normal(0.25 * mean, np.linalg.inv(factor @ factor.T)).logpdf(poses)
        for logit, mean, factor in zip(logits, means, factors, strict=True)
    ]
    found = jax.jit(lambda prior, poses: prior(poses))(prior, poses)
    np.testing.assert_allclose(found, logsumexp(logits) - logsumexp(parts, axis=0), atol=1e-4)
