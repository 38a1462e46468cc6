import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import make_smoothing_spline
from scipy.spatial.transform import Rotation

from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.tracking import smooth_joints, with_fixed_bones
from mp3d_jax.tracking.filters import low_pass
from mp3d_jax.tracking.swaps import unswapped_order
from tests.fixtures.people import in_camera, project

WRIST, PELVIS = MP3D.indices("left_wrist", "pelvis")
T = np.arange(90) / 30


def standing(times=T):
    return np.tile(in_camera(0.3, 4, 20), (len(times), 1, 1))


def noisy(joints):
    """Off by 1 cm across, by 2% in the whole body's distance, and by 3 cm in each joint's."""
    rng = np.random.default_rng(0)
    joints = joints + rng.normal(0, [0.01, 0.01, 0], joints.shape)
    stretch = rng.normal(1, 0.02, (len(joints), 1)) + rng.normal(0, 0.0075, joints.shape[:2])
    return joints * stretch[..., None]


def smooth(joints, times=T, confidence=None, **options):
    confidence = np.ones(joints.shape[:2]) if confidence is None else confidence
    return smooth_joints(times, joints, confidence, np.full(len(times), 0.3), **options)


def distance(a, b):
    return np.linalg.norm(a - b, axis=-1)


@pytest.mark.parametrize(("hz", "gain"), [(1, 1 / (1 + 1 / 81)), (3, 1 / 2), (6, 1 / 17)])
def test_the_gain_is_butterworth_s_and_there_is_no_lag(hz, gain):
    t = np.arange(0, 4, 1 / 240)
    wave = np.sin(2 * np.pi * hz * t)
    found = low_pass(t, wave[:, None, None], np.ones((len(t), 1)), 3.0).ravel()
    np.testing.assert_allclose(found[240:-240], gain * wave[240:-240], atol=0.002)


def test_uneven_times_and_weights_give_scipy_s_smoothing_spline():
    rng = np.random.default_rng(0)
    t, weight = rng.uniform(0.005, 0.03, 200).cumsum(), rng.uniform(0.2, 2, 200)
    values = np.sin(5 * t) + rng.normal(0, 0.1, 200)
    stiffness = 1 / (np.median(np.diff(t)) * (2 * np.pi * 2) ** 4)
    expected = make_smoothing_spline(t, values, weight, stiffness)(t)
    found = low_pass(t, values[:, None, None], weight[:, None], 2.0).ravel()
    np.testing.assert_allclose(found, expected, atol=0.003)


@pytest.mark.parametrize("hz", [None, 6.0])
def test_a_walk_with_uneven_times_and_a_gap_is_followed(hz):
    t = np.random.default_rng(0).choice([1 / 60, 1 / 20], 90).cumsum() + (np.arange(90) > 50)
    true = standing(t) + np.outer(t, [0.8, 0, 0.9])[:, None]
    seen = noisy(true)
    assert distance(smooth(seen, t, hz=hz), true).mean() < 0.5 * distance(seen, true).mean()


@pytest.mark.parametrize("fps", [30, 240])
@pytest.mark.parametrize("still", [False, True])
def test_a_jump_keeps_its_peak_and_timing(fps, still):
    t = np.arange(2 * fps) / fps
    true = standing(t) - np.outer(np.maximum(0.4 - 4.9 * (t - 1) ** 2, 0), [0, 1, 0])[:, None]
    rise = 1.4 - 0.91 - smooth(noisy(true), t, still=still)[:, PELVIS, 1]
    assert rise.max() == pytest.approx(0.4, abs=0.015)
    assert t[rise.argmax()] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("hz", [None, 2.0])
def test_a_camera_s_shake_and_jolt_are_kept_with_one_person(hz):
    turns = np.random.default_rng(1).normal(0, [0.008, 0.008, 0], (len(T), 3))
    turns[:, 1] += 0.1 * (T > 1.5)
    true = np.einsum("fab,fjb->fja", Rotation.from_rotvec(turns).as_matrix(), standing())
    error = distance(*(project(x, 1, 1, 0, 0) for x in (smooth(noisy(true), hz=hz), true)))
    assert error.mean() < 0.15 * 0.008 * np.sqrt(2)
    assert error.max() < 0.008


