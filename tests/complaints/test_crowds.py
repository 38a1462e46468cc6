import numpy as np
import pytest
from PIL import Image

from mp3d_jax.geometry.skeletons import MP3D


def test_a_crowd_comes_out_whole(estimator, woman):
    [frame] = estimator.predict(np.tile(woman, (3, 12, 1))).frames
    pelvises_px = [person.joints_image[MP3D.joints.index("pelvis")] for person in frame.people]
    cells = np.unique(np.floor_divide(pelvises_px, (180, 340)), axis=0)
    assert len(cells) >= 35
    assert len(frame.people) <= len(cells) + 2


def test_a_crowd_that_cannot_be_split_is_named(estimator, woman):
    small = Image.fromarray(np.tile(woman, (3, 10, 1))).resize((390, 221))
    with pytest.warns(UserWarning, match="array_0: the crowd"):
        estimator.predict(small, min_score=0.9)
