"""Real photos that were once doubled or missed."""

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.geometry.skeletons import LIMBS


@pytest.fixture(scope="module")
def five(shared_data, trunks):
    """Five people side by side."""
    return Image.open(shared_data / "coco/dev/000000281759.jpg").convert("RGB")


@pytest.mark.parametrize(("width", "people"), [(3840, 18), (6400, 30)])
def test_a_panorama_has_everyone_once(estimator, five, width, people):
    panorama = np.tile(five.resize((1080, 720)), (1, 6, 1))[:, :width]
    [found] = estimator.first_pass([panorama], 0.25)
    assert len(found) == people


def test_a_photo_upside_down_has_the_upright_ones_people(estimator, five):
    pixels, find = np.asarray(five), estimator.first_pass
    upright, turned = find([pixels, pixels[::-1, ::-1]], 0.25)
    limbs = find.skeleton.indices(*LIMBS.joints)
    expected_px = np.array(five.size) - 1 - upright.joints_image[:, limbs]
    gaps_px = np.linalg.norm(expected_px[:, None] - turned.joints_image[:, limbs], axis=-1)
    assert gaps_px.shape[:2] == (5, 5)
    assert gaps_px.mean(axis=-1).min(axis=1).max() < 3
