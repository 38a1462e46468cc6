import json
from pathlib import Path

import numpy as np
import pytest

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.io.annotations.boxes import read_boxes
from mp3d_jax.scene import Scene

SIZE, BOX = (640, 480), [400.5, 20, 500, 300]
CORNERS, EXTENTS = "source,x0,y0,x1,y1\n", "source,x,y,width,height\n"
PERSON = {"image_id": 42, "category_id": 1, "bbox": [400.5, 20, 99.5, 280], "score": 0.5}
LABELS = {
    "images": [{"id": 42, "file_name": "a.jpg", "width": 640, "height": 480}],
    "categories": [{"id": 1, "name": "Person"}, {"id": 0, "name": "dog"}],
    "annotations": [PERSON, PERSON | {"category_id": 0}, PERSON | {"iscrowd": 1}],
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(text, encoding="utf-8", **options):
        Path("boxes").write_text(text if isinstance(text, str) else json.dumps(text), encoding)
        return read_boxes("boxes", **options)

    return read


def found(boxes, source, index=0):
    xyxy, scores, image_id = boxes.of(source, index, SIZE)
    return xyxy.tolist(), scores.tolist(), image_id


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "source,x0,y0,x1,y1,score\né.jpg,400.5,20,500,300,0.5\nempty.jpg,,,,,",
        "Mine;;\r\nFile; Score; Height; Width; X; Y\r\né.jpg;0,5;280;99,5;400,5;20\r\n;;;\r\n",
        "file,x1,y1,x2,y2,conf,cls\né.jpg,400.5,20,500,300,0.5,0.0\né.jpg,1,1,9,9,1,56.0",
        "filename\twidth\theight\tclass\txmin\tymin\txmax\tymax\tconf\n"
        "e\u0301.jpg\t640\t480\tperson\t400.5\t20\t500\t300\t.5\né.jpg\t640\t480\tcar\t1\t1\t9\t9\t1",
    ],
)
def test_each_kind_of_table_gives_the_same_box(read, text, encoding):
    boxes = read(text, encoding)
    assert found(boxes, "in/é.jpg", 3) == ([BOX], [0.5], None)
    assert found(boxes, "other.jpg") == ([], [], None)
    assert boxes.unused() is None


def test_coco_gives_people_and_ids(read):
    expected = [BOX], [0.5], 42
    assert found(read(LABELS), "in/a.jpg") == expected
    results = [PERSON, PERSON | {"category_id": 18}]
    assert found(read(results), "val2017/000000000042.jpg") == expected
    Path("labels.json").write_text(json.dumps(LABELS))
    assert found(read(LABELS["annotations"], images="labels.json"), "a.jpg") == expected
    assert found(read(results, images="v.mp4"), "./v.mp4", 42) == expected


def test_frames_of_a_video(read):
    boxes = read("file,frame,x0,y0,x1,y1\nv.mp4,2,1,2,30,40\nv.mp4,0,5,6,70,80\nv.mp4,2.0,2,2,9,9")
    assert [len(found(boxes, "clips/v.mp4", i)[0]) for i in range(4)] == [1, 0, 2, 0]


def test_equal_names_in_different_folders(read):
    boxes = read(CORNERS + "a.jpg,1,1,9,9\nday2\\a.jpg,2,2,9,9\nday3/a.jpg,3,3,9,9\nb.jpg,1,1,9,9")
    assert [found(boxes, f"{day}/a.jpg")[0][0][0] for day in ("day2", "day1")] == [2, 1]
    assert "no input matches day3/a.jpg and 1 more" in str(boxes.unused())
    with pytest.raises(Mp3dError, match=r"a\.jpg could be day1/a\.jpg or day4/a\.jpg"):
        found(boxes, "day4/a.jpg")


def test_photos_that_were_left_out_are_no_wrong_names(read):
    Path("in").mkdir()
    for name in "ab":
        Path(f"in/{name}.jpg").touch()
    boxes = read(CORNERS + "a.jpg,1,1,9,9\nb.jpg,1,1,9,9\nc.jpg,1,1,9,9")
    assert boxes.unused() is None
    found(boxes, "in/other.jpg")
    assert "matches a.jpg and 2 more" in str(boxes.unused())
    found(boxes, "in/a.jpg")
    assert "matches c.jpg. " in str(boxes.unused())


def test_our_own_export_gives_each_image_its_boxes(read, make_frame):
    frames = [make_frame("in/1.jpg"), make_frame("in/2.jpg", people=2)]
    frames += [make_frame("v.mp4", index, index / 25) for index in (4, 6)]
    [path] = Scene(MP3D.joints, tuple(frames)).export("out", "coco")
    boxes = read(path.read_text())
    for frame in frames:
        expected = [person.box for person in frame.people]
        np.testing.assert_allclose(found(boxes, frame.source, frame.index)[0], expected, atol=0.51)
    assert (found(boxes, "v.mp4", 2)[0], boxes.unused()) == ([], None)


def test_a_folder_settles_which_photo_is_meant(read):
    Path("day1").mkdir()
    Path("day1/a.jpg").touch()
    boxes = read(CORNERS + "/elsewhere/a.jpg,1,1,9,9", images="day1")
    assert [len(found(boxes, f"{day}/a.jpg")[0]) for day in ("day2", "day1")] == [0, 1]


def test_someone_cut_off_by_the_edge_keeps_their_box(read):
    assert found(read(EXTENTS + "a.jpg,500,-20,200,600"), "a.jpg")[0] == [[500, -20, 700, 580]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CORNERS + "a.jpg,400,20,100,280", "line 2.*ends before it starts.*width, height"),
        (EXTENTS + "a.jpg,400,20,500,300", "line 2.*as two corners it would fit"),
        ([PERSON | {"image_id": "a.jpg", "bbox": BOX}], r"results\[0\].*as two corners"),
        (EXTENTS + "a.jpg,0.4,0.2,0.1,0.6", "fractions of the image"),
        (EXTENTS + "a.jpg,40,20,-5,60", "negative size"),
        (EXTENTS + "a.jpg,700,20,50,60", "covers nothing of a.jpg, which is 640x480"),
        (EXTENTS + "a.jpg,7,20,nan,60", '"width" is'),
        (EXTENTS + "a.jpg,7,5,20,50,60", "more cells than the header"),
        (EXTENTS + "v.mp4,7,20,50,60", 'column "frame"'),
        ("a.jpg,1,2,3,4", "no header"),
        (LABELS["annotations"], "classes 0 and 1"),
        ([PERSON | {"category_id": 18}], 'no class "person"'),
        (LABELS | {"images": [LABELS["images"][0] | {"width": 9}]}, "listed as 9x480"),
    ],
)
def test_what_would_be_misread_is_refused(read, text, message):
    with pytest.raises(Mp3dError, match=f"^boxes: .*{message}"):
        found(read(text), "a.jpg")
