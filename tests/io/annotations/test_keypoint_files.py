import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, MP3D
from mp3d_jax.io.annotations.keypoint_files import read_keypoint_input
from mp3d_jax.scene import Scene
from tests.fixtures.people import in_camera, project

SIZE = (96, 64)
XY = project(in_camera(0.3, 4.0), 80, 80, 47.5, 20).round(2)
XYC = np.c_[XY, np.full(len(XY), 0.5)]
# BODY_25 as OpenPose's manual lists it. Its neck and feet are filled with another point.
BODY_25 = """nose spine right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist
pelvis right_hip right_knee right_ankle left_hip left_knee left_ankle right_eye left_eye right_ear
left_ear spine spine spine spine spine spine"""
OPENPOSE = XYC[MP3D.indices(*BODY_25.split())]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, document):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(json.dumps(document))
    return name


def photos(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", SIZE).save(name)


def results(*ids, xyc=XYC[:17]):
    rows = [{"image_id": i, "category_id": 1, "keypoints": xyc.ravel().tolist()} for i in ids]
    return write("r.json", rows)


def openpose(*names, xyc=OPENPOSE, key="pose_keypoints_2d"):
    for name in names:
        people = [{key: xyc.ravel().tolist()}, {key: []}]
        write(f"op/{name}_keypoints.json", {"version": 1.3, "people": people})
    return "op"


def labels(*names, joints=COCO.joints):
    images = [{"id": i, "file_name": n, "width": 96, "height": 64} for i, n in enumerate(names)]
    categories = [{"id": 1, "keypoints": joints}]
    return write("l.json", {"images": images, "annotations": [], "categories": categories})


def read(path, **where):
    return read_keypoint_input(path, MP3D, **(where or {"image_size": SIZE}))


def given(image):
    [seen] = image.confidence > 0
    np.testing.assert_array_equal(image.xy_px[0, seen], XY[seen])
    return set(np.array(MP3D.joints)[seen])


@pytest.mark.parametrize("count", [17, 23, 26, 133, 136])
def test_results_of_each_known_count_give_cocos_joints(count):
    images = read(results("10.jpg", "9.jpg", xyc=np.r_[XYC[:17], np.ones((count - 17, 3))]))
    assert [(i.image_id, i.width, i.one_shot) for i in images] == [
        ("9.jpg", 96, False),
        ("10.jpg", 96, False),
    ]
    assert given(images[0]) == set(COCO.joints)


def test_labels_give_results_their_names_sizes_and_joints():
    where = labels("a.jpg", "b.jpg", joints=["Neck", "LWrist"])
    nobody, image = read(results("1", xyc=XYC[MP3D.indices("neck", "left_wrist")]), images=where)
    assert (len(nobody.scores), image.source, image.image_id, image.height) == (0, "b.jpg", 1, 64)
    assert given(image) == {"neck", "left_wrist"}


def test_a_folder_gives_each_image_its_photo():
    names = ["000000000042.jpg", "COCO_val2014_000000000073.jpg", "a.png", "day1/b.jpg", "b.jpg"]
    photos(*(f"in/{name}" for name in names))
    images = read(results(42, 73, "a", "C:\\shoot\\day1\\b.jpg", "b.jpg"), images="in")
    assert sorted(image.source for image in images) == sorted(f"in/{name}" for name in names)
    assert (images[0].image_id, images[0].width, images[0].height) == (42, *SIZE)
    with pytest.raises(Mp3dError, match=r"could be x/b\.jpg or y/b\.jpg"):
        read(results("x/b.jpg", "y/b.jpg"), images="in")
    with pytest.raises(Mp3dError, match="no photo for 43"):
        read(results(43), images="in")
    Image.new("RGB", (64, 96)).save("in/b.jpg")
    with pytest.raises(Mp3dError, match="is 64x96, but is listed as 96x64"):
        read(labels("b.jpg"), images="in")


def test_a_video_gives_times_and_the_frames_with_nobody(write_video, quarters):
    write_video("v.mp4", [quarters] * 4, [0, 1, 2, 10])
    images = read(results("3.jpg", "1.jpg"), images="v.mp4")
    assert [(i.index, i.image_id, len(i.scores)) for i in images] == [
        (0, None, 0),
        (1, "1.jpg", 1),
        (2, None, 0),
        (3, "3.jpg", 1),
    ]
    assert [image.time for image in images] == pytest.approx([0, 0.04, 0.08, 0.4])
    images = read(openpose(f"v_{0:012}", f"v_{3:012}"), images="v.mp4")
    assert [(i.source, i.index, i.one_shot) for i in images] == [("v.mp4", k, True) for k in (0, 3)]
    with pytest.raises(Mp3dError, match="no frame 4"):
        read(results(4), images="v.mp4")


def test_our_own_export_keeps_its_frames_and_photos(write_video, quarters, make_frame):
    write_video("v.mp4", [quarters] * 5, range(5))
    strided = tuple(make_frame("v.mp4", index, index / 25) for index in (2, 4))
    images = read(*Scene(MP3D.joints, strided).export("out", "coco"), images="v.mp4")
    assert [image.index for image in images if len(image.scores)] == [2, 4]
    photos(*(names := ["in/1.jpg", "in/2.jpg"]))
    [path] = Scene(MP3D.joints, tuple(map(make_frame, names))).export("out", "coco")
    assert [image.source for image in read(path, images="in")] == names


def test_results_that_count_up_keep_the_gaps_where_nobody_was():
    assert [i.index for i in read(results("0.jpg", "1.jpg", "2.jpg", "9.jpg"))] == [0, 1, 2, 9]
    assert [i.index for i in read(results(139, 285, 632))] == [None] * 3


@pytest.mark.parametrize("key", ["pose_keypoints_2d", "pose_keypoints"])
def test_openposes_orders_without_its_neck(key):
    [image] = read(openpose("a", key=key))
    assert given(image) == {*COCO.joints, "pelvis"}
    assert image.scores.tolist() == [0.5]
    openpose("a", xyc=np.delete(OPENPOSE[:19], 8, axis=0), key=key)
    assert given(*read("op/a_keypoints.json")) == set(COCO.joints)


@pytest.mark.parametrize(
    ("names", "indices", "one_shot"),
    [
        ([f"run2_{n:012}" for n in (8, 9, 10, 14)], [8, 9, 10, 14], True),
        ([f"{n:012}" for n in (30, 35, 40, 45)], [30, 35, 40, 45], True),
        ([f"COCO_val2014_{n:012}" for n in (192, 241, 257, 294, 328)], [None] * 5, False),
        (["IMG_9", "IMG_10", "IMG_12"], [9, 10, 12], False),
        (["a", "b"], [None, None], False),
    ],
)
def test_openposes_names_say_whether_it_is_a_video(names, indices, one_shot):
    write("op/camera.json", {})
    images = read(openpose(*names))
    assert [image.source for image in images] == [f"op/{name}_keypoints.json" for name in names]
    assert [(image.index, image.one_shot) for image in images] == [(i, one_shot) for i in indices]


def test_openposes_photos_are_found_by_name():
    photos("in/a.b.JPG")
    assert read(openpose("a.b"), images="in")[0].source == "in/a.b.JPG"
    assert read("op", images=labels("x.jpg", "set/a.b.jpg"))[0].image_id == 1


@pytest.mark.parametrize(
    ("make", "where", "message"),
    [
        (lambda: results(1), {"images": None}, "--image-size WIDTH HEIGHT, or --images"),
        (lambda: openpose("a"), {"images": None}, "--image-size WIDTH HEIGHT, or --images"),
        (lambda: results(1), {"image_size": (32, 24)}, "most keypoints lie outside"),
        (lambda: results(1), {"image_size": (96, 0)}, "a width and a height"),
        (lambda: results(1), {"image_size": SIZE, "images": "."}, "not both"),
        (lambda: results(1, xyc=OPENPOSE), {}, "75 numbers.*labels file that names them"),
        (lambda: results(1, xyc=XYC[:17] * [1, 1, 0]), {}, "no joint has a v above 0"),
        (lambda: write("r.json", [{"image_id": 1, "bbox": [1] * 4}]), {}, "no annotation has"),
        (lambda: openpose("a", xyc=OPENPOSE / [48, 32, 1] - [1, 1, 0]), {}, "from 0 to 1"),
        (
            lambda: openpose("a", xyc=OPENPOSE[:15]),
            {},
            r"a_keypoints.json: people\[0\].*45 numbers",
        ),
        (lambda: openpose("a", xyc=np.r_[XYC, XYC[:3]]), {}, "BODY_25B"),
        (lambda: openpose(*(f"{v}_{n:012}" for v in "ab" for n in (0, 1))), {}, "its own folder"),
        (lambda: ".", {}, "no JSON files"),
    ],
)
def test_what_would_be_misread_is_refused(make, where, message):
    with pytest.raises(Mp3dError, match=message):
        read(make(), **where)
