import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from mp3d_jax.inference import whole_image
from mp3d_jax.inference.whole_image import WholeImage, canvas_side, fitted_size
from mp3d_jax.models.detection.faster_rcnn import FasterRcnnConfig
from mp3d_jax.weights.importers.keypoint_rcnn import import_keypoint_rcnn
from tests.fixtures import rcnn_inputs as inputs


def test_any_photo_fits_one_of_five_canvases():
    config, canvases = FasterRcnnConfig(), set()
    for size in [
        (1, 9000),
        (9000, 1),
        (7, 7),
        *np.random.default_rng(0).integers(1, 5000, (500, 2)),
    ]:
        fitted = fitted_size(tuple(map(int, size)), config)
        canvas = tuple(canvas_side(side, config) for side in fitted)
        assert np.all(np.array(canvas) >= fitted)
        canvases.add(canvas)
    assert canvases == {(800, 800), (800, 1088), (1088, 800), (800, 1344), (1344, 800)}


def test_everyone_comes_back_in_the_photos_own_pixels(monkeypatch):
    """Against torchvision's boxes and joints, through batching, chunks and rescaling."""
    network = import_keypoint_rcnn(
        inputs.checkpoint(), proposals=inputs.PROPOSALS, dtype=jnp.float32
    )
    sizes = dataclasses.replace(network.config.detector, short_side_px=150, long_side_px=222)
    network.config = dataclasses.replace(network.config, detector=sizes)
    # Seeded weights give no sharp or distinct poses.
    monkeypatch.setattr(whole_image, "_SEEN_SHARPNESS", 0.0)
    monkeypatch.setattr(whole_image, "without_duplicates", lambda people, _: people)
    # So that a doubled photo shrinks back to exactly the same pixels.
    resize = Image.Image.resize
    monkeypatch.setattr(
        Image.Image, "resize", lambda image, size, *_, **__: resize(image, size, Image.NEAREST)
    )
    find, reference = WholeImage(network, batch_size=2), np.load(inputs.REFERENCE)
    images = [inputs.image(*size) for size in inputs.SIZES_HW]
    doubled = images[1].repeat(2, axis=0).repeat(2, axis=1)

    found = list(find([*images, doubled], min_score=0.0))
    for i, people in enumerate(found[:2]):
        inside = np.clip(reference[f"boxes_{i}"] - 0.5, 0, np.tile(inputs.SIZES_HW[i][::-1], 2) - 1)
        np.testing.assert_allclose(people.boxes_xyxy_px, inside, atol=0.1)
        joints = people.xy_px[: inputs.PEOPLE] + 0.5
        np.testing.assert_allclose(joints, reference["keypoints"][i], atol=0.1)
    np.testing.assert_allclose(found[2].xy_px + 0.5, 2 * (found[1].xy_px + 0.5), atol=0.1)
    assert [people.xy_px.shape for people in find(images, min_score=1.0)] == [(0, 17, 2)] * 2


def test_a_crowd_that_may_outnumber_the_proposals_is_reported():
    network = import_keypoint_rcnn(inputs.checkpoint(), proposals=50, dtype=jnp.float32)
    with pytest.warns(UserWarning, match="11 people for only 50 proposals"):
        WholeImage(network, batch_size=1)._warn_of_a_crowd(11)
