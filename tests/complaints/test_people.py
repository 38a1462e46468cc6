"""From a detector's noisy keypoints of people whose true positions are known."""

import json

import numpy as np
import pytest

from mp3d_jax.geometry.skeletons import COCO, MP3D
from tests.fixtures.people import in_camera, keypoint_file

LENS = 900.0, 900.0, 639.5, 359.5
PELVIS, WRIST = MP3D.indices("pelvis", "left_wrist")
TIMES = np.arange(60) / 30


@pytest.fixture
def lift(estimator, tmp_path):
    def run(frames, noise_px=0.0, **options):
        document, rng = keypoint_file(frames, LENS, COCO.joints), np.random.default_rng(0)
        for person in document["annotations"]:
            noisy = rng.normal(person["keypoints"], [noise_px, noise_px, 0] * len(COCO))
            person["keypoints"] = noisy.tolist()
        (tmp_path / "k.json").write_text(json.dumps(document))
        return estimator.lift(tmp_path / "k.json", intrinsics=LENS, **options).frames

    return run


def by_id(frames):
    people = [sorted(frame.people, key=lambda person: person.id) for frame in frames]
    return np.array([[person.joints_camera for person in own] for own in people])


def test_a_child_beside_an_adult(lift):
    feet = np.array([0.4, 1.4, 4])
    pair = [in_camera(-0.4, 4), feet + (in_camera(0.4, 4) - feet) * 1.1 / 1.72]
    adult, child = lift([pair])[0].people
    assert (adult.height, child.height) == pytest.approx((1.72, 1.1), abs=0.1)
    assert child.joints_camera[PELVIS, 2] == pytest.approx(4, rel=0.1)
    assert child.depth_sd > adult.depth_sd

    _, known = lift([pair], height={1: 1.1})[0].people
    assert (known.height, known.joints_camera[PELVIS, 2]) == pytest.approx((1.1, 4), rel=0.06)
    assert known.depth_sd < child.depth_sd

    [alone] = lift([pair[1:]])[0].people
    assert alone.height == pytest.approx(1.72, abs=0.02)


def test_depth_is_steady_and_a_walk_does_not_lag(lift):
    true = np.array([[in_camera(-2, 5), in_camera(1.4 * t - 1, 7 - t, 50)] for t in TIMES])
    raw, found = (by_id(lift(true, 2.0, sequence=True, smooth=s)) for s in ("off", "auto"))
    raw_steps, steps = (np.abs(np.diff(x[:, 0, PELVIS, 2])).mean() for x in (raw, found))
    assert steps < min(0.01, raw_steps / 5)
    angles, true_angles = (x[:, 1, PELVIS, 0] / x[:, 1, PELVIS, 2] for x in (found, true))
    lag_frames = np.mean((true_angles - angles) / np.gradient(true_angles))
    assert abs(lag_frames) < 0.5
    np.testing.assert_allclose(found[:, 1, PELVIS, 2], true[:, 1, PELVIS, 2], rtol=0.08)


def test_crossing_people_keep_their_ids_and_their_own_poses(lift):
    true = np.array([[in_camera(t - 1, 4.5), in_camera(1 - t, 5.2)] for t in TIMES])
    true[:, 1, MP3D.indices("left_elbow", "left_wrist"), 1] -= [0.56, 1.05]  # One holds a hand up.
    shuffled = [pair[:: (-1) ** i] for i, pair in enumerate(true)]
    frames = lift(shuffled, 2.0, sequence=True)
    assert {person.id for frame in frames for person in frame.people} == {0, 1}
    found = by_id(frames)
    np.testing.assert_allclose(found[:, :, PELVIS], true[:, :, PELVIS], rtol=0.07, atol=0.05)
    hands, true_hands = (x[:, :, WRIST, 1] - x[:, :, PELVIS, 1] for x in (found, true))
    np.testing.assert_allclose(hands, true_hands, atol=0.1)
