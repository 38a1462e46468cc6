"""The shipped auto-encoder, from joints to meshes, pictures and files."""

import copy
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mp3d_jax import cli
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, H36M, LIMBS, MP3D, MUPOTS, Skeleton
from mp3d_jax.inference.bodies import BodyFitter
from mp3d_jax.io.media.mp4 import write_mp4
from mp3d_jax.scene import Camera, Floor, Frame, Person
from mp3d_jax.viz.overlay import draw_overlay
from tests.fixtures.people import in_camera, keypoint_file, project

CAMERA = Camera(640, 480, 500.0, 500.0, 319.5, 239.5, "given", 0.0)


@pytest.fixture(scope="module")
def fitter(estimator):
    estimator._finisher(True)
    return estimator._fitters[True]  # Compiled once, for the command too.


def frame_of(*people_m, height=1.72, **fields):
    people = tuple(
        Person(
            i,
            1.0,
            np.zeros(4),
            project(m, 500, 500, 319.5, 239.5),
            m,
            np.ones(len(m)),
            0.1,
            height=height,
        )
        for i, m in enumerate(people_m)
    )
    return Frame(**{"source": "a", "index": 0, "time": None} | fields, camera=CAMERA, people=people)


def bodies(fitter, *shots):
    return [person.body for frame in fitter(shots).frames for person in frame.people]


def limb_joints(body):
    """From the rig's own pivots, which the auto-encoder's decoder has no say in."""
    rig = body.model.rig
    R, t = map(np.asarray, rig.transforms(body.pose, body.shape))
    pivots = np.einsum("bij,bj->bi", R, np.asarray(rig.rest(body.shape))[: len(R)]) + t
    return body.scale * pivots[[rig.bones.index(n) for n in LIMBS.joints]] + body.translation


def turn_of(body, bone):
    return Rotation.from_rotvec(body.pose[body.model.bones.index(bone)].astype(float))


@pytest.mark.parametrize("skeleton", [MP3D, H36M, MUPOTS, COCO, LIMBS])
def test_a_body_stands_on_its_joints_at_its_height(fitter, skeleton):
    fitter = copy.copy(fitter)
    fitter._skeleton = skeleton
    for height, turn in ((1.72, 0), (1.1, 140)):
        joints_m = in_camera(0.5, 4, turn) * height / 1.72
        frame = frame_of(joints_m[MP3D.indices(*skeleton.joints)], height=height)
        [body] = bodies(fitter, [frame])
        miss_m = np.linalg.norm(limb_joints(body) - joints_m[MP3D.indices(*LIMBS.joints)], axis=1)
        assert miss_m.mean() < 0.025
        at_rest = replace(body, pose=0 * body.pose).vertices
        assert np.ptp(at_rest[:, 1]) == pytest.approx(height, abs=0.01)
        assert turn_of(body, "head").magnitude() < 0.5


def test_limbs_turn_smoothly_and_bend_as_hinges(fitter):
    """An arm circles and bends, and a knee goes from bent backward to folded."""
    frames = []
    for i, share in enumerate(np.linspace(0, 1, 120)):
        joints_m = dict(zip(MP3D.joints, in_camera(0, 4), strict=True))
        lifted = Rotation.from_rotvec([-2.9 * share, 0, 0])
        for near, far, turn, length in (
            ("shoulder", "elbow", lifted, 0.28),
            ("elbow", "wrist", lifted * Rotation.from_rotvec([-1.5 * share, 0, 0]), 0.24),
            ("knee", "ankle", Rotation.from_rotvec([2.9 * share - 0.3, 0, 0]), 0.41),
        ):
            joints_m[f"left_{far}"] = joints_m[f"left_{near}"] + length * turn.apply([0.1, 1, 0])
        frames.append(frame_of(np.array(list(joints_m.values())), index=i))
    found = bodies(fitter, frames)
    for bone in ("left_shoulder", "left_elbow", "left_hip", "left_knee"):
        turns = Rotation.concatenate([turn_of(body, bone) for body in found])
        assert np.degrees((turns[1:] * turns[:-1].inv()).magnitude()).max() < 6, bone
    axis = turn_of(found[-1], "left_knee").as_rotvec()
    assert axis[0] > 0.95 * np.linalg.norm(axis) > 2
    assert all(turn_of(body, "left_hip").magnitude() < 0.5 for body in found)
    assert all(np.array_equal(body.shape, found[0].shape) for body in found)


