"""NPZ, CSV and COCO results."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO as Labels
from pycocotools.cocoeval import COCOeval

from mp3d_jax.geometry.skeletons import COCO, H36M, MP3D
from mp3d_jax.io.exports import export_scene
from tests.io.exports.scenes import clip, dancer, frame_of, scene_of


def rows_of(scene, folder, **options):
    [path] = export_scene(scene, folder, ["csv"], **options)
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, strict=True))


def results_of(scene, folder):
    [path] = export_scene(scene, folder, ["coco"])
    return json.loads(path.read_text(), parse_constant=pytest.fail)


def test_npz_holds_the_scene_without_pickles(tmp_path):
    scene, true_m = clip(np.arange(3) / 25, absent=[1])
    scene = replace(scene, frames=(*scene.frames, frame_of({}, source="é\udcff.jpg", floor=None)))
    saved = dict(np.load(*export_scene(scene, tmp_path, ["npz"]), allow_pickle=False))
    assert tuple(saved["joints"]) == MP3D.joints
    assert saved["source"].tolist() == [frame.source for frame in scene.frames]
    assert saved["floor_found"].tolist() == [True, True, True, False]
    assert (saved["shot"].tolist(), saved["frame"].tolist()) == ([0, 0, 0, 1], [0, 0, 1, 2, 2])
    np.testing.assert_allclose(saved["time"], [0, 0.04, 0.08, np.nan])
    np.testing.assert_allclose(saved["joints_world"][saved["id"] == 3], true_m[3][::2], atol=1e-9)
    np.testing.assert_array_equal(
        saved["joints_camera"][2], scene.frames[1].people[0].joints_camera
    )
    assert "y up" in saved["axes_world"].item()


def test_npz_keeps_the_lens_that_bent_its_pixels(tmp_path):
    frame = frame_of({})
    bent = replace(frame, camera=replace(frame.camera, distortion=(-0.2, 0.1, 0.0, 0.0, 0.3)))
    saved = np.load(*export_scene(scene_of(frame, bent), tmp_path, ["npz"]))
    assert saved["distortion"].tolist() == [[0] * 12, [-0.2, 0.1, 0, 0, 0.3] + [0] * 7]


def test_csv_has_world_metres_and_leaves_the_unseen_blank(tmp_path):
    scene, true_m = clip(np.arange(3) / 25, absent=[1])
    scene.frames[2].people[1].confidence[0] = 0
    first, gap, last = rows_of(scene, tmp_path, people=[3])
    found_m = [[float(first[f"{name}_{axis}_m"]) for axis in "xyz"] for name in MP3D.joints]
    np.testing.assert_allclose(found_m, true_m[3][0], atol=1e-4)
    pixel = [float(first["nose_u_px"]), float(first["nose_v_px"])]
    np.testing.assert_allclose(pixel, scene.frames[0].people[1].joints_image[0], atol=0.01)
    assert list(gap.values()) == ["clip.mp4", "0", "1", "0.040000", *[""] * (len(first) - 4)]
    blank = [name for name, cell in last.items() if not cell]
    assert blank == ["nose_x_m", "nose_y_m", "nose_z_m", "nose_u_px", "nose_v_px"]


def test_file_names_stay_text_in_csv(tmp_path):
    plain = ['a, "b"\n.jpg', "banana 写真.jpg", "a;=1.jpg"]
    formulas = ["=1+1.jpg", "+1.jpg", "-1.jpg", "@a.jpg", "\t=1.jpg"]
    scene = scene_of(*(frame_of({0: dancer(0)}, source=name) for name in plain + formulas))
    found = [row["source"] for row in rows_of(scene, tmp_path)]
    assert found == plain + [f"./{name}" for name in formulas]


@pytest.mark.parametrize("kind", ["keypoints", "bbox"])
def test_pycocotools_scores_the_results(tmp_path, kind):
    frames = [
        frame_of({0: dancer(0, -1), 1: dancer(1, 1)}, source="val/000000000139.jpg"),
        frame_of({0: dancer(2)}, source="a.jpg", image_id=7),
    ]
    labels, rows = Labels(), []
    for image, frame in zip((139, 7), frames, strict=True):
        for person in frame.people:
            xyv = np.c_[person.joints_image[:17], np.full(17, 2)]
            size = person.box[2:] - person.box[:2]
            fields = {"keypoints": xyv.ravel().tolist(), "bbox": [*person.box[:2] + 0.5, *size]}
            fields |= {"area": size.prod(), "iscrowd": 0, "num_keypoints": 17, "category_id": 1}
            rows.append(fields | {"id": len(rows) + 1, "image_id": image})
    images = [{"id": 139}, {"id": 7}]
    labels.dataset = {"info": {}, "images": images, "categories": [{"id": 1}], "annotations": rows}
    labels.createIndex()
    [path] = export_scene(scene_of(*frames), tmp_path, ["coco"])
    scorer = COCOeval(labels, labels.loadRes(str(path)), kind)
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    assert scorer.stats[0] == pytest.approx(1)


def test_images_without_an_id_never_take_anothers(tmp_path):
    def ids(*sources):
        scene = scene_of(*(frame_of({0: dancer(0)}, source=source) for source in sources))
        return [result["image_id"] for result in results_of(scene, tmp_path)]

    assert ids("IMG_0042.jpg", "7.jpg") == [0, 1]
    assert ids("COCO_val2014_000000000001.jpg", "b.jpg") == [1, 3]


def test_coco_has_its_own_17_joints_and_no_nulls(tmp_path):
    scene, _ = clip([0.0], absent=[0], skeleton=H36M)
    person = scene.frames[0].people[0]
    person.joints_image[H36M.joints.index("left_wrist"), 0] = person.box[0] = np.nan
    [result] = results_of(scene, tmp_path)
    found = dict(zip(COCO.joints, np.reshape(result["keypoints"], (17, 3)).tolist(), strict=True))
    assert found["left_wrist"] == found["left_eye"] == [0, 0, 0]
    np.testing.assert_allclose(found["right_hip"], [*person.joints_image[1], 0.8], atol=1e-3)
