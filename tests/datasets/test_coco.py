import json

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.datasets.builders import open_photos
from mp3d_jax.datasets.coco import Coco, first_photos
from mp3d_jax.errors import Mp3dError

READER = Coco("labels.json", ".")


@pytest.fixture
def labels(tmp_path):
    for i in range(3):
        Image.new("RGB", (40, 30)).save(tmp_path / f"{i}.jpg")
    box = {"category_id": 7, "bbox": [4, 2, 10, 20]}
    return {
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": 40, "height": 30} for i in range(3)],
        "categories": [{"id": 1}, {"id": 7, "keypoints": ["beak", "tail"]}],
        "annotations": [
            box | {"image_id": 1, "iscrowd": 1, "area": 50},
            box | {"image_id": 2, "keypoints": [5, 6, 2, 0, 0, 0]},
            box | {"image_id": 0, "category_id": 1},
        ],
    }


def test_empty_photos_crowds_and_own_joints_survive_preparation(labels, tmp_path):
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    empty, crowd, bird = sorted(open_photos(READER, tmp_path), key=lambda photo: photo.name)
    assert READER.skeleton(tmp_path).joints == ("beak", "tail")
    assert (empty.boxes_xyxy_px.shape, empty.joints_px.shape) == ((0, 4), (0, 2, 2))
    assert (crowd.crowd.tolist(), crowd.labelled.tolist()) == ([True], [[False, False]])
    assert bird.boxes_xyxy_px.tolist() == [[3.5, 1.5, 13.5, 21.5]]
    assert bird.joints_px[bird.labelled].tolist() == [[5, 6]]
    assert bird.area_px == pytest.approx([106])


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("annotations", {"keypoints": [1, 2, 3]}, "6 numbers as keypoints"),
        ("annotations", {"bbox": [1, 2, np.nan, 4]}, "not finite"),
        ("images", {"file_name": "gone.jpg"}, "gone.jpg: is missing.*cocodataset.org"),
        ("images", {"file_name": "0.jpg"}, "lists 0.jpg twice"),
        ("images", {"file_name": "labels.json"}, "not an image"),
        ("images", {"width": 30, "height": 40}, "is 40x30 when upright"),
    ],
)
def test_faulty_labels_are_explained(labels, table, change, message, tmp_path):
    labels[table][1] |= change
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    with pytest.raises(Mp3dError, match=message):
        list(READER.read(tmp_path))


def test_first_photos_passes_over_those_without_keypoints(labels):
    few = first_photos(labels, 1)
    assert (few["images"], few["annotations"]) == (labels["images"][2:], labels["annotations"][1:2])
    with pytest.raises(Mp3dError, match="1 photos have keypoints"):
        first_photos(labels, 2)
