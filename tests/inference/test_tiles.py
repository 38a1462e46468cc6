import numpy as np
import pytest

from mp3d_jax.inference.detections import Boxes
from mp3d_jax.inference.tiles import merged, worth_a_look
from mp3d_jax.weights.parts import DetectorConfig

SIZE = (2000, 1000)
TOP_RIGHT = (840, 0, 2000, 580)


def boxes(*rows):
    rows = np.array(rows, float).reshape(-1, 5)
    return Boxes(rows[:, :4], rows[:, 4])


@pytest.mark.parametrize(
    ("hint", "scale", "mode", "count"),
    [
        ((1500, 100, 1530, 190, 0.7), 0.32, "hinted", 1),
        ((1500, 100, 1530, 190, 0.2), 0.32, "hinted", 0),
        ((1500, 100, 1600, 500, 0.9), 0.32, "hinted", 0),
        ((1500, 100, 1510, 130, 0.9), 1.0, "always", 0),
        ((1500, 100, 1530, 190, 0.7), 0.32, "never", 0),
        ((), 0.32, "always", 4),
    ],
)
def test_only_someone_small_in_a_large_image_costs_a_closer_look(hint, scale, mode, count):
    regions = worth_a_look(boxes(hint), SIZE, scale, DetectorConfig(closer_look=mode))
    assert len(regions) == count
    assert not count or TOP_RIGHT in regions


def test_a_quarter_adds_and_sharpens_small_people_but_not_large_or_cut_ones():
    found = boxes((1500, 100, 1540, 190, 0.7), (900, 50, 1100, 900, 0.99))
    closer = boxes(
        (665, 102, 695, 192, 0.95),  # The first again.
        (1130, 300, 1159, 380, 0.9),  # New, at the image's own edge.
        (60, 50, 260, 400, 0.9),  # Part of the second.
        (0, 300, 20, 380, 0.9),  # Cut by the quarter's edge.
    )
    expected = [(900, 50, 1100, 900), (1505, 102, 1535, 192), (1970, 300, 1999, 380)]
    np.testing.assert_array_equal(merged(found, closer, TOP_RIGHT, SIZE).xyxy_px, expected)
