from pathlib import Path

import numpy as np
import pytest

from mp3d_jax.datasets.examples import Motion
from mp3d_jax.datasets.mocap import AsfAmc
from mp3d_jax.datasets.motion.knees import knee_flexion, knee_offset, without_knee_offset
from mp3d_jax.datasets.motion.poses import Poses
from mp3d_jax.datasets.synthetic.postures import POSTURES, draw_postures, pose
from mp3d_jax.geometry.skeletons import MP3D
from tests.fixtures.people import STANDING_M

HIPS, KNEES, ANKLES = (
    MP3D.indices(f"left_{part}", f"right_{part}") for part in ("hip", "knee", "ankle")
)


def with_knees(flexion_deg):
    """Standing on legs of two 0.4 m bones, with the ankles right below the hips."""
    half = np.radians(flexion_deg)[:, None, None] / 2
    down, forward = 0.4 * np.cos(half) * [0, -1, 0], 0.4 * np.sin(half) * [0, 0, 1]
    joints = np.tile(STANDING_M, (len(half), 1, 1))
    joints[:, KNEES] = joints[:, HIPS] + down + forward
    joints[:, ANKLES] = joints[:, HIPS] + 2 * down
    return joints


def posed(name):
    bodies = pose(POSTURES[name], 200, np.random.default_rng(0))
    at = dict(zip(MP3D.joints, bodies.swapaxes(0, 1), strict=True))
    parts = [name.removeprefix("left_") for name in at if name.startswith("left_")]
    return at | {part: (at[f"left_{part}"] + at[f"right_{part}"]) / 2 for part in parts}


def lengths(bodies):
    bones = np.array(MP3D.bones).T
    return np.linalg.norm(bodies[:, bones[0]] - bodies[:, bones[1]], axis=-1)


def test_calibration_straightens_standing_legs_and_keeps_a_deep_squat():
    captured = with_knees([20, 30, 30, 30, 30, 90, 150])
    offset = knee_offset(captured)
    assert np.degrees(offset) == pytest.approx(30)
    calibrated = without_knee_offset(captured, offset)
    # 90° is half way from the offset to full flexion, so it opens by half the offset.
    flexion = np.degrees(knee_flexion(calibrated))
    np.testing.assert_allclose(flexion.T, [[0, 0, 0, 0, 0, 75, 150]] * 2, atol=1e-6)
    np.testing.assert_allclose(lengths(calibrated), lengths(captured))


@pytest.mark.parametrize(
    "captured",
    [with_knees([0, 0, 0, 40]), with_knees([60, 90])[..., [0, 2, 1]]],
    ids=["straight already", "never standing"],
)
def test_calibration_leaves_other_motion_alone(captured):
    calibrated = without_knee_offset(captured, knee_offset(captured))
    np.testing.assert_allclose(calibrated, captured, atol=1e-9)


def test_each_subject_is_calibrated_on_their_own(monkeypatch):
    clips = [Motion("", name, with_knees([bend] * 4)) for name, bend in (("a", 18), ("b", 30))]
    monkeypatch.setattr("mp3d_jax.datasets.motion.poses.open_motions", lambda *_: clips)
    poses = Poses.of([AsfAmc("")], Path(), (), held_out=False)
    drawn = poses.sample(range(50), np.random.default_rng(0))
    assert knee_flexion(drawn).max() < 1e-6


def test_postures_keep_their_bones_and_their_handedness():
    bodies = draw_postures(3000, np.random.default_rng(0))
    assert len(bodies) >= 3000
    assert np.ptp(lengths(bodies), axis=0).max() < 1e-4
    at = dict(zip(MP3D.joints, bodies.swapaxes(0, 1), strict=True))
    forward = np.cross(at["left_shoulder"] - at["right_shoulder"], at["neck"] - at["spine"])
    assert np.all(np.sum(forward * (at["nose"] - at["head"]), axis=-1) > 0)


@pytest.mark.parametrize(
    ("name", "support"), [("plank", "ankle"), ("push-up", "ankle"), ("on all fours", "knee")]
)
def test_someone_on_their_hands_faces_a_level_floor(name, support):
    at = posed(name)
    assert np.median(np.abs(at["wrist"] - at[support])[:, 1]) < 0.01
    assert np.median((at["shoulder"] - at["wrist"])[:, 1]) > 0.3
    assert np.median((at["nose"] - at["head"])[:, 1]) < -0.05


@pytest.mark.parametrize("name", ["face down", "on the back", "on a side", "cross-legged"])
def test_no_limb_goes_through_the_floor(name):
    at = posed(name)

    def lowest(*parts):
        return np.min([at[f"{s}_{part}"][:, 1] for s in ("left", "right") for part in parts], 0)

    assert np.all(lowest("elbow", "wrist", "knee", "ankle") > lowest("hip", "shoulder") - 0.07)


def test_the_seated_have_their_knees_ahead_and_a_handstand_is_upside_down():
    chair, handstand = posed("on a chair"), posed("handstand")
    assert np.all((chair["knee"] - chair["hip"])[:, 2] > 0.3)
    assert np.all((chair["knee"] - chair["ankle"])[:, 1] > 0.15)
    assert np.all((handstand["pelvis"] - handstand["wrist"])[:, 1] > 0.8)
