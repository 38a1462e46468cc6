import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mp3d_jax.models.keypoints.heatmaps import (
    TARGET_SD_CELLS,
    closest_guess,
    cross_entropy,
    soft_argmax,
)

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


@pytest.mark.parametrize("tolerance", [1.0, 3.0])
def test_the_expected_similarity_of_a_gaussian_is_the_one_on_paper(tolerance):
    xy, similarity = closest_guess(peak(5.3, 9.6), jnp.array([5.0, 10.0]), jnp.array(tolerance))
    np.testing.assert_allclose(xy, [5.3, 9.6], atol=0.03)
    expected = tolerance**2 / (tolerance**2 + TARGET_SD_CELLS**2)
    assert float(similarity) == pytest.approx(expected, abs=0.01)


def test_a_guess_lies_between_two_peaks_only_if_it_is_then_close_to_both():
    logits, start = jnp.logaddexp(peak(5, 6), peak(5, 10)), jnp.array([5.0, 6.0])
    assert float(closest_guess(logits, start, jnp.array(1.0))[0][1]) == pytest.approx(6, abs=0.1)
    assert float(closest_guess(logits, start, jnp.array(5.0))[0][1]) == pytest.approx(8, abs=0.1)
