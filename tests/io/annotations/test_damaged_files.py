"""Nothing but our own error comes out of the readers of users' files."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.geometry.distortion import distort, undistort
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.inference.lens import Lens
from mp3d_jax.inference.origins import from_saved
from mp3d_jax.io.annotations.boxes import read_boxes
from mp3d_jax.io.annotations.calibration import read_calibration
from mp3d_jax.io.annotations.keypoint_files import read_keypoint_input
from mp3d_jax.io.results.poses_json import read_scene, write_scene
from mp3d_jax.io.results.shots import shots_of
from mp3d_jax.scene import Floor, Scene
from tests.fixtures.damage import check_damage, damaged

CALIBRATIONS = Path(__file__).parents[2] / "fixtures" / "calibrations"
PERSON = {"image_id": 7, "category_id": 1, "bbox": [5, 6, 30, 40], "score": 0.5, "iscrowd": 0}
PERSON["keypoints"] = [20.5, 30, 0.9] * 17
FILES = {
    "labels.json": {
        "images": [{"id": 7, "file_name": "7.jpg", "width": 96, "height": 64}],
        "categories": [{"id": 1, "name": "person", "keypoints": MP3D.joints[:17]}],
        "annotations": [PERSON, PERSON],
    },
    "results.json": [PERSON, PERSON],
    "7_keypoints.json": {"people": [{"pose_keypoints_2d": [20.5, 30, 0.9] * 25}] * 2},
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, document in FILES.items():
        Path(name).write_text(json.dumps(document))
    Path("b.csv").write_text(
        "source,frame,x0,y0,x1,y1,score\n7.jpg,,1,2,30,40,.5\nv.mp4,3,1,2,8,9,1\n"
    )
    Image.new("RGB", (96, 64)).save("7.jpg")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "images", "harmed"),
    [
        ("labels.json", None, "labels.json"),
        ("labels.json", ".", "labels.json"),
        ("results.json", ".", "results.json"),
        ("results.json", "labels.json", "labels.json"),
        ("7_keypoints.json", ".", "7_keypoints.json"),
        ("7_keypoints.json", "labels.json", "labels.json"),
    ],
)
def test_keypoints(folder, name, images, harmed):
    def read():
        for image in read_keypoint_input(name, MP3D, images=images):
            for values in (image.xy_px, image.confidence, image.scores, image.boxes_xyxy_px):
                assert np.isfinite(values).all()

    check_damage(folder / harmed, read)


@pytest.mark.parametrize(
    ("name", "images", "harmed"),
    [
        ("labels.json", None, "labels.json"),
        ("results.json", ".", "results.json"),
        ("results.json", "labels.json", "labels.json"),
        ("b.csv", None, "b.csv"),
    ],
)
def test_boxes(folder, name, images, harmed):
    def read():
        given = read_boxes(name, images=images)
        for source in ("7.jpg", "v.mp4"):
            boxes, scores, _ = given.of(source, 3, (96, 64))
            assert (boxes[:, 2:] > boxes[:, :2]).all()
            assert ((scores >= 0) & (scores <= 1)).all()
        if error := given.unused():
            raise error

    check_damage(folder / harmed, read)


@pytest.mark.parametrize("name", ["opencv4.yml", "opencv5.xml", "opencv5.json"])
def test_calibrations(tmp_path, name):
    def read():
        camera = Lens(calibration=read_calibration(path)).camera(1280, 720, None)
        rays = undistort(np.array([[0.0, 0], [0.7, -0.4]]), camera.distortion)
        assert np.isfinite(distort(np.asarray(rays), camera.distortion)).all()

    check_damage(path := Path(shutil.copy(CALIBRATIONS / name, tmp_path)), read, damaged)


def test_poses(tmp_path, make_frame):
    frame = make_frame("a.mp4", 1, 0.04, people=2)
    camera = dataclasses.replace(frame.camera, focal_source="given", distortion=(0.01,) * 4)
    frame = dataclasses.replace(
        frame, camera=camera, image_id=3, floor=Floor((0.0, -1.0, 0.0), 1.0)
    )
    write_scene(Scene(MP3D.joints, (frame,)), path := tmp_path / "poses.json")

    def read():
        scene = read_scene(path)
        write_scene(scene, tmp_path / "again.json")
        list(from_saved(shots_of(scene.frames), MP3D, 0.0))

    check_damage(path, read, examples=200)
