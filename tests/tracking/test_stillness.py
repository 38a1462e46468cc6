import numpy as np
import pytest
from scipy import ndimage

from mp3d_jax.tracking.stillness import Background, stood_still

WALL = ndimage.gaussian_filter(np.random.default_rng(0).normal(128, 200, (200, 400)), 1.5)
BOX = np.array([[40.0, 0, 220, 160]])


def is_still(shifts, wall=WALL, person_moves=True):
    """A large person in front of a wall, with noise and a change of exposure."""
    rng, frames = np.random.default_rng(1), []
    for i, shift in enumerate(shifts):
        frame = wall[:160, shift : shift + 320] + rng.normal(i, 1.5, (160, 320))
        frame[:, 40:220] = WALL[-160:, 5 * i * person_moves :][:, :180]
        frames.append(frame.clip(0, 255).astype(np.uint8)[..., None].repeat(3, -1))
    background = Background(frames[0], BOX)
    return stood_still([background.stayed(frame, BOX) for frame in frames[1:]])


def test_a_tripod_is_still_whatever_people_do():
    assert is_still([0] * 10)


@pytest.mark.parametrize("shifts", [range(10), [0, 2, 0, 3, 1, 2], [0] * 9 + [40]])
def test_a_camera_that_follows_someone_shakes_or_is_bumped_is_not(shifts):
    assert not is_still(shifts, person_moves=False)


def test_a_blank_wall_is_no_evidence():
    assert not is_still([0] * 10, wall=0 * WALL + 100)
    assert not stood_still([None])
