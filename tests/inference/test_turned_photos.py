import numpy as np
import pytest
from PIL import Image


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_photo_has_the_upright_ones_people(turns, trunks, estimator, sample):
    pixels = np.asarray(Image.open(sample).resize((640, 360)))
    upright, turned = estimator.first_pass([pixels, np.rot90(pixels, turns)], 0.25)
    xy_px, (height, width, _) = upright.joints_image, pixels.shape
    for _ in range(turns):
        xy_px, width, height = np.dstack([xy_px[..., 1], width - 1 - xy_px[..., 0]]), height, width
    gaps_px = np.linalg.norm(xy_px[:, None] - turned.joints_image, axis=-1).mean(axis=-1)
    assert gaps_px.shape == (2, 2)
    assert gaps_px.min(axis=1).max() < 3
