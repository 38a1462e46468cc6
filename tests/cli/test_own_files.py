"""The user's calibration, boxes and time range in, and exports out, from end to end."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.io.media.mp4 import write_mp4
from tests.fixtures.people import in_camera, keypoint_file

CALIBRATION = """%YAML:1.0
---
image_width: {}
image_height: {}
camera_matrix: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 900., 0., 630., 0., 910., 350., 0., 0., 1. ]
distortion_coefficients: !!opencv-matrix
   rows: 5
   cols: 1
   dt: d
   data: [ -0.1, 0., 0., 0., 0. ]
"""


def test_exports_afterwards_equal_those_of_the_run(mp3d):
    assert mp3d("lift keypoints.json --export CSV,trc,html --person 0 --no-pictures")[:2] == (0, [])
    shutil.move("out", "first")
    assert mp3d("export first/poses.json --to csv,trc,html")[:2] == (0, [])
    [first], [second] = (list(Path(out, "exports").glob("*.trc")) for out in ("first", "out"))
    rows = [np.loadtxt(path, skiprows=5, usecols=range(17, 23)) for path in (first, second)]
    np.testing.assert_allclose(*rows, rtol=1e-3, atol=1e-3)
    assert Path("out/viewer.html").is_file()
    assert not Path("out/poses.json").exists()


def test_an_image_that_the_calibration_does_not_fit_is_left_out(mp3d, trunks):
    Path("camera.yml").write_text(CALIBRATION.format(1280, 720))
    Image.new("RGB", (640, 360)).save("half.png")
    Image.new("RGB", (640, 480)).save("other.png")
    status, [error], poses = mp3d("predict other.png half.png --calibration camera.yml")
    assert status == 1
    assert "other.png" in error
    [frame] = poses["frames"]
    assert [frame["camera"][name] for name in ("fx", "fy", "cx")] == [450, 455, 314.75]
    assert frame["camera"]["distortion"][0] == -0.1


def test_each_own_box_gives_one_person_in_order(mp3d, trunks, sample):
    shutil.copy(sample, "a.jpg")
    *_, found = mp3d("predict a.jpg --no-pictures")
    people = found["frames"][0]["people"][::-1]
    rows = [["a.jpg", *box] for box in (*(p["box"] for p in people), [0, 0, 20, 40])]
    lines = ["file,x0,y0,x1,y1", *(",".join(map(str, row)) for row in rows)]
    Path("boxes.csv").write_text("\n".join(lines))
    status, errors, poses = mp3d("predict a.jpg --boxes boxes.csv --no-pictures")
    assert (status, errors) == (0, [])
    *same, sky = poses["frames"][0]["people"]
    for ours, theirs in zip(same, people, strict=True):
        np.testing.assert_allclose(ours["joints_image"][:17], theirs["joints_image"][:17], atol=4)
    assert sky["score"] < 0.25


def test_a_time_range_keeps_the_videos_own_numbers(mp3d, trunks):
    frames = (Image.new("RGB", (64, 48), (20 * i,) * 3) for i in range(10))
    write_mp4(Path("a.mp4"), [i / 10 for i in range(10)], frames)
    status, errors, poses = mp3d("predict a.mp4 --start 0.3 --end 0.8 --stride 2")
    assert (status, errors) == (0, [])
    assert [frame["index"] for frame in poses["frames"]] == [3, 5, 7]
    assert [frame["time"] for frame in poses["frames"]] == pytest.approx([0.3, 0.5, 0.7])


def test_an_openpose_folder_is_one_shot_with_its_gaps(mp3d):
    labels = json.loads(Path("keypoints.json").read_text())
    names, values = labels["categories"][0]["keypoints"], labels["annotations"][0]["keypoints"]
    joints = dict(zip(names, np.reshape(values, (-1, 3)).tolist(), strict=True))
    arms, legs = ("shoulder", "elbow", "wrist"), ("hip", "knee", "ankle")
    limbs = [
        f"{side}_{part}" for parts in (arms, legs) for side in ("right", "left") for part in parts
    ]
    flat = [0] * 6 + [x for name in limbs for x in (*joints[name][:2], 0.9)] + [0] * 12
    Path("op").mkdir()
    for index in (0, 1, 4):
        text = json.dumps({"people": [{"pose_keypoints_2d": flat}]})
        Path(f"op/clip_{index:012d}_keypoints.json").write_text(text)
    status, errors, poses = mp3d("lift op --image-size 1280 720 --no-pictures")
    assert (status, errors) == (0, [])
    assert [(f["index"], f["people"][0]["id"]) for f in poses["frames"]] == [(0, 0), (1, 0), (4, 0)]
    wrist = poses["frames"][0]["people"][0]["joints_image"][poses["joints"].index("left_wrist")]
    assert wrist == pytest.approx(joints["left_wrist"][:2], abs=0.01)


def test_slow_motion_is_exported_at_its_real_speed(mp3d):
    labels = keypoint_file([[in_camera(0.01 * i, 4)] for i in range(6)], (90, 90, 63.5, 35.5))
    labels["images"] = [{"id": i, "file_name": f"{i}.png"} for i in range(6)]
    Path("keypoints.json").write_text(json.dumps(labels))
    write_mp4(Path("a.mp4"), [i / 25 for i in range(6)], iter([Image.new("RGB", (128, 72))] * 6))
    assert mp3d("lift keypoints.json --images a.mp4 --capture-fps 200 --no-pictures")[:2] == (0, [])
    shutil.move("out", "first")
    *_, poses = mp3d("lift first/poses.json --export trc --no-pictures")
    assert poses["frames"][5]["time"] == pytest.approx(0.2)
    [path] = Path("out/exports").glob("*.trc")
    np.testing.assert_allclose(np.loadtxt(path, skiprows=5, usecols=1), np.arange(6) / 200)
