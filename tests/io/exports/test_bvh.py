from dataclasses import replace

import bvhio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mp3d_jax.geometry.skeletons import COCO, H36M, LIMBS, LSP, MP3D, MPII, MUPOTS, PANOPTIC
from mp3d_jax.io.exports import export_scene
from mp3d_jax.tracking import with_fixed_bones
from tests.fixtures.people import STANDING_M
from tests.io.exports.readers import RIG_NAMES, bvh_channels, read_bvh
from tests.io.exports.scenes import at, clip, dancer, frame_of, scene_of, turned

RIG = at(*RIG_NAMES)


def written(folder, *poses_m):
    frames = (frame_of({0: pose_m}, i, i / 30) for i, pose_m in enumerate(poses_m))
    return export_scene(scene_of(*frames), folder, ["bvh"])[0]


def joints_of(path):
    return np.stack(list(read_bvh(path)[0].values()), axis=1)


def turns_of(path):
    """Each joint's local rotations."""
    turns = {}
    for name, channels in bvh_channels(path).items():
        order = "".join(channel[0] for channel in channels if channel.endswith("rotation"))
        angles = np.transpose([channels[f"{axis}rotation"] for axis in order])
        turns[name] = Rotation.from_euler(order, angles, degrees=True)
    return turns


def t_pose():
    joints_m = STANDING_M * [1, 1, 0]
    joints_m[at("nose"), 2] = 0.1
    for side, sign in (("left", 1), ("right", -1)):
        arm = at(f"{side}_shoulder", f"{side}_elbow", f"{side}_wrist")
        joints_m[arm] = [[sign * x, 1.41, 0] for x in (0.18, 0.46, 0.7)]
        joints_m[at(f"{side}_knee", f"{side}_ankle"), 0] = sign * 0.1
    return joints_m - [0, 0, 4]


@pytest.mark.parametrize("skeleton", [MP3D, COCO, H36M, MUPOTS, LIMBS, LSP, MPII, PANOPTIC])
def test_a_smoothed_clip_reads_back_within_a_millimetre(tmp_path, skeleton):
    scene, _ = clip(np.arange(12) / 5, skeleton=skeleton)
    rough_m = np.array([frame.people[0].joints_camera for frame in scene.frames])
    rough_m += np.random.default_rng(0).normal(0, 0.01, rough_m.shape)
    fixed_m = with_fixed_bones(rough_m, np.ones(rough_m.shape[:2]), skeleton.bones)
    frames = [
        replace(frame, people=(replace(frame.people[0], joints_camera=own_m),))
        for frame, own_m in zip(scene.frames, fixed_m, strict=True)
    ]
    npz, bvh = export_scene(replace(scene, frames=tuple(frames)), tmp_path, ["npz", "bvh"])
    (found_m, step_s), true_m = read_bvh(bvh), np.load(npz)["joints_world"]
    assert step_s == pytest.approx(0.2)
    for name in RIG_NAMES if {"spine", "head"} <= set(skeleton.joints) else LIMBS.joints:
        np.testing.assert_allclose(found_m[name], true_m[:, skeleton.joints.index(name)], atol=5e-4)


@given(seed=st.integers(0, 2**32 - 1), flat=st.sets(st.integers(0, 2)))
def test_any_single_pose_is_exact_even_on_a_line_or_a_point(tmp_path_factory, seed, flat):
    pose_m = np.random.default_rng(seed).uniform(-1, 1, (len(MP3D), 3))
    pose_m[:, list(flat)] = 0
    pose_m -= [0, 0, 4]
    path = written(tmp_path_factory.mktemp("pose"), pose_m)
    np.testing.assert_allclose(joints_of(path)[0], pose_m[RIG], atol=1e-4)


def test_bones_that_vary_get_their_median_length_and_keep_their_direction(tmp_path):
    pose_m, sizes = dancer(0.4), np.array([0.9, 1.0, 1.3])[:, None, None]
    pelvis_m = pose_m[at("pelvis")]
    path = written(tmp_path, *(pelvis_m + sizes * (pose_m - pelvis_m)))
    np.testing.assert_allclose(joints_of(path), [pose_m[RIG]] * 3, atol=1e-4)


