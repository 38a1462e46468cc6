"""Measurements, against cases worked on paper and against a simulation of the errors."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mp3d_jax import Camera, Frame, Mp3dError, Person, measure
from mp3d_jax.geometry.skeletons import LIMBS


def person_at(centre_m, depth_sd, id=0):
    joints_m = np.array([[0, -0.5, 0], [0, 0.5, 0], [np.nan] * 3]) + centre_m
    return Person(id, 1.0, np.zeros(4), np.zeros((3, 2)), joints_m, np.ones(3), depth_sd)


def frame_of(lens_sd, *people):
    camera = Camera(640, 480, 500.0, 500.0, 319.5, 239.5, "estimated", 500 * lens_sd)
    return Frame("a", 0, None, camera, tuple(person_at(*p, 2 * i) for i, p in enumerate(people)))


def test_an_error_in_depth_lies_along_the_line_of_sight():
    assert measure.distance_from_camera(person_at((3, 0, 4), 0.8)) == pytest.approx((5, 1))


@pytest.mark.parametrize(
    ("lens_sd", "first", "second", "expected"),
    [
        (0.3, ((-1, 0, 5), 1.5), ((1, 0, 5), 1.5), (2, 0)),  # The lens moves both alike.
        (0.02, ((0, 0, 4), 0.08), ((0, 0, 9), 0.18), (5, 0.1)),  # It stretches their gap.
        (0.0, ((0, 0, 4), 0.03), ((0, 0, 9), 0.04), (5, 0.05)),  # Own errors add in squares.
        (0.3, ((0, 0, 4), 0.0), ((0, 0, 9), 0.0), (5, 0)),  # Depths that no lens can move.
    ],
)
def test_distances_on_paper(lens_sd, first, second, expected):
    found = measure.distance_between(frame_of(lens_sd, first, second), 2, 0)
    assert found == pytest.approx(expected, abs=1e-3)


def test_the_bar_is_the_error_of_people_placed_with_a_wrong_lens_and_wrong_sizes():
    centres_m = np.array([[-0.3, 0.2, 5], [0.3, 0.2, 5], [2, 0, 8], [-1, 0.5, 2.5]])
    lens, own, rng = 0.2, np.array([0.06, 0.06, 0.15, 0.03]), np.random.default_rng(0)
    focal = 500 * np.exp(rng.normal(0, lens, (100_000, 1, 1)))
    pixels, px_per_m = 500 * centres_m[:, :2] / centres_m[:, 2:], 500 / centres_m[:, 2:]
    depth = focal / px_per_m * np.exp(rng.normal(0, own, (100_000, 4)))[..., None]
    placed = np.concatenate([pixels / focal * depth, depth], axis=-1)
    apart = np.linalg.norm(placed[:, :, None] - placed[:, None], axis=-1)

    people = zip(centres_m, centres_m[:, 2] * np.hypot(lens, own), strict=True)
    metres, sd = measure.distances(frame_of(lens, *people))
    np.testing.assert_allclose(sd, np.sqrt(np.mean((apart - metres) ** 2, axis=0)), rtol=0.03)


@pytest.mark.filterwarnings("error")
def test_what_is_unknown_stays_unknown():
    people = ((0, 0, 4), 0.1), ((3, 0, 8), np.inf), ((np.nan, 0, 0), 0.1), ((0, 0, -1), 9.0)
    frame = frame_of(np.nan, *people)
    np.testing.assert_equal(measure.distance_between(frame, 0, 2), (5, np.nan))
    np.testing.assert_equal(measure.distance_between(frame, 0, 4), (np.nan, np.nan))
    assert measure.distances(frame_of(0.1)).shape == (2, 0, 0)
    with pytest.raises(Mp3dError, match=r"id 1\. It has the ids \[0, 2, 4, 6\]"):
        measure.distance_between(frame, 0, 1)


def test_flexion_on_paper_from_any_side():
    # y is up, and the person faces +z. The left leg sits, and the right one trails by 45°.
    left = [
        (0.2, 1.5, 0),
        (0.2, 1.2, 0),
        (0.2, 1.5, 0.3),
        (0.1, 1, 0),
        (0.1, 1, 0.4),
        (0.1, 0, 0.4),
    ]
    right = [(-0.2, 1.5, 0), (-0.2, 1.2, 0), (-0.2, 1, 0), (-0.1, 1, 0)]
    right += [(-0.1, 0.7, -0.3), (-0.1, 0.7, -0.7)]
    joints_m = np.stack([left, right], axis=1).reshape(12, 3)
    expected = {"left_elbow": 135, "right_elbow": 0, "left_hip": 90, "right_hip": -45}
    expected |= {"left_knee": 90, "right_knee": 45}
    turned = joints_m @ Rotation.random(5, rng=0).as_matrix()
    for name, degrees in measure.flexion_deg(turned, LIMBS.joints).items():
        np.testing.assert_allclose(degrees, [expected[name]] * 5, atol=1e-6)

    confidence = (np.array(LIMBS.joints) != "left_shoulder")[:11].astype(float)
    person = Person(0, 1.0, np.zeros(4), np.zeros((11, 2)), joints_m[:11], confidence, 0.1)
    angles = measure.flexion(person, LIMBS.joints[:11])
    assert angles.keys() == expected.keys() - {"right_knee"}
    assert [name for name, angle in angles.items() if angle.seen] == ["right_elbow", "left_knee"]
    nowhere = replace(person, joints_camera=np.full((11, 3), np.nan))
    assert np.isnan(measure.flexion(nowhere, LIMBS.joints[:11])["left_knee"].degrees)