def test_a_cut_off_is_obeyed_where_the_default_keeps_a_fast_wave():
    true = standing()
    true[:, WRIST, 0] += 0.1 * np.sin(2 * np.pi * 4 * T)
    kept = [smooth(true, hz=hz)[20:-20, WRIST, 0].std() / 0.0707 for hz in (None, 4.0, 2.0)]
    np.testing.assert_allclose(kept, [1, 0.53, 0.07], atol=0.06)


def test_a_lost_joint_and_a_wrong_distance_leave_no_trace():
    seen = noisy(standing())
    clean = smooth(seen)
    seen[30, WRIST, :2] += 0.8
    seen[60] *= 1 + 2 / np.linalg.norm(seen[60], axis=-1, keepdims=True)
    assert distance(smooth(seen), clean).max() < 0.02


def test_doubtful_sightings_count_for_less():
    seen, confidence = noisy(standing()), np.ones((len(T), 22))
    seen[40:45, WRIST, 0] += 0.1
    confidence[40:45, WRIST] = 0.1
    errors = [smooth(seen, T, c) - standing() for c in (confidence, None)]
    assert abs(errors[0][42, WRIST, 0]) < 0.025 < 0.06 < errors[1][42, WRIST, 0]


@pytest.mark.parametrize(("step_s", "most_m"), [(1 / 30, 0.04), (1.0, 0)])
def test_unrelated_poses_are_left_alone_whatever_the_clock_says(step_s, most_m):
    rng = np.random.default_rng(0)
    true = np.array([in_camera(*rng.uniform([-1, 3, 0], [1, 7, 360])) for _ in range(40)])
    assert distance(smooth(true, step_s * np.arange(40)), true).mean() <= most_m


def test_unrelated_poses_in_neighbouring_frames_are_no_spikes():
    rng = np.random.default_rng(0)
    true = np.array([in_camera(*rng.uniform([-1, 3, 0], [1, 7, 360])) for _ in range(40)])
    times = np.tile([1, 1, 9, 9, 9], 8).cumsum() / 30
    assert distance(smooth(true, times), true).mean(axis=1).max() < 0.15


@given(st.integers(0, 1000), st.integers(1, 12), st.sampled_from([1e-5, 0.03, 1e3]))
def test_anything_stays_finite_and_in_front_of_the_camera(seed, frames, step_s):
    rng = np.random.default_rng(seed)
    joints = rng.uniform([-2, -2, 0.05], 2, (frames, 22, 3))
    confidence = rng.random((frames, 22)) * (rng.random((frames, 22)) < rng.random() ** 2)
    times = step_s * rng.choice([0.05, 1, 50], frames).cumsum()
    found = with_fixed_bones(smooth(joints, times, confidence), confidence, MP3D.bones)
    assert np.isfinite(found).all()
    assert (found[..., 2] > 0).all()


def test_bones_get_one_length_near_the_true_one():
    true = standing()
    seen = true + np.random.default_rng(0).normal(0, [0.004, 0.004, 0.015], true.shape)
    fixed = with_fixed_bones(seen, np.ones((len(T), 22)), MP3D.bones)
    near, far = np.transpose(MP3D.bones)
    lengths, expected = (distance(x[:, near], x[:, far]) for x in (fixed, true))
    assert np.ptp(lengths, axis=0).max() < 1e-5
    np.testing.assert_allclose(lengths, expected, atol=0.006)
    assert distance(fixed, true).mean() < distance(seen, true).mean()


def test_a_swap_of_the_legs_is_undone_but_a_stride_is_none():
    xy, sure = project(noisy(standing()), 900, 900, 0, 0), np.ones((len(T), 22))
    expected = np.tile(np.arange(22), (len(T), 1))
    expected[[20, 50, 51], 11:17] = MP3D.mirror[11:17]
    swapped = np.take_along_axis(xy, expected[..., None], 1)
    assert (unswapped_order(T, swapped, sure, MP3D) == expected).all()
    for hz in (2.3, 14):  # A sprint from the side, and a walk with a step between frames.
        side = np.tile(in_camera(0, 4, 90), (len(T), 1, 1))
        side[:, 13:17, 0] += np.outer(np.cos(2 * np.pi * hz * T), [0.2, -0.2, 0.5, -0.5])
        assert (unswapped_order(T, project(side, 900, 900, 0, 0), sure, MP3D) == range(22)).all()
