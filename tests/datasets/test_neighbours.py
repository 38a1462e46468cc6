import numpy as np

from mp3d_jax.datasets.person_crops import with_neighbour
from mp3d_jax.geometry.skeletons import MP3D
from tests.fixtures.people import STANDING_M


def person(colour):
    return {
        "crop": np.full((200, 120, 3), colour, np.uint8),
        "box_size_px": np.float32([50, 172]),
        "xy_crop_px": np.float32(STANDING_M[:, :2] * [100, -100] + [60, 186]),
        "present": np.ones(22, bool),
        "area_px": np.float32(4500),
    }


def test_a_neighbour_covers_about_a_body_to_one_side_and_changes_no_label():
    alone = person(0)
    both = with_neighbour(alone, person(255), MP3D, np.random.default_rng(0))
    covered = both["crop"][..., 0] > 127
    assert 0.7 < covered.sum() / alone["area_px"] < 1.5
    assert 14 < abs(np.nonzero(covered)[1].mean() - 60) < 36
    assert not alone["crop"].any()
    np.testing.assert_array_equal(both["xy_crop_px"], alone["xy_crop_px"])
