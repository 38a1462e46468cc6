import numpy as np
import pytest

from mp3d_jax.functional.orientation import quarter_turns
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import MP3D
from tests.fixtures.people import in_camera, project


@pytest.mark.parametrize("joints", [MP3D.joints, ("nose", "left_shoulder", "right_shoulder")])
def test_someone_is_upright_until_they_lean_by_fifty_degrees(joints):
    xy = project(in_camera(0, 4), 800, 800, 0, 0) @ [1, 1j]
    anticlockwise = np.radians([0, 40, -40, 60, 120, 150, 200, -60])[:, None]
    xy = xy * np.exp(-1j * anticlockwise)
    confidence = np.tile(np.isin(MP3D.joints, joints), (8, 1)).astype(float)
    people = People.unpadded(
        np.zeros((8, 4)), np.ones(8), np.dstack([xy.real, xy.imag]), confidence
    )
    assert quarter_turns(people, MP3D).tolist() == [0, 0, 0, 1, 1, 2, 2, 3]
    assert not quarter_turns(people.replace(confidence=0 * confidence), MP3D).any()
