import itertools

import numpy as np
import pytest
from scipy import ndimage

from mp3d_jax.tracking.cuts import Cuts
from tests.fixtures.clips import view, wall

A, B = wall(0), wall(1)


def shots(frames):
    return [c.count for c in itertools.accumulate(frames, Cuts.after, initial=Cuts())][1:]


def barred(pixels):
    return np.pad(pixels[30:-30], ((30, 30), (0, 0), (0, 0)))


@pytest.mark.parametrize("framing", [np.asarray, barred])
def test_a_cut_is_found_between_views_of_the_same_colours(framing):
    frames = [view(A, i) for i in range(5)] + [view(A)[:, ::-1]] * 3 + [view(B)] * 2
    assert shots(map(framing, frames)) == [0] * 5 + [1] * 3 + [2] * 2


@pytest.mark.parametrize(("gain", "offset"), [(2, 0), (1, 120), (0, 255), (0, 0), (0.3, 0)])
def test_a_flash_is_no_cut(gain, offset):
    frames = [view(A, 3 * i) for i in range(8)]
    frames[4] = (frames[4] * float(gain) + offset).clip(0, 255).astype("u1")
    assert not any(shots(frames))


def test_a_blurred_whip_pan_is_no_cut():
    places = [-150] * 4 + [-120, -40, 60, 130, 150, 150]
    blurs = np.abs(np.diff(places, prepend=places[0])) // 2 + 1
    pairs = zip(places, blurs, strict=True)
    assert not any(shots(ndimage.uniform_filter1d(view(A, x), n, axis=1) for x, n in pairs))


def test_a_cut_behind_black_frames_is_found_where_the_picture_returns():
    assert shots([view(A)] * 4 + [0 * view(A)] * 2 + [view(B)]) == [0] * 6 + [1]


def test_a_frame_that_is_mostly_burnt_out_is_a_cut_only_if_it_lasts():
    burnt = np.where(np.arange(320)[:, None] < 180, 255, view(B)).astype("u1")
    assert not any(shots([view(A)] * 4 + [burnt] + [view(A)] * 2))
    assert shots([view(A)] * 4 + [burnt] * 3) == [0] * 5 + [1] * 2


def test_unrelated_photos_and_tiny_frames_are_one_shot():
    assert not any(shots(view(wall(i, (480, 270))) for i in range(6)))
    assert not any(shots([np.full((1, 300, 3), i, "u1") for i in (0, 99, 200, 50)]))
