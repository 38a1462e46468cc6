"""Stored predictions give the score of what they hold, or a message that says what is wrong."""

import dataclasses
import json

import numpy as np
import pytest
import scipy.io
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mp3d_jax import evaluation
from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation import benchmarks, evaluate
from mp3d_jax.geometry.skeletons import H36M, MP3D
from mp3d_jax.io.results.poses_json import write_scene
from mp3d_jax.scene import Scene
from tests.evaluation.sets import (
    MM,
    MUPOTS_FRAMES,
    PX,
    mean,
    mupots_files,
    pair,
    scene,
    write_new_mat,
)
from tests.fixtures.footage import walk


def mupots_scene(pattern="out/{}/img_{:06d}.jpg", reduction=1):
    return scene(
        [pattern.format(*f) for f in MUPOTS_FRAMES], [pair(n) for _, n in MUPOTS_FRAMES], reduction
    )


def from_scene(tmp_path, poses):
    write_scene(poses, tmp_path / "poses.json")
    return evaluation.from_poses(tmp_path / "poses.json")


@pytest.mark.parametrize("pattern", ["/a/b/{}/img_{:06d}.jpg", "C:\\set\\{}\\img_{:06d}.PNG"])
def test_poses_of_small_frames_in_any_order(suite, tmp_path, pattern):
    poses = mupots_scene(pattern, reduction=5)
    report = evaluate(
        suite["setting 1"], from_scene(tmp_path, Scene(MP3D.joints, poses.frames[::-1]))
    )
    assert report.metrics["absolute_all.pck"]["plain mean"] == 100
    assert report.metrics["people.focal_error"]["plain mean"] < 1e-3
    np.testing.assert_allclose(report.found.joints_px[:, :15], report.true.joints_px[:, :15], 1e-4)


def test_poses_of_photos_and_of_videos(suite, tmp_path):
    photos = from_scene(tmp_path, scene(["x/3.jpg", "x/7.jpg", "x/a.jpg"], [[], pair(0), pair(0)]))
    metrics = evaluate(suite["coco"], photos).as_json()
    assert (metrics["ap"], metrics["box"]["ap"]) == pytest.approx((100, 100))
    assert mean(suite["mpii"], photos, "pckh") == 100
    frames = [
        dataclasses.replace(frame, index=n)
        for clip in suite["panoptic"].clips
        for n, frame in enumerate(scene(clip.files * 5, map(pair, range(5))).frames)
    ]
    videos = from_scene(tmp_path, Scene(MP3D.joints, tuple(frames)))
    assert mean(suite["panoptic"], videos, "relative.mpjpe_mm") < 0.1


def _each(poses, change):
    return Scene(poses.joints, tuple(map(change, poses.frames)))


def _in_millimetres(frame):
    people = (dataclasses.replace(p, joints_camera=1000 * p.joints_camera) for p in frame.people)
    return dataclasses.replace(frame, people=tuple(people))


def _cropped(frame):
    return dataclasses.replace(frame, camera=dataclasses.replace(frame.camera, width=1080))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda s: Scene(s.joints, s.frames[1:]), "lacks 1 of 7 .* TS6/img_000000.jpg"),
        (lambda s: Scene(s.joints, s.frames * 2), "both pass for TS6/img_000000.jpg"),
        (lambda s: Scene((*s.joints[:20], "a", "b"), s.frames), "lacks spine"),
        (lambda s: _each(s, _in_millimetres), "1640 tall. Give metres"),
        (lambda s: _each(s, _cropped), "1080x1080, but its labels are for 1920x1080"),
    ],
)
def test_faulty_poses_get_a_message_and_no_score(suite, tmp_path, fault, message):
    with pytest.raises(Mp3dError, match=message):
        evaluate(suite["setting 1"], from_scene(tmp_path, fault(mupots_scene())))


@pytest.mark.parametrize("save", [scipy.io.savemat, lambda path, x: write_new_mat(path, **x)])
def test_mupots_files_of_either_version_may_be_padded(test_sets, tmp_path, save):
    padded = [np.insert(joints, 0, 0, axis=0) for joints in (PX, MM)]
    metrics = mupots_files(test_sets, tmp_path, *padded, save=save)
    assert (metrics["absolute_all"]["pck"], metrics["people"]["false"]) == ([100], [0])


@pytest.mark.parametrize(
    ("px", "mm", "frames", "message"),
    [
        (PX, MM / 1000, 2, "1.64 tall. Give millimetres"),
        (PX, MM / 10, 2, "164 tall. Give millimetres"),
        (PX / 1920, MM, 2, "Give pixels"),
        (PX / 5, MM, 2, "full size"),
        (PX, MM[:, :14], 2, r"not \(people, 17, 3\)"),
        (PX, "text", 2, "not an array of numbers"),
        (PX, MM[:1], 2, "more people"),
        (PX, MM, 1, "lacks TS6_img_000001"),
    ],
)
def test_faulty_mupots_files_get_a_message(test_sets, tmp_path, px, mm, frames, message):
    with pytest.raises(Mp3dError, match=message):
        mupots_files(test_sets, tmp_path, px, mm, frames)