def test_the_rest_pose_is_a_t_that_faces_z(tmp_path):
    path = written(tmp_path, t_pose())
    for name, turn in turns_of(path).items():
        assert np.degrees(turn.magnitude()) < 0.5, name
    rest = {j.Name: [*j.PositionWorld] for j, *_ in bvhio.readAsHierarchy(str(path)).layout()}
    np.testing.assert_allclose(rest["Hips"], 0)
    np.testing.assert_allclose(rest["LeftHand"], [70, 50, 0], atol=0.2)
    np.testing.assert_allclose(rest["RightFoot"], [-10, -83, 0], atol=0.01)


def test_twist_goes_to_the_upper_bone_so_that_knees_and_elbows_are_hinges(tmp_path):
    pose_m = turned(t_pose(), "left_knee", ["left_ankle"], [80, 0, 0])
    pose_m = turned(pose_m, "left_hip", ["left_knee", "left_ankle"], [0, 30, 0])
    pose_m = turned(pose_m, "right_elbow", ["right_wrist"], [0, 70, 0])
    pose_m = turned(pose_m, "right_shoulder", ["right_wrist"], [-85, 0, 0])
    turns = turns_of(written(tmp_path, pose_m))
    expected = {"LeftLeg": [80, 0, 0], "LeftUpLeg": [0, 30, 0]}
    for name, degrees in (expected | {"RightForeArm": [0, 70, 0], "RightArm": [-85, 0, 0]}).items():
        np.testing.assert_allclose(turns[name].as_rotvec(degrees=True), [degrees], atol=0.5)


def test_an_arm_does_not_spin_when_its_elbow_seems_to_bend_the_other_way(tmp_path):
    bends_deg = [[0, 0, 50]] * 6 + [[0, 0, -50]] * 6
    poses_m = [turned(t_pose(), "left_elbow", ["left_wrist"], bend) for bend in bends_deg]
    path = written(tmp_path, *poses_m)
    twists_deg = turns_of(path)["LeftArm"].as_rotvec(degrees=True)[:, 0]
    np.testing.assert_allclose(twists_deg[[0, -1]], [-90, 90], atol=0.5)
    assert np.abs(np.diff(twists_deg)).max() < 30.5
    np.testing.assert_allclose(joints_of(path), np.array(poses_m)[:, RIG], atol=1e-4)


def test_the_head_turns_with_the_face(tmp_path):
    face = ["nose", "left_eye", "right_eye", "left_ear", "right_ear"]
    turns = turns_of(written(tmp_path, turned(t_pose(), "head", face, [0, 60, 0])))
    head = turns["Neck"] * turns["Head"]
    np.testing.assert_allclose(head.as_rotvec(degrees=True), [[0, 60, 0]], atol=0.5)


def test_no_angle_jumps_in_spins_and_somersaults(tmp_path):
    times_s = np.arange(240) / 60
    poses_m = [turned(dancer(t), "pelvis", MP3D.joints, [100 * t, 0, 0]) for t in times_s]
    path = written(tmp_path, *poses_m)
    np.testing.assert_allclose(joints_of(path)[::9], np.array(poses_m)[::9, RIG], atol=1e-4)
    for name, channels in bvh_channels(path).items():
        assert np.abs(np.diff(list(channels.values()))).max() < 15, name


def test_a_file_covers_the_shot_and_blends_through_an_absence(tmp_path):
    scene, true_m = clip(np.arange(10) / 30, absent=[0, 1, 4, 5, 6, 9])
    [path] = export_scene(scene, tmp_path, ["bvh"], people=[3])
    found_m, own_m = joints_of(path), true_m[3][:, RIG]
    np.testing.assert_allclose(
        found_m[[0, 1, 2, 3, 7, 8, 9]], own_m[[2, 2, 2, 3, 7, 8, 8]], atol=1e-4
    )
    np.testing.assert_allclose(found_m[5], own_m[5], atol=0.06)


def test_a_passer_by_in_long_footage_gets_a_short_file_that_names_its_start(tmp_path):
    frames = [frame_of({}, i, i / 30) for i in range(2100)]
    frames[1500:1503] = (frame_of({7: dancer(0)}, i, i / 30) for i in range(1500, 1503))
    [path] = export_scene(scene_of(*frames), tmp_path, ["bvh"])
    assert (path.name, len(joints_of(path))) == ("clip.poses.person_7.from_1500.bvh", 3)
