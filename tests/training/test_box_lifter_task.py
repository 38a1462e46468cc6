"""The cache of detections, and the data and figures of the task that reads it."""

import types
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mp3d_jax.datasets.mpi_inf_3dhp import MpiInf3dhp
from mp3d_jax.datasets.pose_pairs import PosePairs
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import COCO, H36M, LIMBS, MUPOTS
from mp3d_jax.models.box_lifter import BoxLifter, BoxLifterConfig
from mp3d_jax.models.lifter import Lifted
from mp3d_jax.training import box_lifter_task, cache
from mp3d_jax.training.box_lifter_task import BoxLifterTask
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.losses.pose_errors import pose_errors_m
from mp3d_jax.training.recipe import Optimiser, Recipe, Run
from mp3d_jax.weights.folder import ModelFolder, Part, write_folder
from tests.fixtures import footage
from tests.fixtures.people import project

DHP = MpiInf3dhp("dhp", subjects=(1,), stride=1, cameras=(0,))
TRUE, DETECTED = PosePairs(DHP), PosePairs(DHP, "found")
TASK = BoxLifterTask(TRUE, TRUE, BoxLifterConfig(MUPOTS.joints, LIMBS.joints, width=8))
COCO_PX = project(footage.walk(COCO.joints), *footage.DHP_INTRINSICS)


class Finder:
    """Sees a stranger first and the person second, but in frame 1 nobody and in 2 the stranger."""

    skeleton = COCO

    def __init__(self):
        self.frames, self.dies_at = 0, None

    def __call__(self, images, min_score):
        for image in images:
            if self.frames == self.dies_at:
                raise KeyboardInterrupt
            self.frames += 1
            number = round(image.mean() / 20)
            xy_px = COCO_PX[number] + np.array([[[40, 0]], [[0, 0]]])
            boxes = np.hstack([xy_px.min(axis=1) - 2, xy_px.max(axis=1) + 2])
            people = People.unpadded(boxes, np.array([0.9, 0.5]), xy_px, np.full((2, 17), 0.7))
            yield people.take(np.arange({1: 0, 2: 1}.get(number, 2)))


@pytest.fixture
def data(tmp_path):
    footage.write_3dhp(tmp_path / "dhp", [1], [0])
    return tmp_path


@pytest.fixture
def finder(monkeypatch):
    finder = Finder()
    monkeypatch.setattr(cache, "load", lambda _: types.SimpleNamespace(first_pass=finder))
    return finder


def caching(data, weight=0.0):
    part = Part("roi_head", {}, tensors={"kernel": np.array([weight])})
    write_folder(ModelFolder("hg-rcnn", {"keypoints": part}), data / "model")
    task = replace(TASK, train=DETECTED)
    return Recipe(task, Run(1, 1), Optimiser(1.0), data, str(data / "model"))


def test_a_stopped_cache_resumes_and_holds_the_labelled_person(data, finder):
    with pytest.raises(Mp3dError, match="holds no detections"):
        DETECTED.load(data, LIMBS)
    finder.dies_at = 8
    with pytest.raises(KeyboardInterrupt):
        cache.cache_detections(caching(data))
    with pytest.raises(Mp3dError, match=r"Seq2.*Finish the cache"):
        DETECTED.load(data, LIMBS)
    finder.frames, finder.dies_at = 0, None
    cache.cache_detections(caching(data))
    assert finder.frames == footage.FRAMES

    pairs, kept = DETECTED.load(data, LIMBS), [0, 3, 4, 5] * 2
    assert pairs.numbers.tolist() == kept
    np.testing.assert_allclose(pairs.xy_px, COCO_PX[kept, 5:], atol=1e-4)
    np.testing.assert_allclose(pairs.joints_camera_m, footage.walk(MUPOTS.joints)[kept], atol=1e-5)


def test_another_model_a_joint_it_lacks_and_a_damaged_file_are_refused(data, finder):
    cache.cache_detections(caching(data))
    with pytest.raises(Mp3dError, match="with other weights"):
        cache.cache_detections(caching(data, weight=1.0))
    with pytest.raises(Mp3dError, match="reads head_top"):
        DETECTED.load(data, MUPOTS)
    path = next(data.rglob("*.npz"))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(Mp3dError, match=r"\.npz: is damaged"):
        DETECTED.load(data, LIMBS)