def test_arrays_hold_the_scored_frames_or_all(suite, tmp_path):
    true = suite["3dhp"].clips[0].people.joints_mm
    scipy.io.savemat(tmp_path / "inference_data.mat", {"TS5": (true - true[:, 14:15])[:, None].T})
    metrics = evaluate(suite["3dhp"], suite["3dhp"].read(tmp_path / "inference_data.mat")).as_json()
    assert (metrics["relative"]["pck"], metrics["people"]["depth_error_mm"]) == ([100], [None])

    def error(mm):
        np.savez(tmp_path / "a.npz", **{clip.name: mm for clip in suite["h36m"].clips})
        return mean(suite["h36m"], suite["h36m"].read(tmp_path / "a.npz"), "relative.mpjpe_mm")

    mm = 1000 * walk(H36M.joints)
    assert max(error(mm), error(mm[::5])) < 0.01
    faults = {"has 4 frames": mm[:4], "17, 3": mm[:, :16], "millimetres": mm / 1000}
    for message, faulty in (faults | {"plain arrays": mm.astype(object)}).items():
        with pytest.raises(Mp3dError, match=message):
            error(faulty)


def test_moons_results_are_found_through_his_index(test_sets, tmp_path):
    image = {"action_idx": 2, "subaction_idx": 1}
    images = [
        image | {"id": 10 * camera + n, "cam_idx": camera, "frame_idx": n}
        for camera in range(1, 5)
        for n in (0, 5)
    ]
    (index := test_sets / "h36m/annotations").mkdir()
    (index / "Human36M_subject9_data.json").write_text(json.dumps({"images": images}))
    mm = 1000 * (walk(H36M.joints) - walk(["pelvis"]))
    results = [{"image_id": i["id"], "joint_cam": mm[i["frame_idx"]].tolist()} for i in images]
    (path := tmp_path / "output.json").write_text(json.dumps(results))
    benchmark = benchmarks.human36m(test_sets / "h36m", [9])
    assert mean(benchmark, benchmark.read(path), "relative.mpjpe_mm") < 0.01
    with pytest.raises(Mp3dError, match="lacks frame 1 of S9/Walking 1"):
        evaluate(benchmarks.human36m(test_sets / "h36m", [9], stride=1), benchmark.read(path))


def test_mpii_predictions_count_from_one(suite, test_sets, tmp_path):
    true = np.moveaxis(scipy.io.loadmat(test_sets / "gt_valid.mat")["pos_gt_src"], -1, 0)
    scipy.io.savemat(path := tmp_path / "pred.mat", {"preds": true + np.array([2.9, 0])})
    assert mean(suite["mpii"], suite["mpii"].read(path), "pckh_tenth") == 100
    scipy.io.savemat(path, {"preds": true[:1]})
    with pytest.raises(Mp3dError, match=r"not \(2, 16, 2\)"):
        suite["mpii"].read(path)


@pytest.mark.parametrize("fields", [["keypoints"], ["bbox"], ["keypoints", "bbox"]])
def test_coco_results_score_as_pycocotools_scores_the_file(suite, test_sets, tmp_path, fields):
    random, truth = np.random.default_rng(0), COCO(test_sets / "coco.json")
    truth.dataset["info"] = {}
    results = [
        {"image_id": image, "category_id": 1, "score": random.random()}
        | {key: random.normal(row[key], 8).tolist() for key in fields}
        for image in (7, 7, 3, 3)
        for row in truth.dataset["annotations"]
    ]
    if "bbox" in fields:
        results[-1] |= {"bbox": [0, 0, 5, 5], "score": 2.0}
    (path := tmp_path / "results.json").write_text(json.dumps(results))
    metrics = evaluate(suite["coco"], suite["coco"].read(path)).as_json()
    assert ("ap" in metrics, "box" in metrics) == ("keypoints" in fields, "bbox" in fields)
    for kind in fields:
        scorer = COCOeval(truth, truth.loadRes(str(path)), kind)
        scorer.evaluate(), scorer.accumulate(), scorer.summarize()
        ours, large = (metrics["box"], 5) if kind == "bbox" else (metrics, 4)
        assert 0 < ours["ap"] < 100
        assert [ours["ap"], ours["ap_large"]] == pytest.approx(100 * scorer.stats[[0, large]])
    faults = {"image_id 9": {"image_id": 9}, "51 numbers": {"keypoints": [1] * 42}}
    for message, fault in (faults | {"finite": {"score": np.nan}}).items():
        path.write_text(json.dumps([results[0] | fault]))
        with pytest.raises(Mp3dError, match=message):
            evaluate(suite["coco"], suite["coco"].read(path))


def test_coco_labels_with_a_gap_get_a_message(test_sets, tmp_path):
    labels = json.loads((test_sets / "coco.json").read_text())
    labels["annotations"][1]["bbox"][0] = None
    (path := tmp_path / "labels.json").write_text(json.dumps(labels))
    with pytest.raises(Mp3dError, match="image 7 has a bbox"):
        benchmarks.coco(path)
