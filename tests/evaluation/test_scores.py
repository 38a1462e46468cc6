import json

import numpy as np
import pytest
import scipy.io

from mp3d_jax.datasets.mupots import MupotsSequence, read_sequence
from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation.coco import score_keypoints
from mp3d_jax.evaluation.command import main
from mp3d_jax.evaluation.mupots import Predicted, score_sequence
from mp3d_jax.evaluation.mupots_sources import from_mat_files
from mp3d_jax.geometry.skeletons import COCO, MP3D, MUPOTS
from mp3d_jax.scene import Camera, Frame, Person, Scene
from tests.fixtures.people import in_camera, project

INTRINSICS = 1100.0, 1090.0, 950.0, 530.0
BODIES = np.stack([in_camera(-1, 4), in_camera(1, 5, turn_deg=70)])
MM = 1000 * MUPOTS.take_from(MP3D, BODIES, axis=1)
PX = project(MM, *INTRINSICS)
LABELS = MupotsSequence(
    "TS6", np.ones((1, 2), bool), PX[None], MM[None], MM[None], np.zeros((1, 2, 17), bool)
)


def pck(joints_px, joints_mm):
    scores = score_sequence(LABELS, [Predicted(joints_px, joints_mm)])
    return {variant: measures["pck"] for variant, measures in scores.items()}


def test_the_labels_score_perfectly_in_any_order_and_at_any_size():
    grown = MM[:, 14:15] + 1.3 * (MM - MM[:, 14:15])
    assert set(pck(PX[::-1], grown[::-1]).values()) == {100}


def test_depth_counts_only_in_the_absolute_score():
    scores = pck(PX, MM + np.array([0, 0, 500]))
    assert (scores["relative_all"], scores["absolute_all"]) == (100, 0)


def test_a_missed_person_counts_only_in_the_score_of_all():
    scores = pck(PX[:1], MM[:1])
    assert (scores["relative_all"], scores["relative_matched"]) == (50, 100)
    assert pck(PX[:0], MM[:0])["relative_all"] == 0


def test_the_camera_is_recovered_from_the_labels():
    np.testing.assert_allclose(LABELS.intrinsics(), INTRINSICS)


@pytest.mark.parametrize(
    ("key", "joints_mm", "message"),
    [
        ("TS6_img_000000", MM / 1000, "millimetres"),
        ("TS6_img_000000", MM[:, :14], r"not \(people, 17, 3\)"),
        ("TS6_img_000000", MM[:1], "more people"),
        ("TS6_img_000001", MM, "lacks TS6_img_000000"),
    ],
)
def test_faulty_predictions_get_a_message_and_no_score(tmp_path, key, joints_mm, message):
    scipy.io.savemat(tmp_path / "preds_2d_kpt_mupots.mat", {key: PX})
    scipy.io.savemat(tmp_path / "preds_3d_kpt_mupots.mat", {key: joints_mm})
    with pytest.raises(Mp3dError, match=message):
        from_mat_files(tmp_path)(LABELS)


def test_every_figure_agrees_with_the_matlab_script(shared_data, tmp_path):
    data, case = (shared_data / "mupots" / name for name in ("MultiPersonTestSet", "scoring_case"))
    main(f"mupots --data {data} --predictions {case} --json {tmp_path}/out.json".split())
    ours = json.loads((tmp_path / "out.json").read_text())
    for variant, measures in json.loads((case / "expected.json").read_text()).items():
        for measure, values in measures.items():
            np.testing.assert_allclose(ours[variant][measure], values, atol=0.01)
    fitted = json.loads((data.parent / "intrinsics.json").read_text())["TS7"]
    np.testing.assert_allclose(
        read_sequence(data, "TS7").intrinsics(), [*fitted.values()], atol=0.5
    )


def test_the_shipped_lifter_meets_its_targets(shared_data, tmp_path):
    data, out = shared_data / "mupots" / "MultiPersonTestSet", tmp_path / "out.json"
    main(f"mupots --data {data} --true-joints scored --known-intrinsics --json {out}".split())
    report = json.loads(out.read_text())
    assert np.mean(report["relative_all"]["pck"]) >= 87
    assert np.mean(report["absolute_all"]["pck"]) >= 20


@pytest.mark.parametrize(("found", "expected"), [(2, 100), (1, 100 * 51 / 101), (0, 0)])
def test_coco_ap_is_the_share_of_people_found_exactly(found, expected):
    xy = project(BODIES, *INTRINSICS)
    person = {"image_id": 7, "category_id": 1, "iscrowd": 0, "area": 3e4, "num_keypoints": 17}
    person["bbox"] = [0, 0, 100, 300]
    labels = {
        "images": [{"id": 7}],
        "categories": [{"id": 1, "keypoints": COCO.joints}],
        "annotations": [
            person | {"id": i + 1, "keypoints": np.c_[xy[i, :17], [2] * 17].ravel().tolist()}
            for i in range(2)
        ],
    }
    people = tuple(
        Person(i, 0.9, np.zeros(4), xy[i], BODIES[i], np.ones(22), 0.1) for i in range(found)
    )
    camera = Camera(1920, 1080, *INTRINSICS, "given", 0.0)
    scene = Scene(MP3D.joints, (Frame("a.jpg", 0, None, camera, people),))
    assert score_keypoints(labels, scene)["ap"] == pytest.approx(expected)