def test_an_epoch_has_each_pose_once_on_any_number_of_processes(data, monkeypatch):
    for video in data.rglob("*.avi"):
        video.unlink()  # True joints need none.

    def numbers(index, count):
        monkeypatch.setattr(jax, "process_index", lambda: index)
        monkeypatch.setattr(jax, "process_count", lambda: count)
        return np.array([batch["numbers"] for batch in TASK.batches(data, Run(3, 8))])

    whole = numbers(0, 1)
    first, second = whole.reshape(2, 12).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == sorted([*range(6)] * 2)
    np.testing.assert_array_equal(np.hstack([numbers(0, 2), numbers(1, 2)]), whole)


def test_validation_has_every_pose_once(data, monkeypatch):
    monkeypatch.setattr(box_lifter_task, "_VALIDATION_BATCH", 5)
    answer = footage.walk(MUPOTS.joints)[0]
    answer = answer - answer[14]

    def lift(_, xy_px, *rest):
        return Lifted(jnp.asarray(np.tile(answer, (len(xy_px), 1, 1))), None, None)

    monkeypatch.setattr(BoxLifter, "__call__", lift)
    model = nnx.eval_shape(lambda: TASK.build(nnx.Rngs(0)))
    score = jax.jit(lambda batch: TASK.score(model, batch, jax.random.key(0))["mpjpe_mm"])
    poses, batches = footage.walk(MUPOTS.joints), TASK.validation(data)
    expected = 1000 * np.linalg.norm(poses - poses[:, 14:15] - answer, axis=-1).mean()
    mean = np.average([score(b) for b in batches], weights=[len(b["numbers"]) for b in batches])
    assert mean == pytest.approx(expected, rel=1e-4)


def test_another_datasets_joints_are_matched_by_name():
    ours, theirs = footage.walk(MUPOTS.joints), footage.walk(H36M.joints) + 3
    ours -= ours[:, 14:15]
    ours[:, MUPOTS.indices("left_wrist", "head"), 0] += 0.16  # Human3.6M has no such head.
    errors = jax.jit(lambda a, b: pose_errors_m(a, TASK.network, b, H36M))(ours, theirs)
    np.testing.assert_allclose(errors, 0.01, atol=1e-5)


def test_noise_is_in_cells_of_each_persons_box(monkeypatch):
    def show(_, xy_px, confidence, boxes):
        seen.extend([xy_px, confidence])
        return Lifted(jnp.zeros((500, 17, 3)), None, None)

    @jax.jit
    def inputs(batch):
        replace(TASK, noise_cells=2.0, hide_chance=0.25).loss(model, batch, jax.random.key(0))
        return seen

    seen, model = [], nnx.eval_shape(lambda: TASK.build(nnx.Rngs(0)))
    monkeypatch.setattr(BoxLifter, "__call__", show)
    batch = {
        "boxes_xyxy_px": np.tile([10.0, 10, 66, 290], (500, 1)),
        "xy_px": np.zeros((500, 12, 2)),
        "confidence": np.ones((500, 12)),
        "joints_camera_m": np.zeros((500, 17, 3)),
    }
    xy_px, confidence = jax.device_get(inputs(batch))
    np.testing.assert_allclose(xy_px.std(axis=(0, 1)), [2, 10], rtol=0.05)
    assert confidence.mean() == pytest.approx(0.75, abs=0.02)


def test_the_papers_rate_drops_tenfold_after_40_epochs():
    recipe = load_recipe(Path(__file__).parents[2] / "configs" / "lifter_h36m.py")
    drop = 40 * 312_364 // recipe.run.batch_size
    rate = jax.jit(lambda done: recipe.optimiser.rate(done, recipe.run.steps))
    np.testing.assert_allclose(rate(np.array(drop - 2)), 2.5e-4, rtol=1e-5)
    np.testing.assert_allclose(rate(np.array(drop + 2)), 2.5e-5, rtol=1e-5)
    assert recipe.optimiser.method == "rmsprop"
