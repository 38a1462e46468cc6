import dataclasses
import io

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.whole_photos import NO_AUGMENTATION, PhotoAugmentation, WholePhotos
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton

WINGS = Skeleton(("left_wing", "right_wing"))


def bird():
    """A red left wing and a green right one, with a blue box around them."""
    pixels = np.zeros((60, 90, 3), np.uint8)
    pixels[20:40, 30:66, 2] = 200
    pixels[24:29, 36:41, 0] = pixels[31:36, 54:59, 1] = 200
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG")
    boxes, joints = np.array([[29.5, 19.5, 65.5, 39.5]]), np.array([[[38.0, 26], [56, 33]]])
    fields = np.ones((1, 2), bool), np.array([720.0]), np.zeros(1, bool)
    return Photo("bird.png", encoded.getvalue(), boxes, joints, *fields)


def centroid(weights):
    return np.tensordot(np.indices(weights.shape)[::-1], weights / weights.sum())


def test_labels_follow_the_pixels_through_scale_crop_and_flip():
    example, flips = (
        WholePhotos(WINGS, WINGS, 128, 2, PhotoAugmentation((0.6, 1.3), 0.5, 0.0)),
        set(),
    )
    for seed in range(20):
        found = example(bird(), np.random.default_rng(seed))
        red, green, blue = (centroid(found["image"][..., c]) for c in range(3))
        flips.add(flipped := red[0] > green[0])
        wings = [green, red] if flipped else [red, green]
        np.testing.assert_allclose(found["joints_px"][0], wings, atol=0.15)
        corners = found["boxes_xyxy_px"][0].reshape(2, 2)
        np.testing.assert_allclose(corners.mean(axis=0), blue, atol=0.15)
        area = found["image"][..., 2].sum() / 200
        assert [np.diff(corners, axis=0).prod(), found["area_px"][0]] == pytest.approx(
            [area] * 2, 0.01
        )
        assert found["is_person"].tolist() == [True, False]
    assert flips == {True, False}


def test_what_is_cropped_away_loses_its_label():
    example, seen = WholePhotos(WINGS, WINGS, 32, 2, PhotoAugmentation((4.0, 4.0), 0.0, 0.0)), set()
    for seed in range(30):
        found = example(bird(), np.random.default_rng(seed))
        seen.add(bool(found["is_person"][0]))
        assert found["image"][..., 2].any() or not found["is_person"][0]
        for joint in np.flatnonzero(found["labelled"][0]):
            x, y = np.rint(found["joints_px"][0, joint]).astype(int)
            assert found["image"][y, x, joint] == 200
    assert seen == {True, False}


def test_people_beyond_the_slots_become_one_ignored_region():
    boxes = np.arange(4.0)[:, None] * 10 + [0, 0, 5, 5]
    labelled = np.array([[0, 0], [0, 0], [1, 1], [0, 0]], bool)
    photo = Photo(
        "", bird().encoded, boxes, np.ones((4, 2, 2)), labelled, np.ones(4), np.zeros(4, bool)
    )
    found = WholePhotos(WINGS, WINGS, 90, 2, NO_AUGMENTATION)(photo, np.random.default_rng(0))
    assert found["boxes_xyxy_px"].tolist() == [[20, 20, 25, 25], [0, 0, 35, 35]]
    assert (found["is_person"].tolist(), found["is_crowd"].tolist()) == ([1, 0], [0, 1])


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (("left_a", "right_a"), ("nose",), "no nose.*left_a right_a"),
        (("wing1", "wing2"), ("wing1",), "flip-chance 0"),
        (("left_a", "right_b"), ("left_a",), "flip-chance 0"),
    ],
)
def test_joint_names_that_cannot_work_are_refused(source, target, message):
    with pytest.raises(Mp3dError, match=message):
        WholePhotos(Skeleton(source), Skeleton(target), 32, 2, PhotoAugmentation())


def test_a_damaged_photo_is_named():
    photo = dataclasses.replace(bird(), encoded=bird().encoded[:60])
    with pytest.raises(Mp3dError, match=r"bird\.png: cannot be decoded"):
        WholePhotos(WINGS, WINGS, 32, 2, NO_AUGMENTATION)(photo, np.random.default_rng(0))
