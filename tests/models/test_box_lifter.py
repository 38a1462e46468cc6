import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import H36M
from mp3d_jax.models.box_lifter import BoxLifter, BoxLifterConfig

XY_PX = np.random.default_rng(0).uniform([10, 20], [50, 120], (17, 2)).astype("f4")
BOX, GIVEN = np.float32([10, 20, 50, 120]), np.ones(17, "f4")


@pytest.fixture(scope="module")
def lift():
    lifter = BoxLifter(BoxLifterConfig(H36M.joints, width=8), dtype=jnp.float32, rngs=nnx.Rngs(0))
    return jax.jit(lambda *inputs: lifter(*inputs).joints_root_m)


def test_the_default_is_the_papers_two_modules_of_2048():
    config = BoxLifterConfig(H36M.joints)
    lifter = nnx.eval_shape(lambda: BoxLifter(config, dtype=jnp.float32, rngs=nnx.Rngs(0)))
    shapes = [layer.kernel.shape for b in lifter.blocks for layer in (b.first, b.second)]
    assert shapes == [(2048, 2048)] * 4


def test_only_the_place_within_the_box_counts(lift):
    pose = lift(XY_PX, GIVEN, BOX)
    scale, shift = np.float32([3, 0.5]), np.float32([700, -40])
    moved = lift(XY_PX * scale + shift, GIVEN / 2, (BOX.reshape(2, 2) * scale + shift).ravel())
    np.testing.assert_allclose(moved, pose, atol=1e-5)
    assert not np.allclose(lift(XY_PX + 5, GIVEN, BOX), pose, atol=1e-4)


def test_a_hidden_joint_has_no_effect_even_as_nan(lift):
    given = GIVEN * (np.arange(17) != 3)
    holed = np.where(given[:, None], XY_PX, np.nan)
    np.testing.assert_array_equal(lift(holed, given, BOX), lift(XY_PX, given, BOX))
    assert np.isfinite(lift(holed, given, 0 * BOX)).all()


@pytest.mark.parametrize("change", [{"root": "tail"}, {"inputs": ("nose",)}, {"width": 0}])
def test_an_impossible_config_is_refused(change):
    with pytest.raises(Mp3dError):
        BoxLifterConfig(H36M.joints, **change)
