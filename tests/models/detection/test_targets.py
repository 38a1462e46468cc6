import functools

import jax
import numpy as np
import pytest

from mp3d_jax.models.detection.targets import Matches, TrueBoxes, match, sample


def test_crowds_and_padding_are_neither_person_nor_background():
    truth = TrueBoxes(
        np.array([[0, 0, 10, 10], [0, 0, 100, 50], [200, 200, 210, 210]], "f4"),
        is_person=np.array([True, False, False]),
        is_crowd=np.array([False, True, False]),
    )
    boxes = {
        (0, 0, 10, 9): "positive",  # A labelled person counts, even within a crowd.
        (50, 10, 60, 20): "ignored",
        (0, 0, 100, 50): "ignored",
        (50, 45, 60, 55): "negative",  # Only half in the crowd.
        (200, 200, 210, 210): "negative",  # On an unused slot.
        (0, 0, 10, 10): "ignored",  # Not valid.
    }
    rule = functools.partial(match, negative_below=0.5, positive_from=0.5, keep_closest=True)
    found = jax.jit(rule)(np.array(list(boxes), "f4"), np.arange(6) < 5, truth)
    assert found.positive.tolist() == [kind == "positive" for kind in boxes.values()]
    assert found.negative.tolist() == [kind == "negative" for kind in boxes.values()]


@jax.jit
def many_samples(matches):
    keys = jax.random.split(jax.random.key(0), 400)
    return jax.vmap(lambda key: sample(key, matches, 8, 2))(keys)


@pytest.mark.parametrize(
    ("positives", "negatives", "expected"),
    [(5, 12, (2, 6)), (1, 12, (1, 7)), (0, 12, (0, 8)), (5, 3, (2, 3)), (0, 0, (0, 0))],
)
def test_samples_are_balanced_distinct_and_uniform(positives, negatives, expected):
    order = np.arange(20)
    matches = Matches(order, order < positives, order >= 20 - negatives)
    index, drawn = jax.device_get(many_samples(matches))
    np.testing.assert_array_equal(drawn.person, index)
    for pool, taken, count in zip(matches[1:], drawn[1:], expected, strict=True):
        assert all(
            len(set(row[own])) == own.sum() == count for row, own in zip(index, taken, strict=True)
        )
        shares = np.bincount(index[taken], minlength=20) / 400
        np.testing.assert_allclose(shares, pool * count / max(pool.sum(), 1), atol=0.1)
