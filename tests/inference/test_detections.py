import numpy as np

from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.inference.batching import bucket
from mp3d_jax.inference.detections import without_duplicates
from tests.fixtures.people import in_camera, project


def test_a_second_find_of_one_person_goes_and_their_close_neighbour_stays():
    bodies = np.stack([in_camera(0, 4), in_camera(0.01, 4), in_camera(0.25, 4.2, turn_deg=180)])
    xy = project(bodies, 800, 800, 640, 360)
    same_box = np.tile([550.0, 290, 740, 650], (3, 1))
    people = People.unpadded(same_box, np.array([0.6, 0.9, 0.7]), xy, np.ones((3, 22)))
    assert without_duplicates(people, MP3D).score.tolist() == [0.9, 0.7]


def test_few_buckets_hold_any_crowd():
    assert {bucket(count, 8) for count in range(129)} == {8, 32, 128}
