import jax
import numpy as np

from mp3d_jax.functional.duplicates import without_duplicates
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import MP3D
from tests.fixtures.people import in_camera, project


def test_a_second_find_goes_with_the_weak_and_a_close_neighbour_stays():
    places = (0, 4), (0.01, 4), (0.25, 4.2, 180), (2, 4), (-2, 4), (0, 4)
    xy = project(np.stack([in_camera(*place) for place in places]), 800, 800, 640, 360)
    confidence = np.ones((6, 22))
    confidence[4, 2:] = 0
    scores, valid = np.array([0.6, 0.9, 0.7, 0.2, 0.8, 1.0]), np.arange(6) < 5
    people = People(np.tile([550.0, 290, 740, 650], (6, 1)), scores, xy, confidence, valid)
    kept = jax.jit(without_duplicates, static_argnums=2)(people, 0.25, MP3D)
    np.testing.assert_allclose(kept.score, [0.9, 0.7, 0, 0, 0, 0])
    np.testing.assert_allclose(kept.joints_image[kept.valid], xy[1:3], atol=1e-3)


def test_a_leg_that_is_read_as_two_is_nobody_else():
    body = project(in_camera(0, 4), 800, 800, 640, 360)
    legs = MP3D.indices("left_knee", "right_knee", "left_ankle", "right_ankle")
    xy, confidence = np.stack([body, body]), np.array([np.ones(22), np.isin(range(22), legs)])
    xy[1, legs] = body[legs[[1, 1, 3, 3]]]
    boxes = np.array([[600.0, 290, 680, 650], [605, 520, 635, 650]])
    people = People(boxes, np.array([0.9, 0.5]), xy, confidence, np.ones(2, bool))
    kept = jax.jit(without_duplicates, static_argnums=2)(people, 0.25, MP3D)
    assert kept.valid.tolist() == [True, False]
