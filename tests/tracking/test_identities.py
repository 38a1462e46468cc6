import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mp3d_jax.errors import Mp3dError
from mp3d_jax.tracking import assign_ids

POSE = np.random.default_rng(0).uniform(-1, 1, (12, 2)) * [35, 100]  # About 200 px tall.


def track(x, times=None, present=None, poses=None, seed=0):
    """Ids [frame, person] of people at x [frame, person], listed in random order; -1 if absent."""
    rng = np.random.default_rng(0)
    joints = np.stack([x, np.full_like(x, 400)], -1)[:, :, None] + (
        POSE if poses is None else poses
    )
    joints += rng.normal(0, 2, joints.shape)
    boxes = np.concatenate([joints.min(2), joints.max(2)], -1)
    confidence = 1.0 * (rng.random(joints.shape[:-1]) > 0.15)
    joints[confidence == 0] = np.nan
    present = np.ones(x.shape, bool) if present is None else present
    rng = np.random.default_rng(seed)
    listed = [rng.permutation(np.flatnonzero(row)) for row in present]
    ragged = [[a[t, i] for t, i in enumerate(listed)] for a in (boxes, joints, confidence)]
    ids = np.full(x.shape, -1)
    for t, found in enumerate(assign_ids(*ragged, times)):
        ids[t, listed[t]] = found
    return ids


@pytest.mark.parametrize("fps", [3, 10, 30, 120])
@pytest.mark.parametrize("speed", [80, 300])
def test_twins_keep_their_ids_through_a_crossing(fps, speed):
    t = np.arange(-2, 2, 1 / fps)
    apart = abs(speed * t) > 25  # Otherwise one hides the other, and nothing says which.
    ids = track(np.outer(t, [speed, -speed]), t, np.stack([np.ones_like(apart), apart], 1))
    assert (ids[apart] == [0, 1]).all()
    assert ids.max() == 1


def test_pose_tells_apart_people_who_meet_and_turn_back():
    t = np.arange(-2, 2, 0.1)
    ids = track(np.outer(abs(t), [-100, 100]), t, poses=np.stack([POSE, POSE[::-1]]))
    assert (ids == [0, 1]).all()


def test_a_sprinter_at_a_low_frame_rate():
    t = np.arange(0, 3, 0.25)
    assert (track(900 * t[:, None], t) == 0).all()


def test_an_absence_is_bridged_but_a_newcomer_is_new():
    t = np.arange(0, 3, 1 / 30)
    x = np.stack([100 * t, np.full_like(t, 1200)], 1)
    present = np.stack([(t < 1) | (t > 2), t >= 1], 1)
    assert (track(x, present=present) == np.where(present, [0, 1], -1)).all()


def test_a_long_absence_ends_a_track():
    ids = track(np.zeros((200, 1)), present=abs(np.arange(200) - 100)[:, None] > 90)
    assert (ids[0, 0], ids[-1, 0]) == (0, 1)


def test_a_camera_that_pans_and_jolts():
    t = np.arange(0, 4, 0.1)
    pan = 500 * np.sin(2 * t) + 130 * (t > 2)
    assert (track(pan[:, None] + [0, 130, 260, 500], t) == [0, 1, 2, 3]).all()


@given(st.integers(0, 1000))
def test_ids_are_unique_consecutive_and_blind_to_order(seed):
    rng = np.random.default_rng(seed)
    x, present = rng.normal(0, 150, (8, 5)).cumsum(0), rng.random((8, 5)) < 0.6
    ids = track(x, present=present)
    assert (ids == track(x, present=present, seed=1)).all()
    known = set()
    for row, count in zip(ids, present.sum(1), strict=True):
        assert len(set(row) - {-1}) == count
        known |= set(row) - {-1}
        assert known == set(range(len(known)))


def test_nothing_to_track():
    assert assign_ids([], [], []) == []
    unseen = [np.zeros((2, 4))] * 2, [np.zeros((2, 3, 2))] * 2, [np.zeros((2, 3))] * 2
    assert [sorted(ids) for ids in assign_ids(*unseen, [0.0, 0.0])] == [[0, 1], [0, 1]]


def test_bad_shapes_are_explained():
    with pytest.raises(Mp3dError, match=r"received \[1, 0, 0, 1\]"):
        assign_ids([np.zeros((1, 4))], [], [])
    with pytest.raises(Mp3dError, match=r"received \(\(1, 4\), \(2, 3, 2\)"):
        assign_ids([np.zeros((1, 4))], [np.zeros((2, 3, 2))], [np.zeros((2, 3))])
