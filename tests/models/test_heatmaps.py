import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mp3d_jax.models.keypoints.heatmaps import TARGET_SD_CELLS, cross_entropy, soft_argmax

decode = jax.jit(soft_argmax)


def peak(x, y):
    rows, columns = jnp.indices((20, 12))
    return -((columns - x) ** 2 + (rows - y) ** 2) / (2 * TARGET_SD_CELLS**2)


@given(st.floats(2, 9), st.floats(2, 17))
def test_a_target_decodes_to_its_own_position(x, y):
    xy, mass = decode(peak(x, y))
    np.testing.assert_allclose(xy, [x, y], atol=0.02)
    assert mass > 0.9


def test_of_two_peaks_the_stronger_wins_with_its_share_as_confidence():
    xy, mass = decode(jnp.logaddexp(peak(3, 4) + np.log(0.7), peak(8, 15) + np.log(0.3)))
    np.testing.assert_allclose(xy, [3, 4], atol=0.01)
    assert float(mass) == pytest.approx(0.7 * float(decode(peak(3, 4))[1]), abs=0.01)


def test_cross_entropy_of_a_flat_map_and_its_minimum():
    xy = jnp.array([4.3, 7.8])
    assert cross_entropy(jnp.zeros((20, 12)), xy) == pytest.approx(np.log(240), abs=1e-4)
    np.testing.assert_allclose(jax.grad(cross_entropy)(peak(*xy), xy), 0, atol=1e-6)


def test_the_position_follows_the_logits_under_grad():
    slope = jax.grad(lambda x: soft_argmax(peak(x, 9.0))[0][0])(5.2)
    assert slope == pytest.approx(1, abs=0.05)
