from dataclasses import replace

import numpy as np

from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.io.exports import export_scene
from mp3d_jax.scene import Floor
from tests.fixtures.people import STANDING_M
from tests.io.exports.scenes import at, floorless, frame_of, scene_of, turned

STANDING = {0: STANDING_M - [0, 0, 4]}


def exported(folder, frames):
    return dict(np.load(*export_scene(scene_of(*frames), folder, ["npz"])))


def filmed(pitches_deg, heights_m):
    """By a camera that is not known to stand still. Floors err, least so under the person."""
    rng = np.random.default_rng(0)
    for i, (pitch_deg, height_m) in enumerate(zip(pitches_deg, heights_m, strict=True)):
        frame = frame_of(STANDING, i, i / 30, pitch_deg=pitch_deg, height_m=height_m, still=False)
        up = frame.floor.up + rng.normal(0, 0.03, 3)
        up /= np.linalg.norm(up)
        feet_m = frame.people[0].joints_camera[at("left_ankle", "right_ankle")].mean(axis=0)
        floor = Floor(tuple(up.tolist()), float(0.08 - up @ feet_m + rng.normal(0, 0.02)))
        yield replace(frame, floor=floor if i % 7 else None)


def test_floors_that_only_stray_give_one_transform(tmp_path):
    saved = exported(tmp_path, filmed([15.0] * 90, [1.6] * 90))
    assert not np.ptp(saved["world_from_camera"], axis=0).any()
    np.testing.assert_allclose(saved["joints_world"][0], STANDING[0], atol=0.02)


def test_people_stay_on_the_floor_without_jitter_while_the_camera_tilts_and_rises(tmp_path):
    progress = (1 - np.cos(np.linspace(0, np.pi, 150))) / 2
    joints_m = exported(tmp_path, filmed(30 * progress, 1.2 + progress))["joints_world"]
    assert np.abs(joints_m - STANDING[0])[..., 1].max() < 0.06
    assert np.abs(np.diff(joints_m, 2, axis=0)).max() < 1e-3


def test_without_a_floor_those_who_stand_level_the_world(tmp_path):
    [joints_m] = exported(tmp_path, [frame_of(STANDING, floor=None)])["joints_world"]
    np.testing.assert_allclose(joints_m[:, 1], STANDING_M[:, 1], atol=0.02)


def test_a_camera_that_looks_straight_down_keeps_its_right(tmp_path):
    frame = replace(frame_of(STANDING), floor=Floor((1e-3, 0.0, -1.0), 5.0))
    [T] = exported(tmp_path, [frame])["world_from_camera"]
    np.testing.assert_allclose(T[:3], [[1, 0, 0, 0], [0, 0, -1, 5], [0, 1, 0, 0]], atol=2e-3)


def test_without_a_floor_gravity_levels_the_world_whatever_people_do(tmp_path):
    leaning = turned(STANDING[0], "left_ankle", MP3D.joints, [25, 0, 0])
    [T] = exported(tmp_path, [floorless(frame := frame_of({0: leaning}))])["world_from_camera"]
    np.testing.assert_allclose(T[1, :3], frame.floor.up, atol=1e-9)

    pitches_deg = 15 * (1 - np.cos(np.linspace(0, np.pi, 150)))
    frames = [
        frame_of({0: leaning}, i, i / 30, pitch_deg=x, still=False)
        for i, x in enumerate(pitches_deg)
    ]
    saved = exported(tmp_path, map(floorless, frames))
    assert np.abs(saved["joints_world"] - leaning)[..., 1].max() < 0.08
    np.testing.assert_allclose(saved["up"], [frame.floor.up for frame in frames])
