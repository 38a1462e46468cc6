"""Every kind of source gives the score of what it holds, or says what is wrong with it."""

import dataclasses
import json
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.io
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mp3d_jax import evaluation
from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation import benchmarks, clips, evaluate
from mp3d_jax.evaluation.command import Mupots, main
from mp3d_jax.evaluation.sources import core as sources
from mp3d_jax.geometry.skeletons import H36M, LIMBS, MP3D, MUPOTS
from mp3d_jax.io.results.poses_json import write_scene
from mp3d_jax.scene import Scene
from tests.evaluation.sets import (
    INTRINSICS,
    LENGTHS,
    in_joints,
    pair,
    rows_of,
    scene,
    write_new_mat,
)
from tests.fixtures.footage import walk
from tests.fixtures.people import keypoint_file, project

FRAMES = [(name, n) for name, length in LENGTHS.items() for n in range(length)]
MM = 1000 * in_joints(MUPOTS, pair(0))
PX = project(MM, *INTRINSICS)


def mean(benchmark, source, name):
    return list(evaluate(benchmark, source).metrics[name].values())[-1]


def mupots_scene(pattern="out/{}/img_{:06d}.jpg", reduction=1):
    return scene([pattern.format(*f) for f in FRAMES], [pair(n) for _, n in FRAMES], reduction)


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


def mupots_files(test_sets, folder, px, mm, frames=2, save=scipy.io.savemat):
    for axes, joints in ((2, px), (3, mm)):
        variables = {f"TS6_img_{n:06d}": joints for n in range(frames)}
        save(folder / f"preds_{axes}d_kpt_mupots.mat", variables)
    return Mupots(data=test_sets / "mupots", sequences=("TS6",), predictions=folder).run()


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


def read_the_grey(batch):
    """A perfect model for frames whose grey is 20 times their number, with an empty third slot."""
    number = jnp.round(batch.images[:, 0, 0, 0] / 20).astype(int)
    bodies = jnp.array([pair(n)[[0, 1, 1]] for n in range(6)])[number]
    lens = batch.intrinsics[:, None, None]
    return {
        "joints_camera": bodies,
        "joints_image": bodies[..., :2] / bodies[..., 2:] * lens[..., :2] + lens[..., 2:],
        "score": jnp.broadcast_to(jnp.array([0.9, 0.8, 0]), bodies.shape[:2]),
        "focal": batch.intrinsics[:, 0],
    }


@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_jitted_function_gets_whole_batches_of_the_right_frames(suite, batch_size):
    shapes = set()

    def function(batch):
        shapes.add(batch.images.shape)
        return jax.jit(read_the_grey)(batch)

    options = {"joints": MP3D.joints, "batch_size": batch_size, "known_intrinsics": True}
    for name, error in (("setting 1", "absolute_matched"), ("panoptic", "relative")):
        source = evaluation.from_function(function, suite[name].data, **options)
        metrics = evaluate(suite[name], source).as_json()["plain_mean"]
        assert metrics[error]["mpjpe_mm"] < 0.01
        assert [metrics["people"][k] for k in ("found", "false", "focal_error")] == [100, 0, 0]
    assert shapes == {(batch_size, 108, 192, 3)}


@pytest.mark.parametrize(
    ("name", "numbers"), [("h36m", [0, 5]), ("80k", [1, 3]), ("3dhp", [1, 2, 4])]
)
def test_each_label_gets_its_own_image(suite, name, numbers):
    clip = suite[name].clips[-1]
    images = list(clip.pixels(suite[name].data, range(len(clip))))
    assert [round(image.mean() / 20) for image in images] == numbers
    assert clip.reduction([x.shape[1::-1] for x in images], "")[0] == (10 if name == "3dhp" else 1)
    x_mm = clip.people.joints_mm[:, clip.people.skeleton.joints.index("pelvis"), 0]
    np.testing.assert_allclose(x_mm, 100 * np.array(numbers) - 300, atol=0.01)


