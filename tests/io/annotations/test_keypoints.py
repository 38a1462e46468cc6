import json

import numpy as np
import pytest

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.io.annotations.keypoints import read_keypoints

KNEE, NOSE = MP3D.indices("left_knee", "nose")
IMAGE = {"id": 7, "width": 640, "height": 480}
CATEGORY = {"id": 1, "keypoints": ["Left Knee", "big_toe", "nose"]}
PERSON = {"image_id": 7, "keypoints": [10, 20, 1, 1, 1, 2, -30, 40, 0.25]}


@pytest.fixture
def read(tmp_path):
    def read(*annotations, images=(IMAGE,), categories=(CATEGORY,), encoding="utf-8"):
        document = {"images": images, "annotations": annotations, "categories": categories}
        (tmp_path / "k.json").write_text(json.dumps(document), encoding)
        return read_keypoints(tmp_path / "k.json", MP3D)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_least_that_a_file_needs(read, encoding):
    [image] = read(PERSON, encoding=encoding)
    assert (image.source, image.width, image.height) == ("7", 640, 480)
    assert image.xy_px[0, [KNEE, NOSE]].tolist() == [[10, 20], [-30, 40]]
    assert image.confidence[0, [KNEE, NOSE]].tolist() == [1, 0.25]
    assert np.count_nonzero(image.confidence) == 2
    assert image.scores.tolist() == [1]
    assert image.boxes_xyxy_px.tolist() == [[-30, 20, 10, 40]]


def test_order_and_who_is_left_out(read):
    empty, full = read(
        PERSON | {"score": 0.2, "bbox": [1, 2, 30, 40], "image_id": "7"},
        PERSON | {"iscrowd": 1},
        PERSON | {"keypoints": [5, 5, 0, 1, 1, 2, float("nan"), 5, 2]},
        {"image_id": 7},
        PERSON | {"score": 0.9, "keypoints": [[None, None, 2], [0, 0, 0], [3, 4, 2]]},
        images=[IMAGE | {"id": 9, "file_name": "b.jpg"}, IMAGE],
    )
    assert (empty.source, empty.xy_px.shape) == ("b.jpg", (0, 22, 2))
    assert full.scores.tolist() == [0.2, 0, 0.9]
    assert full.boxes_xyxy_px.tolist() == [[1, 2, 31, 42], [0, 0, 0, 0], [3, 4, 3, 4]]
    assert full.confidence[2, KNEE] == full.xy_px[2, KNEE, 0] == 0
    assert not full.confidence[1].any()


def test_scores_above_one_keep_their_ranking(read):
    [image] = read(PERSON | {"score": 1.5}, PERSON | {"score": 3})
    assert image.scores.tolist() == [0.5, 1]


@pytest.mark.parametrize("name", ["LEFT-KNEE", "leftKnee", "LKnee", "knee_l"])
def test_each_category_has_its_own_names(read, name):
    categories = [CATEGORY, {"id": 2, "keypoints": ["nose", "tail", name]}, {"id": 3}]
    [image] = read(PERSON | {"category_id": 2}, PERSON | {"category_id": 1}, categories=categories)
    assert image.xy_px[:, KNEE].tolist() == [[-30, 40], [10, 20]]


@pytest.mark.parametrize(
    ("change", "tables", "message"),
    [
        ({"image_id": 8}, {}, r"annotations\[0\]: image_id 8"),
        ({"keypoints": [1, 2, 3, 4, 5, 6]}, {}, "6 numbers.*3 joints"),
        ({"keypoints": ["left"] * 9}, {}, "numbers only"),
        ({"keypoints": [-0.4, 0.6, 1] * 3}, {}, "3D joints"),
        ({"keypoints": [1e30, 5, 1] * 3}, {}, r"1e\+30"),
        ({"bbox": [5, 5, -1, 4]}, {}, '"bbox"'),
        ({"score": float("nan")}, {}, '"score" is nan'),
        ({"score": "high"}, {}, '"score"'),
        ({}, {"images": [{"id": 7, "width": 5}]}, r'images\[0\]: "height" is missing'),
        ({}, {"images": [IMAGE, IMAGE]}, r"images\[1\]: id 7 is used twice"),
        ({}, {"images": None}, 'no "images"'),
        ({}, {"categories": [{"keypoints": ["a", "b", "c"]}]}, "no category names a known joint"),
        ({}, {"categories": [{"keypoints": ["nose", "Nose", "c"]}]}, "nose is named twice"),
        ({}, {"categories": [CATEGORY, {"keypoints": ["nose", "b", "c"]}]}, "category_id"),
    ],
)
def test_errors_name_the_place_and_the_cause(read, change, tables, message):
    with pytest.raises(Mp3dError, match=rf"k\.json: .*{message}"):
        read(PERSON | change, **tables)


def test_broken_json_is_located(tmp_path):
    (tmp_path / "k.json").write_text('{\n"images": [,]}')
    with pytest.raises(Mp3dError, match="line 2"):
        read_keypoints(tmp_path / "k.json", MP3D)


def test_agrees_with_pycocotools(shared_data):
    path = shared_data / "coco" / "annotations" / "person_keypoints_dev.json"
    coco = pytest.importorskip("pycocotools.coco").COCO(path)
    for image_id, image in zip(coco.imgs, read_keypoints(path, MP3D), strict=True):
        labels = [a["keypoints"] for a in coco.imgToAnns[image_id]]
        xyv = np.reshape(labels, (-1, 17, 3))
        np.testing.assert_array_equal(image.xy_px[:, :17], xyv[..., :2] * (xyv[..., 2:] > 0))