def test_turning_the_camera_turns_the_body_and_shots_stay_apart(fitter):
    joints_m, turn = in_camera(0, 4), Rotation.from_rotvec([0.4, -0.5, 2.5])
    wide = joints_m * [1.2, 1, 1]
    first, turned, other = bodies(
        fitter, *([frame_of(m)] for m in (joints_m, turn.apply(joints_m), wide))
    )
    np.testing.assert_allclose(turned.vertices, turn.apply(first.vertices), atol=1e-3)
    assert np.abs(other.shape - first.shape).max() > 0.5


def test_feet_lie_level_on_a_floor(fitter):
    joints_m = in_camera(0, 4)
    joints_m[MP3D.indices("left_knee", "right_knee"), 2] -= 0.15
    floor = Floor((0.0, -1.0, 0.0), 1.4)
    free, level = bodies(fitter, [frame_of(joints_m)], [frame_of(joints_m, floor=floor)])
    chain = ("pelvis", "left_hip", "left_knee", "left_ankle")
    for body, flat in ((free, False), (level, True)):
        pelvis, hip, knee, ankle = (turn_of(body, bone) for bone in chain)
        assert ((pelvis * hip * knee * ankle).apply([0, 1, 0])[1] < -0.999) == flat


def test_odd_joints_give_a_finite_body_or_none(fitter):
    noise = np.random.default_rng(0).normal(size=(22, 3)) + np.array([0, 0, 5])
    frame = frame_of(noise, np.ones((22, 3)), np.full((22, 3), np.nan), height=None)
    scattered, collapsed, missing = bodies(fitter, [frame])
    assert np.isfinite([scattered.vertices, collapsed.vertices]).all()
    assert missing is None
    assert bodies(fitter, [frame_of()]) == []


def test_the_nearer_person_hides_the_farther_whatever_their_order(fitter):
    for depths, nearer in (((3, 3.6), 0), ((3.6, 3), 1)):
        [frame] = fitter([[frame_of(*(in_camera(0, z) for z in depths))]]).frames
        red, _, blue = draw_overlay(frame, None, MP3D, (640, 480)).getpixel((320, 265))
        assert (blue > red) == nearer  # The first wears orange, and the second blue.


def test_another_reader_gets_back_each_frame_of_a_video(fitter, tmp_path):
    trimesh = pytest.importorskip("trimesh")
    clip, image = tmp_path / "clip.mp4", draw_overlay(frame_of(), None, MP3D, (640, 480))
    write_mp4(clip, [0.0, 0.1], iter([image] * 2))
    crowded = frame_of(in_camera(-1, 4), in_camera(1, 5), source=str(clip), time=0.0)
    scene = fitter([[crowded, frame_of(source=str(clip), index=1, time=0.1)]])
    scene.save(tmp_path)
    folder = tmp_path / "meshes" / "clip.poses.frames"
    read = trimesh.load(folder / "000000.glb", process=False).geometry
    for person in scene.frames[0].people:
        mesh = read[f"person_{person.id}"]
        np.testing.assert_allclose(mesh.vertices, person.body.vertices * [1, -1, -1], atol=1e-6)
        np.testing.assert_array_equal(mesh.faces, person.body.faces)
        assert 40 < 1000 * mesh.volume < 100  # Litres, and negative if it were inside out.
    assert not trimesh.load(folder / "000001.glb").geometry
    saved = np.load(tmp_path / "meshes" / "bodies.npz")
    assert (saved["frame"].tolist(), saved["id"].tolist()) == ([0, 0], [0, 1])
    rebuilt = saved["scale"][1] * person.body.model.skin(saved["pose"][1], saved["shape"][1])
    np.testing.assert_allclose(rebuilt + saved["translation"][1], person.body.vertices, atol=1e-5)


def test_the_command_lifts_keypoints_and_a_saved_result(estimator, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mp3d_jax.inference.estimator.Estimator", lambda *_: estimator)
    document = keypoint_file([[in_camera(0, 4)]], (900, 900, 639.5, 359.5))
    (tmp_path / "k.json").write_text(json.dumps(document))
    cli.main(["lift", "k.json", "--out", "plain", "--no-pictures"])
    assert not (tmp_path / "plain" / "meshes").exists()
    cli.main(["lift", "--mesh", "plain/poses.json", "--out", "out"])
    assert len(list(tmp_path.glob("out/meshes/*.glb"))) == 1
    with pytest.raises(SystemExit):
        cli.main(["lift", "k.json", "--out", "out", "--body", "k.json"])
    assert "k.json is not a body" in capfd.readouterr().err


def test_a_model_without_limbs_is_refused():
    with pytest.raises(Mp3dError, match="no left_ankle, right_ankle"):
        BodyFitter("anny", Skeleton(COCO.joints[:-2]))
