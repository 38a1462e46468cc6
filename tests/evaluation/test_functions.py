"""What a model, a lifter or a user's function is given, and what is made of its answer."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mp3d_jax import evaluation
from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation import evaluate
from mp3d_jax.evaluation.command import Mupots
from mp3d_jax.evaluation.sources import core as sources
from mp3d_jax.geometry.skeletons import LIMBS, MP3D, MUPOTS
from mp3d_jax.io.results.poses_json import write_scene
from mp3d_jax.scene import Scene
from tests.evaluation.sets import (
    INTRINSICS,
    MM,
    MUPOTS_FRAMES,
    PX,
    mean,
    mupots_files,
    pair,
    scene,
)
from tests.fixtures.people import keypoint_file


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
    def predict(images, intrinsics, off_centre, min_score):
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
    detected = keypoint_file(
        [pair(n) for _, n in MUPOTS_FRAMES], INTRINSICS, LIMBS.joints, (1920, 1080)
    )
    for image, (name, n) in zip(detected["images"], MUPOTS_FRAMES, strict=True):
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
