import shutil

import pytest
from PIL import Image

from mp3d_jax.io.media.mp4 import write_mp4


def test_lift_writes_the_documented_file(mp3d, tmp_path):
    status, errors, poses = mp3d(
        "lift --intrinsics 900 900 639.5 -3 keypoints.json --off-centre --no-pictures"
    )
    assert (status, errors) == (0, [])
    assert (poses["format"], poses["version"], len(poses["joints"])) == ("mp3d-scene", 1, 22)
    first, second = poses["frames"]
    assert (first["camera"]["cy"], first["time"], second["people"]) == (-3, None, [])
    fields = {"id", "score", "box", "joints_image", "joints_camera", "confidence", "depth_sd"}
    assert first["people"][0].keys() >= fields
    assert not (tmp_path / "out" / "pictures").exists()


def test_predict_does_the_rest_when_one_file_is_bad(mp3d, trunks, sample, tmp_path):
    (tmp_path / "photos").mkdir()
    shutil.copy(sample, tmp_path / "photos" / "10.jpg")
    Image.new("RGB", (64, 48)).save(tmp_path / "photos" / "9.png")
    (tmp_path / "photos" / "broken.jpg").write_text("not a photo")
    write_mp4(tmp_path / "clip.mp4", [0.0, 0.1], iter([Image.open(sample)] * 2))
    status, [error], poses = mp3d("predict photos clip.mp4")
    assert status == 1
    assert "broken.jpg" in error
    assert [(f["source"], f["index"], f["time"], len(f["people"])) for f in poses["frames"]] == [
        ("photos/9.png", 0, None, 0),
        ("photos/10.jpg", 0, None, 2),
        ("clip.mp4", 0, 0, 2),
        ("clip.mp4", 1, pytest.approx(0.1), 2),
    ]
    pictures = {path.name for path in (tmp_path / "out" / "pictures").iterdir()}
    assert pictures == {"9.poses.jpg", "10.poses.jpg", "clip.poses.mp4"}


def test_a_saved_result_takes_a_height(mp3d, tmp_path):
    *_, before = mp3d("lift keypoints.json --fov 70 --sequence --capture-fps 50 --no-pictures")
    shutil.move(tmp_path / "out" / "poses.json", tmp_path)
    status, errors, after = mp3d("lift --height 1.9 --height 0=1.2 poses.json --no-pictures")
    assert (status, errors) == (0, [])
    assert [frame["time"] for frame in after["frames"]] == [0, 0.02]
    cameras = [poses["frames"][0]["camera"] for poses in (before, after)]
    assert cameras[0].pop("up") == pytest.approx(cameras[1].pop("up"), abs=0.03)
    assert cameras[0] | {"up_sd": 0} == cameras[1] | {"up_sd": 0}
    [adult], [child] = (poses["frames"][0]["people"] for poses in (before, after))
    ratio = child["joints_camera"][19][2] / adult["joints_camera"][19][2]
    assert ratio == pytest.approx(1.2 / 1.72, rel=0.05)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("predict gone.jpg", "gone.jpg"),
        ("lift gone.json", "gone.json"),
        ("lift keypoints.json --model gone", "gone"),
        ("lift keypoints.json --fov 180", "field of view"),
        ("lift keypoints.json --fov 60 --intrinsics 900 900 0 0", "not both"),
        ("lift keypoints.json --intrinsics 0.9 0.9 0.5 0.5", "in pixels"),
        ("lift keypoints.json --intrinsics 900 900 960 540", "another size"),
        ("lift keypoints.json --camera A", "--calibration"),
        ("lift keypoints.json --rotate 45", "90, 180 or 270"),
        ("lift keypoints.json --min-score 50", "from 0 to 1"),
        ("lift keypoints.json --smooth 0", "auto, off"),
        ("lift keypoints.json --smooth lots", "'lots'"),
        ("lift keypoints.json --smooth 3", "--sequence"),
        ("lift keypoints.json --capture-fps nan", "frames a second"),
        ("lift keypoints.json --height 180", "metres"),
        ("lift keypoints.json --height 1,8", "1.75"),
        ("lift keypoints.json --height 0=1.8 --height 0=1.7", "twice"),
        ("lift keypoints.json --height 4=1.8", "id 4"),
        ("lift out/poses.json", "would be lost"),
        ("lift keypoints.json --export bvh,fbx", "'fbx'"),
        ("lift keypoints.json --person 0", "--export"),
        ("lift keypoints.json --calibration gone.yml", "gone.yml"),
        ("predict gone.mp4 --stride 0", "stride"),
        ("predict gone.mp4 --start 2 --end 1", "after the start"),
        ("export out/poses.json --to csv --person 7", "7"),
        ("export out/poses.json --to html --person 7", "7"),
        ("export keypoints.json --to csv", "keypoints.json"),
    ],
)
def test_bad_input_gets_one_line_and_loses_no_earlier_result(mp3d, line, named):
    *_, earlier = mp3d("lift keypoints.json --no-pictures")
    status, [error], poses = mp3d(line)
    assert (status, poses) == (1, earlier)
    assert named in error
