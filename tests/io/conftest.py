import numpy as np
import pytest

from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.scene import Camera, Frame, Person
from tests.fixtures import media


@pytest.fixture
def quarters():
    """A 96 x 64 picture whose corners all differ, even after compression."""
    colours = np.array([[[220, 30, 30], [30, 220, 30]], [[30, 30, 220], [230, 230, 230]]], np.uint8)
    return colours.repeat(32, axis=0).repeat(48, axis=1)


@pytest.fixture
def write_video():
    return media.write_video


@pytest.fixture
def make_frame():
    def make(source, index=0, time=None, *, people=1, focal=80.123456789, depth=4.0, pixels=None):
        rng = np.random.default_rng(index)
        found = []
        for i in range(people):
            joints = rng.uniform(-0.2, 0.2, (len(MP3D), 3)) + np.array([0, 0, depth])
            xy = joints[:, :2] / joints[:, 2:] * focal + [47.5, 31.5]
            box = np.concatenate([xy.min(axis=0), xy.max(axis=0)])
            confidence = np.linspace(0, 1, len(MP3D)) ** 5
            found.append(Person(i, 0.9, box, xy, joints, confidence, 0.3))
        camera = Camera(96, 64, focal, focal, 47.5, 31.5, "estimated", 5.0)
        return Frame(str(source), index, time, camera, tuple(found), pixels)

    return make
