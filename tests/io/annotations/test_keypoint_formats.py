"""Each tool's file of one constructed person, as that tool writes it."""

import json
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, LIMBS, MP3D
from mp3d_jax.io.annotations.boxes import read_boxes
from mp3d_jax.io.annotations.keypoint_files import read_keypoint_input
from tests.fixtures.damage import check_damage
from tests.fixtures.people import in_camera, project

SIZE = (96, 64)
XY = project(in_camera(0.3, 4.0), 80, 80, 47.5, 20).round(2)
BOX = [*XY.min(axis=0), *XY.max(axis=0)]
INSTANCE = {
    "keypoints": XY[:17].tolist(),
    "keypoint_scores": [0.5] * 17,
    "bbox": [BOX],
    "bbox_score": 0.9,
}
META = {"keypoint_id2name": dict(enumerate(COCO.joints))}
# From MediaPipe's guide. Ours has no joint for the others.
BLAZE_POSE = """nose left_eye_inner left_eye left_eye_outer right_eye_inner right_eye
right_eye_outer left_ear right_ear mouth_left mouth_right left_shoulder right_shoulder left_elbow
right_elbow left_wrist right_wrist left_pinky right_pinky left_index right_index left_thumb
right_thumb left_hip right_hip left_knee right_knee left_ankle right_ankle left_heel right_heel
left_foot_index right_foot_index"""
NAMES = BLAZE_POSE.split()
LANDMARKS = np.array(
    [
        [*(XY[MP3D.joints.index(n)] / SIZE if n in COCO.joints else (0.9, 0.9)), -0.1, 0.5]
        for n in NAMES
    ]
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content, encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content), encoding)
    return name


def read(path, **where):
    return read_keypoint_input(path, MP3D, **(where or {"image_size": SIZE}))


def given(image):
    [seen] = image.confidence > 0
    np.testing.assert_allclose(image.xy_px[0, seen], XY[seen], atol=1e-3)
    return set(np.array(MP3D.joints)[seen])


def yolo(*extra, columns=3, unseen=()):
    xyv = np.c_[XY[:17] / SIZE, [0.5] * 17][:, :columns]
    xyv[list(unseen), :2] = 0
    low, high = np.reshape(BOX, (2, 2)) / SIZE
    return " ".join(f"{x:g}" for x in (0, *(low + high) / 2, *high - low, *xyv.ravel(), *extra))


def table(
    column="{axis}_{i}", frames=(0, 1, 3), axes=("x", "y", "z", "visibility"), values=LANDMARKS
):
    header = [
        column.format(axis=axis, i=i, n=i + 1, name=name.upper())
        for i, name in enumerate(NAMES)
        for axis in axes
    ]
    row = values[:, : len(axes)].ravel().tolist()
    lines = [["frame", *header], *([frame, *row] for frame in frames)]
    return "".join(",".join(map(str, line)) + "\n" for line in lines)


def long_table():
    rows = (f"{f},{i},{x},{y}\n" for f in (0, 1, 3) for i, (x, y, _, _) in enumerate(LANDMARKS))
    return "Frame,LandmarkID,X,Y\n" + "".join(rows)


def labels(names, xy, **fields):
    person = {"image_id": 1, "category_id": 1, "keypoints": np.c_[xy, xy[:, 0] * 0 + 2].tolist()}
    return {
        "images": [{"id": 1, "width": 96, "height": 64}],
        "categories": [{"id": 1, "keypoints": list(names)}],
        "annotations": [person | fields],
    }


def clip(first):
    return [{"frame_id": first + i, "instances": [INSTANCE]} for i in (0, 1, 3)]


