import io
import json

import numpy as np
import pytest
import scipy.io
from PIL import Image, ImageDraw

from mp3d_jax.datasets.builders import open_photos
from mp3d_jax.datasets.coco import Coco
from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.lsp import Lsp
from mp3d_jax.datasets.person_crops import CropAugmentation, PersonCrops, labelled_people
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton

WRISTS = Skeleton(("left_wrist", "right_wrist"))


def dotted_photo():
    """Red on the left wrist and green on the right."""
    image, encoded = Image.new("RGB", (200, 160)), io.BytesIO()
    joints = np.array([[120.0, 60], [85, 100]])
    for (x, y), colour in zip(joints, ["red", "lime"], strict=True):
        ImageDraw.Draw(image).rectangle([x - 3, y - 3, x + 3, y + 3], colour)
    image.save(encoded, "PNG")
    box, yes = np.array([[60.0, 30, 140, 130]]), np.ones((1, 2), bool)
    return Photo("a.png", encoded.getvalue(), box, joints[None], yes, np.ones(1), ~yes[0, :1])


@pytest.mark.parametrize("flip", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_labels_follow_the_pixels_through_augmentation(flip, seed):
    how = CropAugmentation(
        rotation_chance=1.0,
        flip_chance=float(flip),
        occluder_chance=0.0,
        low_resolution_chance=0.0,
        log_colour=0.0,
    )
    cutter = PersonCrops(WRISTS, Skeleton((*WRISTS.joints, "neck")), margin=1.2)
    example = cutter.augmented(dotted_photo(), 0, (112, 140), how, np.random.default_rng(seed))
    for joint in range(2):
        rgb = example["crop"].astype(float)
        dot = rgb[..., joint ^ flip] * (rgb[..., 2] == 0)  # Not the grey beyond the photo.
        centroid = np.sum(np.indices(dot.shape)[::-1] * dot, axis=(1, 2)) / dot.sum()
        np.testing.assert_allclose(example["xy_crop_px"][joint], centroid, atol=0.1)
    assert example["present"].tolist() == example["annotated"].tolist() == [True, True, False]


def test_coco_files_pass_through_tfds_and_are_prepared_again_when_they_change(tmp_path):
    (tmp_path / "a.png").write_bytes(dotted_photo().encoded)
    (tmp_path / "b.png").write_bytes(dotted_photo().encoded)
    person = {"image_id": 1, "category_id": 1, "bbox": [10, 20, 30, 40], "area": 9}
    labels = {
        "images": [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b.png"}],
        "categories": [{"id": 1, "keypoints": WRISTS.joints}],
        "annotations": [
            person | {"keypoints": [0, 0, 0, 7, 8, 2]},
            person | {"keypoints": [0] * 6},
        ],
    }
    reader = Coco("labels.json", ".")
    with pytest.raises(Mp3dError, match=r"labels\.json: is missing"):
        open_photos(reader, tmp_path)
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    photos = open_photos(reader, tmp_path)
    assert sorted(len(photo.crowd) for photo in photos) == [0, 2]
    [(photo, index)] = labelled_people(photos)
    assert (photo.name, photo.encoded) == ("a.png", dotted_photo().encoded)
    assert photo.boxes_xyxy_px[index].tolist() == [9.5, 19.5, 39.5, 59.5]
    assert photo.joints_px[index][photo.labelled[index]].tolist() == [[7, 8]]

    (tmp_path / "labels.json").write_text(json.dumps(labels | {"images": labels["images"][:1]}))
    assert len(open_photos(reader, tmp_path)) == 1


@pytest.mark.parametrize(("extended", "name"), [(True, "im00001.jpg"), (False, "im0001.jpg")])
def test_both_layouts_of_lsp(tmp_path, extended, name):
    joints = np.column_stack([np.arange(14) + 10.5, np.arange(14) + 50.5, np.arange(14) != 2])
    scipy.io.savemat(
        tmp_path / "joints.mat", {"joints": (joints if extended else joints.T)[..., None]}
    )
    (tmp_path / "images").mkdir()
    Image.new("RGB", (100, 100)).save(tmp_path / "images" / name)
    [photo] = Lsp(".").read(tmp_path)
    assert photo.joints_px[0, 3].tolist() == [13, 53]
    assert photo.labelled.sum() == (13 if extended else 14)