def test_the_next_images_are_decoded_while_the_caller_works(suite, monkeypatch):
    clip, last = suite["setting 1"].clips[1], threading.Event()
    monkeypatch.setattr(clips, "_photo", lambda path: path.name in clip.files[-1] and last.set())
    images = clip.pixels(suite["setting 1"].data, range(len(clip)))
    next(images)
    assert last.wait(60)


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (np.zeros((8, 1, 17, 3)), "returned ndarray. Return a dictionary"),
        ({"joints_camera": np.ones((8, 1, 22, 3))}, r"not \(8, 1, 17, 3\)"),
        ({"joints_camera": np.tile(MM, (8, 1, 1, 1))}, "Give metres"),
        ({"joints_camera": np.tile(MM / 1000, (8, 1, 1, 1))}, "no 2D joints"),
    ],
)
def test_a_faulty_function_gets_a_message(suite, result, message):
    with pytest.raises(Mp3dError, match=message):
        benchmark = suite["setting 1"]
        evaluate(benchmark, evaluation.from_function(lambda batch: result, benchmark.data))


def test_our_model_gets_small_frames_with_their_camera_in_chunks(suite, estimator, monkeypatch):
    def predict(images, intrinsics, min_score):
        assert intrinsics == pytest.approx((110, 110, 95.5, 53.5))
        numbers = [round(image.mean() / 20) for image in images]
        chunks.append(len(numbers))
        return scene(numbers, map(pair, numbers), reduction=10)

    chunks, benchmark = [], suite["setting 1"]
    monkeypatch.setattr(estimator, "predict", predict)
    monkeypatch.setattr(sources, "_CHUNK_BYTES", 2 * 192 * 108 * 3)
    source = evaluation.from_model(estimator, benchmark.data, known_intrinsics=True)
    assert mean(benchmark, source, "absolute_all.pck") == 100
    assert chunks == [2, 3, 2]


def test_a_users_lifter_gets_true_noisy_or_detected_joints(suite, tmp_path):
    def given(flat):
        def lifter(batch):
            batches.append(batch)
            return {"joints_camera": np.broadcast_to(MM / 1000, (5, 2, 17, 3))}

        batches = []
        source = evaluation.lifted_by_function(flat, lifter, batch_size=5)
        assert mean(suite["setting 1"], source, "people.found") == 100
        assert np.flatnonzero(batches[1].confidence[0, 0]).tolist() == [*range(2, 14)]
        return batches[1].joints_image[:, :, 2:14], batches[1].box

    true, boxes = given(evaluation.from_true_joints(LIMBS.joints))
    np.testing.assert_allclose(true[0], PX[:, 2:14], atol=1e-3)
    noisy, _ = given(evaluation.from_true_joints(LIMBS.joints, noise_cells=2.0))
    cells = 56 * (noisy - true) / (boxes[..., None, 2:] - boxes[..., None, :2])
    assert cells.std() == pytest.approx(2, abs=0.3)
    detected = keypoint_file([pair(n) for _, n in FRAMES], INTRINSICS, LIMBS.joints, (1920, 1080))
    for image, (name, n) in zip(detected["images"], FRAMES, strict=True):
        image["file_name"] = f"{name}/img_{n:06d}.jpg"
    (path := tmp_path / "keypoints.json").write_text(json.dumps(detected))
    np.testing.assert_allclose(given(evaluation.from_keypoints(path))[0], true, atol=1e-3)


def test_a_lifter_gets_no_lost_joint_and_no_smoothed_one(test_sets, tmp_path):
    (code := tmp_path / "lifter.py").write_text(
        "import numpy as np\n"
        "def lift(batch):\n"
        "    np.savez(__file__, xy=batch.joints_image[0], confidence=batch.confidence[0])\n"
        f"    return dict(joints_camera=[{(MM / 1000).tolist()}] * len(batch.box))\n"
    )

    def given(**source):
        Mupots(
            data=test_sets / "mupots", sequences=("TS6",), function=f"{code}:lift", **source
        ).run()
        with np.load(f"{code}.npz") as file:
            return dict(file)

    lost = PX.copy()
    lost[0, 4] = 0
    mupots_files(test_sets, tmp_path, lost, MM)
    confidence = given(predictions=tmp_path, lift=True)["confidence"]
    assert np.argwhere(confidence == 0).tolist() == [[0, 4]]

    def smoothed(p):
        return dataclasses.replace(
            p, joints_image=p.joints_image + 5, joints_detected=p.joints_image
        )

    frames = (
        dataclasses.replace(frame, people=tuple(map(smoothed, frame.people)))
        for frame in scene([f"TS6/img_{n:06d}.jpg" for n in range(2)], [pair(0)] * 2).frames
    )
    write_scene(Scene(MP3D.joints, tuple(frames)), path := tmp_path / "poses.json")
    np.testing.assert_allclose(given(poses=path, lift=True)["xy"], PX, atol=0.01)


