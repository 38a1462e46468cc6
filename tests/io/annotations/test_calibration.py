import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.distortion import distort, undistort
from mp3d_jax.inference.lens import Lens
from mp3d_jax.io.annotations.calibration import Calibration, read_calibration
from mp3d_jax.scene import Camera
from mp3d_jax.viz.meshes import through_lens
from tests.fixtures.damage import check_damage

FOLDER = Path(__file__).parents[2] / "fixtures" / "calibrations"
OPENCV = json.loads((FOLDER / "projections.json").read_text())
FOCAL, CENTRE, LENS = (912.25, 915.75), (645.5, 352.125), (-0.28, 0.09, 0.0012, -0.0007, -0.012)
CAMERA = Calibration(*FOCAL, *CENTRE, LENS, (1280, 720))
K = [912.25, 0, 645.5, 0, 915.75, 352.125, 0, 0, 1]
ROS = f"""image_width: 1280
image_height: 720
camera_name: narrow_stereo
camera_matrix:
  rows: 3
  cols: 3
  data: {K}
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: {list(LENS)}
projection_matrix:
  rows: 3
  cols: 4
  data: [700, 0, 640, 0, 0, 800, 350, 0, 0, 0, 1, 0]
"""
TOPIC = f"header:\n  seq: 1\nheight: 720\nwidth: 1280\nD: {list(LENS)}\nK: {K}\n---\nheight: 7"
LISTS = {"mtx": np.reshape(K, (3, 3)).tolist(), "dist": [LENS], "imageSize": [1280, 720]}

INTERACTIVE = {
    "cameraResolution": [1280, 720],
    "cameraMatrix": {"data": K},
    "cameraMatrix_std_dev": {"data": [0, 12.9, 2.9, 2.8]},
    "dist_coeffs": {"data": LENS},
    "dist_coeffs_std_dev": {"data": [0.02, 0.09, 0, 0, 0.18]},
}


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "c").write_text(text if isinstance(text, str) else json.dumps(text), encoding)
        return read_calibration(tmp_path / "c")

    return read


@pytest.mark.parametrize("name", [f"opencv{v}.{s}" for v in (4, 5) for s in ("yml", "xml", "json")])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_what_opencv_wrote(read, name, encoding):
    assert read((FOLDER / name).read_text().replace("\n", "\r\n"), encoding) == CAMERA


@pytest.mark.parametrize("text", [ROS, TOPIC, LISTS, json.dumps(LISTS, indent="\t"), INTERACTIVE])
def test_other_spellings(read, text):
    assert read(text) == CAMERA


def test_what_may_be_left_out(read):
    assert read({"K": K}) == read({"K": K, "D": [0] * 4}) == Calibration(*FOCAL, *CENTRE)
    assert read({"K": K, "D": [0.1] * 12 + [0, 0]}).distortion == (0.1,) * 12
    assert len(read({"K": K, "D": LENS[:4], "distortion_model": "plumb_bob"}).distortion) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROS.replace("plumb_bob", "equidistant"), "equidistant.*fisheye"),
        (LISTS | {"fisheye_model": 1}, "model is fisheye"),
        ({"K": K, "D": LENS[:4]}, "cv2.fisheye"),
        ({"K": K, "D": LENS[:4], "camera_model": "pinhole"}, "cv2.fisheye"),
        (LISTS | {"xi": 1.2}, "omnidirectional"),
        ({"K": K, "D": [0.1] * 14}, "tilted"),
        ({"K": K, "radial_distortion": [0.1, 0.2]}, '"radial_distortion" is not understood'),
        ({"M1": K, "M2": K}, "numbers its cameras"),
        ({"K": np.reshape(K, (3, 3)).T.tolist()}, "row by row"),
        ({"K": [900, 30, *K[2:]]}, "skew"),
        (LISTS | {"imageSize": [720, 1280]}, "720 wide and 1280 high"),
        (ROS.replace("rows: 3", "rows: [3"), "not valid YAML.* line"),
        ("", "no camera_matrix"),
    ],
)
def test_what_would_be_misread_is_refused(read, text, message):
    with pytest.raises(Mp3dError, match=message):
        read(text)


@pytest.mark.parametrize("case", OPENCV["cases"], ids=lambda case: str(len(case["distortion"])))
def test_distortion_agrees_with_opencv(case):
    lens, points = tuple(case["distortion"]), np.array(OPENCV["points"])
    rays = points[:, :2] / points[:, 2:]
    np.testing.assert_allclose(distort(rays, lens) * FOCAL + CENTRE, case["projected"], atol=1e-6)
    bent = (np.array(OPENCV["pixels"]) - CENTRE) / FOCAL
    np.testing.assert_allclose(undistort(bent, lens), case["rays"], atol=1e-6)
    camera = Camera(1280, 720, *FOCAL, *CENTRE, "given", 0.0, distortion=lens)
    np.testing.assert_allclose(through_lens(rays, camera) - 0.5, case["projected"], atol=1e-6)


@given(st.floats(-0.45, 0.3), st.floats(-0.2, 0.2), st.floats(-0.1, 0.1), st.floats(-0.003, 0.003))
def test_points_far_outside_never_fold_back_and_every_pixel_has_its_ray(k1, k2, k3, p):
    lens, line = (k1, k2, p, -p, k3), np.linspace(0, 20, 500)[:, None] * [0.8, 0.6]
    assert (np.diff(np.linalg.norm(distort(line, lens), axis=-1)) > 0).all()
    np.testing.assert_allclose(distort(np.float64(undistort(line, lens)), lens), line, atol=1e-4)


def test_a_resized_image_scales_about_its_corner():
    half = Lens(calibration=CAMERA).camera(640, 360, 100.0)
    assert half == Camera(
        640, 360, 456.125, 457.875, 322.5, 175.8125, "given", 0.0, distortion=LENS
    )
    assert Lens(calibration=CAMERA).camera(854, 480, None).fy == pytest.approx(610.5)


@pytest.mark.parametrize(
    ("camera", "size", "message"),
    [
        (CAMERA, (1080, 1920), "quarter turn"),
        (CAMERA, (1920, 1088), "another shape"),
        (Calibration(*FOCAL, *CENTRE), (1920, 1080), "Add the image_width"),
    ],
)
def test_another_camera_mode_is_refused(camera, size, message):
    with pytest.raises(Mp3dError, match=message):
        Lens(calibration=camera).camera(*size, None)


TOML = """[cam_{0}]
name = "{1}"
size = [ 1280.0, 720.0,]
matrix = {2}
distortions = {3}
rotation = [ 0.1, 0.2, 0.3]

"""


def test_one_of_a_toml_files_cameras(tmp_path):
    first = TOML.format(0, "A", LISTS["mtx"], list(LENS))
    second = TOML.format(1, "B", LISTS["mtx"], list(LENS[:4])) + "fisheye = false\n"
    (path := tmp_path / "c").write_text(first + "[metadata]\nerror = 0.3", "utf-8-sig")
    assert read_calibration(path) == CAMERA
    path.write_text(first + second, newline="\r\n")
    assert read_calibration(path, "A") == read_calibration(path, "cam_0") == CAMERA
    assert read_calibration(path, "B").distortion == LENS[:4]
    for name, message in (None, "cameras A, B.*--camera"), ("C", "Choose from A, B"):
        with pytest.raises(Mp3dError, match=message):
            read_calibration(path, name)
    check_damage(path, lambda: read_calibration(path, "B"))
    path.write_text(second.replace("false", "true"))
    with pytest.raises(Mp3dError, match="fisheye"):
        read_calibration(path)
