import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.geometry.skeletons import COCO, MP3D
from tests.fixtures.media import write_video
from tests.fixtures.people import in_camera, keypoint_file, project

PELVIS = MP3D.joints.index("pelvis")


@pytest.fixture
def portrait(street):
    """480 x 720, with the woman's pelvis at (242, 530)."""
    return street[:, 680:1160]


def test_a_portrait_without_exif_records_its_lens(mp3d, portrait):
    Image.fromarray(portrait).save("a.png")
    status, errors, poses = mp3d("predict a.png --no-pictures")
    [frame] = poses["frames"]
    camera = frame["camera"]
    assert (status, errors, len(frame["people"])) == (0, [], 1)
    assert (camera["width"], camera["height"], camera["focal_source"]) == (480, 720, "estimated")
    assert 0.1 < camera["focal_sd"] / camera["fx"] < 0.5
    assert 25 < np.degrees(2 * np.arctan(360 / camera["fx"])) < 60  # A crop of a phone's frame.

    *_, poses = mp3d("predict a.png --fov 90 --no-pictures")
    camera = poses["frames"][0]["camera"]
    assert (camera["fy"], camera["focal_source"]) == (pytest.approx(720 / 2), "given")


def test_a_very_long_lens_keeps_the_overlay_and_warns(mp3d, street):
    Image.fromarray(street).save("a.bmp")
    lens = 5000, 5000, 639.5, 359.5
    status, [warning], poses = mp3d(
        "predict a.bmp --no-pictures --intrinsics 5000 5000 639.5 359.5"
    )
    assert status == 0
    assert all(part in warning for part in ("warning: a.bmp", "15 degrees", "tested range"))
    people = sorted(poses["frames"][0]["people"], key=lambda person: person["box"])
    drawn_px = project(np.array([person["joints_camera"] for person in people]), *lens)
    np.testing.assert_allclose(drawn_px, [person["joints_image"] for person in people], atol=0.1)
    np.testing.assert_allclose(drawn_px[:, PELVIS], [[460, 190], [922, 530]], atol=25)


@pytest.mark.parametrize(("fov", "warnings"), [(10, 1), (25, 0), (120, 0), (140, 1)])
def test_lenses_at_and_past_the_ends_of_the_tested_range(mp3d, fov, warnings):
    half = np.tan(np.radians(fov) / 2)
    bodies = np.array([in_camera(x, 4 / half, 40 * x) for x in (-2.5, 0.5, 2)])
    document = keypoint_file([bodies] * 3, (640 / half, 640 / half, 639.5, 359.5), COCO.joints)
    Path("k.json").write_text(json.dumps(document))
    status, errors, poses = mp3d(f"lift k.json --fov {fov} --no-pictures")
    assert (status, len(errors)) == (0, warnings)
    joints = np.array([person["joints_camera"] for person in poses["frames"][0]["people"]])
    np.testing.assert_allclose(joints[:, PELVIS, 2], bodies[:, PELVIS, 2], rtol=0.1)
    error = joints - bodies - (joints - bodies)[:, PELVIS, None]
    assert np.linalg.norm(error, axis=-1).mean() < 0.1


@pytest.mark.parametrize("degrees", [90, 180])
def test_a_turned_clip_has_upright_pixels_and_an_upright_camera(
    estimator, portrait, tmp_path, degrees
):
    path = write_video(
        tmp_path / "a.mov",
        [np.rot90(portrait, -degrees // 90)],
        tuning={"crf": "12", "preset": "ultrafast"},
        setup=lambda stream: stream.set_display_rotation(degrees),
    )
    [frame] = estimator.predict(path, fov=90.0).frames
    camera, [person] = frame.camera, frame.people
    assert (camera.width, camera.height, camera.cx, camera.cy) == (480, 720, 239.5, 359.5)
    drawn_px = project(person.joints_camera[PELVIS], 360, 360, 239.5, 359.5)
    np.testing.assert_allclose(drawn_px, [242, 530], atol=25)
