import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

from mp3d_jax.functional.hg_rcnn import TwoStage
from mp3d_jax.inference.finder import upload
from mp3d_jax.inference.one_pass import TwoStageFinder
from mp3d_jax.weights.importers.keypoint_rcnn import import_keypoint_rcnn
from tests.fixtures import rcnn_inputs as inputs


@pytest.fixture
def network():
    return import_keypoint_rcnn(inputs.checkpoint(), proposals=inputs.PROPOSALS, dtype=jnp.float32)


def test_any_photo_fits_one_of_five_canvases(network):
    sizes = [
        (1, 9000),
        (9000, 1),
        (7, 7),
        *np.random.default_rng(0).integers(1, 5000, (500, 2)).tolist(),
    ]
    fitted = [TwoStage(network).letterbox((0, 0, *size)) for size in sizes]
    assert all(np.all(view.size_hw[::-1] <= canvas) for view, canvas in fitted)
    canvases = {canvas for _, canvas in fitted}
    assert canvases == {(800, 800), (800, 1088), (1088, 800), (800, 1344), (1344, 800)}


def test_everyone_comes_back_in_the_photos_own_pixels(network):
    """Against torchvision's boxes and joints, through batching, chunks and rescaling."""
    sizes = dataclasses.replace(network.config.detector, short_side_px=150, long_side_px=222)
    network.config = dataclasses.replace(network.config, detector=sizes)
    find, reference = TwoStageFinder(TwoStage(network), batch_size=2), np.load(inputs.REFERENCE)
    images = [inputs.image(*size) for size in inputs.SIZES_HW]
    doubled = images[1].repeat(2, axis=0).repeat(2, axis=1)

    # Seeded weights give no sharp or distinct poses, so nobody would be kept.
    found = find._candidates(list(map(upload, [*images, doubled])), 0.0)
    for i, people in enumerate(found[:2]):
        inside = np.clip(reference[f"boxes_{i}"] - 0.5, 0, np.tile(inputs.SIZES_HW[i][::-1], 2) - 1)
        np.testing.assert_allclose(people.box, inside, atol=0.1)
        joints = people.joints_image[: inputs.PEOPLE] + 0.5
        np.testing.assert_allclose(joints, reference["keypoints"][i], atol=0.1)
    np.testing.assert_allclose(
        found[2].joints_image + 0.5, 2 * (found[1].joints_image + 0.5), atol=0.1
    )
    assert [people.joints_image.shape for people in find(images, min_score=1.0)] == [(0, 17, 2)] * 2


def test_a_crowd_that_may_outnumber_the_proposals_is_reported():
    network = import_keypoint_rcnn(inputs.checkpoint(), proposals=50, dtype=jnp.float32)
    with pytest.warns(UserWarning, match="11 people for only 50 proposals"):
        TwoStageFinder(TwoStage(network), batch_size=1)._warn_of_a_crowd(11)
