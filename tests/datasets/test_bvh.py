import numpy as np
import pytest

from mp3d_jax.datasets.builders import open_motions
from mp3d_jax.datasets.bvh_folder import Bvh
from mp3d_jax.datasets.motion.bvh import parse_bvh, pose
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import LIMBS, MP3D
from tests.fixtures.people import STANDING_M
from tests.fixtures.published import bvh_text

ARM = """HIERARCHY
ROOT base { OFFSET 9 9 9
  CHANNELS 6 Xposition Yposition Zposition Zrotation Xrotation Yrotation
  JOINT upper arm { OFFSET 0 2 0
    CHANNELS 4 Yposition Yrotation Xrotation Zrotation
    End Site { OFFSET 1 0 0 } } }
MOTION
Frames: 2
Frame Time: .04
1 2 3 0 0 0 SHIFT 90 0 0
0 0 0 90 90 0 SHIFT 0 0 0
"""


def read(folder, text):
    (folder / "clip.bvh").write_text(text)
    return next(Bvh(".").read(folder))


@pytest.mark.parametrize("shift", ["2", "0"], ids=["whole offset", "its change"])
def test_forward_kinematics_worked_on_paper(shift):
    clip = parse_bvh(ARM.replace("SHIFT", shift))
    assert [joint.name for joint in clip.joints] == ["base", "upper arm", "upper arm_end"]
    # Frame 2 is Rz Rx: y goes to z and stays there, and x goes to y.
    expected = [[[1, 2, 3], [1, 4, 3], [1, 4, 2]], [[0, 0, 0], [0, 0, 2], [0, 1, 2]]]
    np.testing.assert_allclose(pose(clip.joints, clip.values)[0], expected, atol=1e-9)


@pytest.mark.parametrize(
    "rig",
    [
        {},
        {"name": "{s}{part}", "parts": "Shldr ForeArm Hand Thigh Shin Foot", "unit_m": 0.0254},
        {"name": "{s}{part}", "parts": "humerus radius wrist femur tibia foot", "unit_m": 1},
        {"name": "{Side}{part}", "parts": "Shoulder Elbow Wrist Hip Knee Ankle", "unit_m": 0.001},
        {"name": "Bip01 {s} {part}", "parts": "UpperArm Forearm Hand Thigh Calf Foot"},
        {"axes": [[1, 0, 0], [0, 0, -1], [0, 1, 0]]},
        {"axes": [[1, 0, 0], [0, -1, 0], [0, 0, -1]]},
    ],
    ids=["mixamo", "daz", "cmu", "biovision", "biped", "z up", "y down"],
)
def test_any_naming_unit_and_up_axis_gives_the_same_person(tmp_path, rig):
    motion = read(tmp_path, bvh_text(**rig))
    assert motion.rate_hz == pytest.approx(30)
    expected = STANDING_M + np.array([0, 0.04, 0.08])[:, None, None] * [1, 0, 0]
    limbs = MP3D.indices(*LIMBS.joints)
    np.testing.assert_allclose(motion.joints_world_m[:, limbs], expected[:, limbs], atol=0.01)
    np.testing.assert_allclose(motion.joints_world_m, expected, atol=0.05)


def test_the_face_turns_with_the_body_and_a_first_t_pose_is_dropped(tmp_path):
    joints = read(tmp_path, bvh_text(rows=[(5, 0)] + [(0, 90)] * 15)).joints_world_m
    nose, head = MP3D.indices("nose", "head")
    np.testing.assert_allclose(joints[:, nose] - joints[:, head], [[0.105, 0, 0]] * 3, atol=0.01)


def test_a_clip_spent_lying_keeps_its_rigs_up_axis(tmp_path):
    lying = bvh_text(rows=[(0, 90)]).replace("Zposition Yrotation", "Zposition Xrotation")
    (tmp_path / "bo").mkdir()
    for name, text in {"al_1.bvh": bvh_text(), "bo/1.BVH": bvh_text(), "al_2.bvh": lying}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "._al_1.bvh").write_bytes(b"\0\5")
    clips = sorted(open_motions(Bvh("."), tmp_path), key=lambda clip: clip.name)
    assert [(clip.subject, round(clip.rate_hz)) for clip in clips] == [("al", 30)] * 2 + [
        ("bo", 30)
    ]
    assert [np.ptp(clip.joints_world_m[0], axis=0).argmax() for clip in clips] == [1, 2, 1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Frames: 12", "Frames: 13", "588 values for 13 frames of 49 channels"),
        ("MOTION", "", "no lines MOTION"),
        ("}\nMOTION", "MOTION", "braces"),
        ("CHANNELS 4", "CHANNELS 5", "Hips needs an OFFSET"),
        ("LeftUpLeg", "Paw", "no known names, such as"),
        ("0 0 0 0\n", "0 0 0 nan\n", "not finite"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, old, new, message):
    with pytest.raises(Mp3dError, match=rf"clip\.bvh: .*({message})"):
        read(tmp_path, bvh_text().replace(old, new))
