import inspect
from unittest import mock

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.spatial.transform import Rotation

from mp3d_jax.geometry import crops
from mp3d_jax.geometry.boxes import pairwise_iou
from mp3d_jax.geometry.cameras import Camera, focal_from_fov, fov_from_focal, image_centre
from mp3d_jax.geometry.rotations import about, facing, rotate
from mp3d_jax.geometry.skeletons import COCO, LSP, MP3D, MUPOTS, oks_sigmas


def test_joint_orders_are_the_published_ones():
    assert COCO.joints[:7] == (
        *("nose", "left_eye", "right_eye", "left_ear", "right_ear"),
        *("left_shoulder", "right_shoulder"),
    )
    assert MP3D.joints[16:] == ("right_ankle", "head_top", "neck", "pelvis", "spine", "head")
    assert list(MUPOTS.indices("right_wrist", "left_shoulder", "right_hip")) == [4, 5, 8]
    assert list(LSP.indices("right_ankle", "left_hip", "right_wrist", "neck")) == [0, 3, 6, 12]
    assert list(oks_sigmas(COCO)[[0, 3, 11, 16]]) == [0.026, 0.035, 0.107, 0.089]


@pytest.mark.parametrize("skeleton", [COCO, LSP, MP3D, MUPOTS])
def test_mirroring_swaps_sides_and_undoes_itself(skeleton):
    mirror = skeleton.mirror
    assert skeleton.joints[mirror[skeleton.joints.index("left_knee")]] == "right_knee"
    assert list(mirror[mirror]) == list(range(len(skeleton)))


def test_joints_are_carried_over_by_name():
    carried = dict(zip(MP3D.joints, MP3D.take_from(LSP, np.arange(1, 15), axis=0), strict=True))
    assert (carried["right_ankle"], carried["head_top"], carried["nose"]) == (1, 14, 0)


def test_a_camera_worked_on_paper():
    camera = Camera(np.array([100.0, 200.0]), np.array(image_centre(101, 51)))
    pixels = camera.project(np.array([[1.0, 1.0, 4.0]]))
    np.testing.assert_allclose(pixels, [[75, 75]])
    np.testing.assert_allclose(camera.rays(pixels), [[0.25, 0.25]])
    assert focal_from_fov(90.0, 600, 1000) == pytest.approx(500)
    assert fov_from_focal(500.0, 1000, 600) == pytest.approx(90)


def test_overlap_of_boxes():
    boxes = np.array([[0.0, 0, 2, 2], [1, 1, 3, 3], [5, 5, 5, 5]])
    np.testing.assert_allclose(
        pairwise_iou(boxes, boxes), [[1, 1 / 7, 0], [1 / 7, 1, 0], [0, 0, 0]]
    )


@pytest.mark.parametrize("axis", range(3))
def test_turns_agree_with_scipy(axis):
    expected = Rotation.from_euler("xyz"[axis], 0.7).as_matrix()
    np.testing.assert_allclose(about(axis, 0.7), expected, atol=1e-6)


@given(st.floats(-3, 3), st.floats(-3, 3))
def test_a_turned_camera_looks_at_its_target_without_rolling(x, y):
    direction = jnp.array([x, y, 1.0])
    R = facing(direction)
    np.testing.assert_allclose(rotate(R, direction[None])[0, :2], 0, atol=1e-5)
    np.testing.assert_allclose(R @ R.T, np.eye(3), atol=1e-5)
    assert R[0, 1] == 0
    assert np.linalg.det(R) > 0


@given(st.floats(70, 90), st.floats(70, 90), st.floats(8, 100))
def test_a_crop_of_a_ramp_holds_the_coordinates_that_its_map_says(x, y, side):
    T_image_crop, _ = crops.crop_around(np.array([x, y, x + side, y + side]), (16, 24), 1.0)
    expected = crops.transform(T_image_crop, np.indices((24, 16), float)[::-1].transpose(1, 2, 0))
    # A ramp of floats, since whole levels would hide an error of half a pixel.
    for axis, ramp in enumerate(np.indices((256, 256), np.float32)[::-1]):
        with mock.patch.object(crops, "OUTSIDE_RGB", 0):
            crop = inspect.unwrap(crops.cut)(Image.fromarray(ramp), T_image_crop, (16, 24))
        np.testing.assert_allclose(crop, expected[..., axis], atol=1e-3)
    centre = crops.transform(crops.invert(T_image_crop), np.array([x, y]) + side / 2)
    np.testing.assert_allclose(centre, [7.5, 11.5])


def test_a_shrinking_crop_does_not_alias():
    stripes = Image.fromarray(np.tile(np.uint8([0, 254]), (400, 200))).convert("RGB")
    T_image_crop, _ = crops.crop_around(np.array([20.0, 20, 340, 340]), (40, 40), 1.0)
    assert np.all(crops.cut(stripes, T_image_crop, (40, 40)) == 127)