def test_a_joint_that_the_model_lacks_can_be_left_out(suite):
    def find(chosen):
        return [clip.people.renamed(MUPOTS).renamed(theirs) for clip in chosen]

    theirs = type(MUPOTS)(MUPOTS.joints[:16])
    with pytest.raises(Mp3dError, match=r"lacks nose.*--without"):
        evaluate(suite["h36m"], sources.Source("3DHP's joints", find))
    report = evaluate(suite["h36m"].without("nose"), sources.Source("3DHP's joints", find))
    assert report.metrics["aligned.mpjpe_mm"]["Walking"] < 0.01
    assert "without nose" in report.caption and report.published is None


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--poses a --predictions b", "only one of --predictions and --poses"),
        ("--poses a --known-intrinsics", "--lift"),
        ("--noise-cells 1", "needs --true-joints"),
        ("--frames nowhere", r"img_000000.jpg: is missing \(2 of 2"),
        ("--function nowhere.py:f", "FILE.py:NAME"),
        ("--sequences TS6 TS6", "each once"),
        ("--sequences TS8", "TS8/annot.mat: is missing"),
    ],
)
def test_faulty_options_get_a_message(test_sets, flags, message):
    with pytest.raises(Mp3dError, match=message):
        main(f"mupots --data {test_sets}/mupots --sequences TS6 {flags}".split())


@pytest.mark.parametrize(
    "command",
    [
        "human36m --data {}/h36m --known-intrinsics --without nose",
        "human80k --data {}/80k",
        "mpi-inf-3dhp --data {}/3dhp --sequences TS5 --by-activity",
        "panoptic --data {}/panoptic --sequences 160906_pizza1 --samples 2",
    ],
)
def test_each_command_scores_the_shipped_lifter(test_sets, tmp_path, command):
    main(f"{command.format(test_sets)} --true-joints all --json {tmp_path}/out.json".split())
    metrics = json.loads((tmp_path / "out.json").read_text())["plain_mean"]
    assert metrics["people"]["found"] == 100
    assert 0 < metrics["aligned"]["mpjpe_mm"] < 100


def thinned(clip, stride):
    """Neighbouring frames are nearly alike, so a few give almost the same score."""
    people = rows_of(clip.people, clip.people.frame % stride == 0)
    people = people.replace(frame=people.frame // stride)
    return dataclasses.replace(
        clip, numbers=clip.numbers[::stride], files=clip.files[::stride], people=people
    )


def test_the_shipped_lifter_meets_its_targets(shared_data):
    data = shared_data / "mupots" / "MultiPersonTestSet"
    benchmark = benchmarks.mupots(data)

    def scores(true_joints, clips):
        chosen = dataclasses.replace(benchmark, clips=[thinned(clip, 16) for clip in clips])
        options = Mupots(data=data, true_joints=true_joints, known_intrinsics=True)
        return evaluate(chosen, options.source(chosen)).as_json()

    whole, cut = scores("scored", benchmark.clips), scores("no-legs", benchmark.clips[:1])
    assert whole["plain_mean"]["relative_all"]["pck"] >= 87
    assert whole["plain_mean"]["absolute_all"]["pck"] >= 20
    assert cut["relative_all"]["pck"][0] < whole["relative_all"]["pck"][0]
    assert cut["upper_body"]["pck"][0] >= whole["upper_body"]["pck"][0] - 5
