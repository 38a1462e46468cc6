import dataclasses
import json

import numpy as np
import pytest

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.io.results.poses_json import frame_line, read_scene, write_scene
from mp3d_jax.io.results.shots import shots_of
from mp3d_jax.scene import Camera, Floor, Frame, Person, Scene


@pytest.mark.parametrize(
    ("focal", "depth"), [(80.1234567, 4.0), (12_000.1234567, 0.3), (5e4, 90.0)]
)
def test_rounding_keeps_the_reprojection(tmp_path, make_frame, focal, depth):
    scene = Scene(MP3D.joints, (make_frame("a", people=3, focal=focal, depth=depth),))
    write_scene(scene, tmp_path / "p.json")
    [frame] = json.loads((tmp_path / "p.json").read_text())["frames"]
    camera = frame["camera"]
    for person in frame["people"]:
        xyz = np.array(person["joints_camera"])
        xy = xyz[:, :2] / xyz[:, 2:] * [camera["fx"], camera["fy"]] + [camera["cx"], camera["cy"]]
        assert np.linalg.norm(xy - person["joints_image"], axis=1).max() < 0.01
        assert np.count_nonzero(person["confidence"]) == 21


def test_a_scene_comes_back(tmp_path, make_frame):
    frames = (make_frame('写真 "1".jpg', people=2), make_frame("caf\udce9.mp4", 3, 0.12, people=0))
    write_scene(Scene(MP3D.joints, frames), tmp_path / "p.json")
    scene = read_scene(tmp_path / "p.json")
    assert scene.joints == MP3D.joints
    for got, frame in zip(scene.frames, frames, strict=True):
        assert (got.source, got.index, got.time) == (frame.source, frame.index, frame.time)
        pinhole = {"distortion": None}
        assert vars(got.camera) | pinhole == pytest.approx(vars(frame.camera) | pinhole)
        for a, b in zip(got.people, frame.people, strict=True):
            for name, value in vars(b).items():
                assert getattr(a, name) == pytest.approx(value, abs=1e-3)


def test_floor_and_height_come_back_and_may_be_absent(tmp_path, make_frame):
    bare, floor = make_frame("a"), Floor((0.0, -0.8, -0.6), 1.25)
    people = (dataclasses.replace(bare.people[0], height=1.1),)
    full = dataclasses.replace(bare, people=people, floor=floor)
    write_scene(Scene(MP3D.joints, (full, bare)), tmp_path / "p.json")
    written = json.loads((tmp_path / "p.json").read_text())["frames"]
    assert written[0]["floor"] == {"up": [0, -0.8, -0.6], "camera_height": 1.25}
    assert "floor" not in written[1]
    frames = read_scene(tmp_path / "p.json").frames
    assert [(f.floor, f.people[0].height) for f in frames] == [(floor, 1.1), (None, None)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"estimated"', '"Estimated"', "focal_source is"), ("1.25}", "null}", "a floor has")],
)
def test_a_damaged_camera_or_floor_is_named(tmp_path, make_frame, old, new, message):
    path = tmp_path / "p.json"
    frame = dataclasses.replace(make_frame("a"), floor=Floor((0.0, -1.0, 0.0), 1.25))
    write_scene(Scene(MP3D.joints, (frame,)), path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(Mp3dError, match=message):
        read_scene(path)


def test_json_is_strict(tmp_path, make_frame):
    frame = make_frame("a")
    person = dataclasses.replace(frame.people[0], depth_sd=float("inf"))
    write_scene(Scene(MP3D.joints, (dataclasses.replace(frame, people=(person,)),)), tmp_path / "p")
    document = json.loads((tmp_path / "p").read_text(), parse_constant=pytest.fail)
    assert document["frames"][0]["people"][0]["depth_sd"] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": "coco"}, "format"), ({"version": 2}, "version 2"), ({"frames": [{}]}, "no field")],
)
def test_other_files_are_refused(tmp_path, change, message):
    path = tmp_path / "p.json"
    write_scene(Scene(MP3D.joints, ()), path)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(Mp3dError, match=message):
        read_scene(path)


def test_optional_fields_survive_a_file_and_a_line(tmp_path):
    camera = Camera(
        64, 48, 50.0, 50.0, 31.5, 23.5, "estimated", 5.0, up=(0.0, -0.6, -0.8), up_sd=0.05
    )
    joints_m = np.array([[0, 0, 3], [np.nan] * 3])
    person = Person(
        0, 1.0, np.ones(4), np.ones((2, 2)), joints_m, np.ones(2), 0.1, height_source="assumed"
    )
    frame = Frame("a\n.mp4", 7, 0.2, camera, (person,), shot=2, rotate=90)
    write_scene(Scene(("pelvis", "tail"), (frame,), partial=True), path := tmp_path / "poses.json")

    [stored] = json.loads(path.read_text())["frames"]
    assert stored["people"][0]["joints_camera"] == [[0, 0, 3], None]
    assert "\n" not in frame_line(frame) and json.loads(frame_line(frame)) == stored
    scene = read_scene(path)
    [read] = scene.frames
    assert (scene.partial, read.shot, read.rotate, read.camera) == (True, 2, 90, camera)
    assert read.people[0].height_source == "assumed"
    np.testing.assert_array_equal(read.people[0].joints_camera, joints_m)


def test_a_cut_starts_a_shot_and_a_tilt_does_not():
    def frame(index, shot):
        up = (0.0, -np.cos(index / 10), -np.sin(index / 10))
        camera = Camera(64, 48, 50.0, 50.0, 31.5, 23.5, "given", 0.0, up=up, up_sd=index / 10)
        return Frame("a.mp4", index, index / 30, camera, (), shot=shot)

    shots = shots_of([frame(*pair) for pair in enumerate([0, 0, 1, 1, 1])])
    assert [len(shot) for shot in shots] == [2, 3]