PHOTOS = {
    "inferencer": [INSTANCE],
    "demo": {"meta_info": META, "instance_info": [INSTANCE]},
    "yolo": yolo(0.9),
    "yolo with a track": yolo(0.9, 7),
    "yolo without confidences": yolo(0.9, columns=2),
}
CLIPS = {
    "inferencer": clip(0),
    "demo": {"meta_info": META, "instance_info": clip(1)},
    "x_0": table(),
    "L0_x from frame 1": table("L{i}_{axis}", (1, 2, 4)),
    "x1": table("{axis}{n}", axes="xyzv"),
    "landmark_0_x": table("landmark_{i}_{axis}", axes="xyz"),
    "NOSE_x": table("{name}_{axis}"),
    "spreadsheet": "Squats\n" + table().replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "long": long_table(),
    "long, from pandas": long_table().replace(",11,", ",11.0,"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", PHOTOS)
def test_a_photo_is_told_from_its_content(name, encoding):
    [image] = read(write("a", PHOTOS[name], encoding))
    assert given(image) == set(COCO.joints)
    assert (image.scores.tolist(), image.one_shot) == ([0.9], False)
    np.testing.assert_allclose(image.boxes_xyxy_px, [BOX], atol=1e-3)
    with pytest.raises(Mp3dError, match="Add --image-size"):
        read("a", images=None)


@pytest.mark.parametrize("name", CLIPS)
def test_a_clip_counts_its_frames_from_0(name):
    images = read(write("a", CLIPS[name], "utf-8-sig"))
    assert [(image.index, image.one_shot) for image in images] == [(i, True) for i in (0, 1, 3)]
    assert given(images[2]) == set(COCO.joints)


@pytest.mark.parametrize(
    "content",
    [PHOTOS["demo"], CLIPS["inferencer"], PHOTOS["yolo"], CLIPS["x_0"], CLIPS["long"]],
    ids="abcde",
)
def test_damage_gets_only_our_own_error(content):
    def check():
        for image in read(name):
            for values in (image.xy_px, image.confidence, image.scores, image.boxes_xyxy_px):
                assert np.isfinite(values).all()

    name = write("a.txt" if isinstance(content, str) else "a.json", content)
    check_damage(Path(name), check)


def test_a_folder_of_yolo_files_belongs_to_a_video(write_video, quarters):
    write_video("v.mp4", [quarters] * 4)
    write("labels/classes.txt", "person")
    write("labels/v_1.txt", "")
    write("labels/v_4.txt", yolo(unseen=range(5)))
    nobody, image = read("labels", images="v.mp4")
    assert (len(nobody.scores), image.index, image.time) == (0, 3, pytest.approx(0.12))
    assert given(image) == set(LIMBS.joints)


def test_one_photo_gives_its_size(quarters):
    Image.fromarray(quarters).save("b.png")
    [image] = read(write("a.txt", yolo()), images="b.png")
    assert (image.source, given(image)) == ("b.png", set(COCO.joints))


def test_a_row_without_numbers_is_a_frame_with_nobody():
    images = read(write("a.csv", table(frames=[0]) + "1" + "," * 132 + "\n2" + ",0" * 132))
    assert [len(image.scores) for image in images] == [1, 0, 0]


def test_labels_of_halpe_and_human_art():
    halpe = labels([], np.r_[XY[:17], np.ones((119, 2))])
    art = labels([*COCO.joints, "left_finger", "right_finger", "left_toe", "right_toe"], XY[:17])
    for document in halpe, art:
        assert given(*read(write("a.json", document), images=None)) == set(COCO.joints)


def test_crowdposes_head_is_its_top():
    ours = [*LIMBS.joints, "head_top", "neck"]
    document = labels([*LIMBS.joints, "head", "neck"], XY[MP3D.indices(*ours)])
    assert given(*read(write("a.json", document))) == set(ours)
    assert given(*read(write("a.json", labels(MP3D.joints, XY)))) == set(MP3D.joints)


def test_fractions_in_labels_are_scaled_by_the_listed_size():
    document = labels(COCO.joints, XY[:17] / SIZE)
    assert given(*read(write("a.json", document), images=None)) == set(COCO.joints)


def test_other_tools_see_an_anamorphic_video_unstretched(write_video, quarters):
    def anamorphic(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    write_video("v.mp4", [quarters[:, :72]] * 2, setup=anamorphic)
    stored = INSTANCE | {"keypoints": (XY[:17] * (0.75, 1)).tolist()}
    for content in [{"frame_id": 0, "instances": [stored]}], table(frames=[0]):
        [image] = read(write("a", content), images="v.mp4")
        assert (image.width, given(image)) == (96, set(COCO.joints))
    boxes = read_boxes(write("b.csv", "source,frame,x0,y0,x1,y1\nv.mp4,0,30,5,60,50"))
    assert boxes.of("v.mp4", 0, SIZE)[0].tolist() == [[40, 5, 80, 50]]


def test_box_scores_on_two_scales_lose_no_box():
    rows = "source,x0,y0,x1,y1,score\nTotal,35,10,80,100,200\na.jpg,5,5,20,50,95\na.jpg,30,5,60,50,"
    assert read_boxes(write("b.csv", rows)).of("a.jpg", 0, SIZE)[1].tolist() == [1, 1]
    with pytest.raises(Mp3dError, match=r"0\.9 and 95"):
        read_boxes(write("b.csv", rows + "0.9"))


METRES = in_camera(0, 4)[:17] - in_camera(0, 4)[MP3D.joints.index("pelvis")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([INSTANCE | {"keypoints": METRES.tolist()}], "3D joints"),
        ([{"image_id": 1, "keypoints": METRES.tolist()}], "3D joints"),
        ([{"image_id": 1, "keypoints_3d": METRES.tolist()}], "3D joints"),
        ({"people": [{"pose_keypoints_2d": [], "pose_keypoints_3d": [1] * 100}]}, "3D joints"),
        (table(values=LANDMARKS - [0.55, 0.5, 0, 0]), "3D joints"),
        ("LHip_x,LHip_y,LHip_z,RHip_x,RHip_y,RHip_z,Nose_x,Nose_y,Nose_z\n1,2,3,4,5,6,7,8,9", "3D"),
        ("HIERARCHY\nROOT Hips", "3D joints"),
        ("x0,y0,x1,y1,x2,y2\n1,2,3,4,5,6", "3 landmarks"),
        ("0 0.5 0.5 0.2 0.2", "5 numbers"),
        ("Dear reader", "no keypoints in a known format"),
    ],
    ids=range(10),
)
def test_what_holds_no_2d_body_is_named(content, message):
    with pytest.raises(Mp3dError, match=message):
        read(write("a", content))
