import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.tracking import assign_ids, body_colours
from tests.fixtures.people import in_camera, project

POSE = np.random.default_rng(0).uniform(-1, 1, (12, 2)) * [35, 100]  # About 200 px tall.
RED, BLUE = (200, 40, 40), (40, 60, 180)


def dressed(shirts):
    """The colours of people in plain clothes, each photographed alone."""
    pose = project(in_camera(0, 4), 40, 40, 16, 10)[None]
    photos = [np.full((32, 32, 3), shirt, np.uint8) for shirt in shirts]
    return np.concatenate([body_colours(p, pose, np.ones((1, 22)), MP3D) for p in photos])


def track(x, times=None, present=None, poses=None, seed=0, shirts=None):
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
    colours = None if shirts is None else [dressed(shirts)[i] for i in listed]
    ids = np.full(x.shape, -1)
    for t, found in enumerate(assign_ids(*ragged, times, colours)):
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


def test_clothes_tell_apart_twins_who_turn_back_out_of_sight():
    t = np.arange(-2, 2, 0.1)
    x, present = np.outer(abs(t), [-100, 100]), np.stack([abs(t) > 0.45] * 2, 1)
    assert track(x, t, present)[-1].tolist() == [1, 0]  # Walking on is likelier.
    assert track(x, t, present, shirts=[RED, BLUE])[-1].tolist() == [0, 1]


@pytest.mark.parametrize(("shirt", "expected"), [(RED, 0), (BLUE, 1)])
def test_clothes_are_known_again_elsewhere(shirt, expected):
    t = np.arange(0, 8, 0.1)
    present = np.stack([t < 1, t > 7], 1)
    assert track(np.outer(1 + 0 * t, [0, 900]), t, present, shirts=[RED, shirt])[-1, 1] == expected


def test_a_walker_is_known_again_after_two_seconds_behind_a_van():
    t = np.arange(0, 5, 0.1)
    present = abs(t - 2.5)[:, None] > [1.1, 1.1]
    assert track(np.outer(t - 2.5, [200, -200]), t, present)[-1].tolist() == [0, 1]


def test_someone_who_is_found_twice_as_they_emerge_keeps_their_id():
    whole, head = [100.0, 100, 170, 300], [115.0, 100, 155, 150]
    boxes = [np.array(b) for b in [[head]] * 20 + [[head, whole]] * 2 + [[whole]] * 20]
    unseen = ([np.zeros((len(b), *shape)) for b in boxes] for shape in ((3, 2), (3,)))
    assert [ids[-1] for ids in assign_ids(boxes, *unseen)] == [0] * 42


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
