import numpy as np
import pytest

from mp3d_jax.tracking.holes import with_holes_filled
from mp3d_jax.tracking.track import People


@pytest.mark.parametrize(("aside_px", "host_there", "taken"), [(3, 0, 1), (60, 0, 0), (3, 1, 0)])
def test_a_brief_track_fills_only_a_hole_that_it_lies_on(aside_px, host_there, taken):
    rows = [(0, frame, 0) for frame in range(40) if frame != 20 or host_there]
    rows.insert(20, (1, 20, aside_px))
    ids, frames, x_px = np.array(rows).T
    joints_px = np.zeros((len(rows), 4, 2)) + x_px[:, None, None]
    sizes, seen = np.full(len(rows), 100.0), np.ones((len(rows), 4), bool)
    people = People(joints_px[:, 0], sizes, joints_px, seen, np.zeros((len(rows), 2, 4)))
    assert np.count_nonzero(with_holes_filled(ids, frames, frames / 30, people)) == 1 - taken
