import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.models.lifter import Lifter, LifterConfig
from tests.fixtures.people import in_camera

BODY = in_camera(0.8, 4, turn_deg=30)
RAYS = jnp.asarray(BODY[:, :2] / BODY[:, 2:])


@pytest.fixture(scope="module")
def lift():
    lifter = Lifter(LifterConfig(width=16, blocks=1), dtype=jnp.float32, rngs=nnx.Rngs(0))
    return jax.jit(lambda *inputs: lifter.symmetric(*inputs).joints_root_m)


def test_a_hidden_joint_has_no_effect_even_as_nan(lift):
    confidence = jnp.ones(22).at[3].set(0)
    np.testing.assert_array_equal(lift(RAYS, confidence), lift(RAYS.at[3].set(np.nan), confidence))


def test_a_mirrored_person_gets_the_mirrored_pose(lift):
    confidence = jnp.linspace(0.2, 1, 22)
    mirrored = lift(RAYS[MP3D.mirror] * np.array([-1, 1]), confidence[MP3D.mirror])
    expected = lift(RAYS, confidence)[MP3D.mirror] * np.array([-1, 1, 1])
    np.testing.assert_allclose(mirrored, expected, atol=1e-5)


@pytest.mark.parametrize("given", [0, 1, 22])
def test_poses_and_gradients_are_finite_with_any_number_of_joints(lift, given):
    confidence = (jnp.arange(22) < given).astype(float)
    value, slope = jax.value_and_grad(lambda rays: lift(rays, confidence).sum())(RAYS)
    assert np.isfinite(value)
    assert np.isfinite(slope).all()
