import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.models.lifter import Lifter, LifterConfig, weighted_up
from tests.fixtures.people import in_camera

BODY = in_camera(0.8, 4, turn_deg=30)
RAYS = jnp.asarray(BODY[:, :2] / BODY[:, 2:])


@pytest.fixture(scope="module")
def lift():
    config = LifterConfig(width=16, blocks=1, reads_gravity=True)
    lifter = Lifter(config, dtype=jnp.float32, rngs=nnx.Rngs(0))
    lifter.from_gravity[...] = np.random.default_rng(0).normal(size=(4, 16))
    return jax.jit(lambda *inputs: lifter.symmetric(*inputs).joints_root_m)


def test_a_hidden_joint_has_no_effect_even_as_nan(lift):
    confidence = jnp.ones(22).at[3].set(0)
    np.testing.assert_array_equal(lift(RAYS, confidence), lift(RAYS.at[3].set(np.nan), confidence))


def test_a_mirrored_person_gets_the_mirrored_pose(lift):
    confidence, up, flip = jnp.linspace(0.2, 1, 22), jnp.array([0.3, -0.8, 0.1]), np.r_[-1, 1, 1]
    mirrored = lift(RAYS[MP3D.mirror] * flip[:2], confidence[MP3D.mirror], None, up * flip)
    expected = lift(RAYS, confidence, None, up)[MP3D.mirror] * flip
    np.testing.assert_allclose(mirrored, expected, atol=1e-5)


def test_gravity_counts_only_as_far_as_it_is_known(lift):
    up, confidence = jnp.array([0.0, -0.8, -0.6]), jnp.ones(22)
    known, vague = (
        lift(RAYS, confidence, None, weighted_up(up, jnp.array(x))) for x in (0.02, 0.3)
    )
    np.testing.assert_allclose(vague, lift(RAYS, confidence), atol=1e-6)
    assert np.abs(known - vague).max() > 0.01


@pytest.mark.parametrize("given", [0, 1, 22])
def test_poses_and_gradients_are_finite_with_any_number_of_joints(lift, given):
    confidence = (jnp.arange(22) < given).astype(float)
    value, slope = jax.value_and_grad(lambda rays: lift(rays, confidence).sum())(RAYS)
    assert np.isfinite(value)
    assert np.isfinite(slope).all()
