"""Every config, shrunk, through two steps, export, loading and evaluation on generated data."""

import json
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mp3d_jax import cli
from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation import command as evaluation
from mp3d_jax.functional import hg_rcnn
from mp3d_jax.geometry.skeletons import H36M
from mp3d_jax.inference import one_pass
from mp3d_jax.models.box_lifter import BoxLifter
from mp3d_jax.models.hg_rcnn import HgRcnn
from mp3d_jax.training import cache, camera_task, command, lifter_task, rcnn_task
from mp3d_jax.training.box_lifter_task import BoxLifterTask
from mp3d_jax.training.camera_task import CameraTask
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.end_to_end_task import EndToEndTask
from mp3d_jax.training.keypoint_task import KeypointTask
from mp3d_jax.training.loop import train
from mp3d_jax.training.rcnn_task import RcnnTask
from mp3d_jax.weights.folder import ModelFolder, read_folder, write_folder
from mp3d_jax.weights.hg_rcnn import KIND, export_hg_rcnn, load_hg_rcnn
from mp3d_jax.weights.parts import (
    load_camera_network,
    load_crop_network,
    load_lifter,
)
from mp3d_jax.weights.registry import export_network
from mp3d_jax.weights.tables import named_tensors
from tests.training.shrunk import PHOTOS, seeded, shrink

CONFIGS = Path(__file__).parents[2] / "configs"
ALL = sorted(path.stem for path in CONFIGS.glob("*.py"))
ELSEWHERE = {"hg_rcnn_smoke"}  # test_rcnn_task.py takes it through the same, at its own size.
ELSEWHERE |= {name for name in ALL if name.startswith("mubynet")}  # test_mubynet_task.py
ELSEWHERE |= {"body"}  # test_body_task.py
ELSEWHERE |= {"age", "posture"}  # test_probe_task.py
ELSEWHERE |= {"dense_head", "dense_head_distilled"}  # test_dense_head_task.py
ELSEWHERE |= {"lens"}  # test_lens_task.py
ELSEWHERE |= {name for name in ALL if name.startswith("finetune")}  # test_own_work.py
SLOW = {"hg_rcnn_coco", "hg_rcnn_plain_head"}
VARIANTS = {"keypoints", "keypoints_gpu", "keypoints_refined", "hg_rcnn_overfit", "lifter"}
VARIANTS |= {"lifter_3dhp", "lifter_3dhp_noisy", "lifter_h36m_true", "lifter_h36m_noisy"}
VARIANTS |= {
    "lifter_postures",
    "lifter_photos",
    "lifter_gravity",
    "keypoints_large",
    "keypoints_distilled",
}
"""Shrunk, each is the program of another config with other numbers, or a part of it."""


@pytest.fixture(scope="module", autouse=True)
def small_and_lenient(quick_compiler):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lifter_task, "_VALIDATION_POSES", 2)
        patch.setattr(camera_task, "_VALIDATION_ROWS", 2)
        # Seeded weights give neither sharp joints nor the person's box.
        patch.setattr(hg_rcnn, "_SEEN_SHARPNESS", 0.0)
        patch.setattr(one_pass, "_PROPOSALS_PER_PERSON", 0)
        patch.setattr(cache, "_LEAST_IOU", 0.0)
        yield


@pytest.fixture(scope="module")
def start(data):
    """A folder with the paper's 2D network and lifter, where configs name an earlier run's."""
    task, rngs = shrunk("hg_rcnn_end_to_end", data).task, nnx.Rngs
    network = seeded(lambda: HgRcnn(task.network, dtype=jnp.float32, rngs=rngs(0)))
    lifter = seeded(lambda: BoxLifter(task.lifter, dtype=jnp.float32, rngs=rngs(0)))
    parts = export_hg_rcnn(network, {}) | export_network(lifter, {})
    write_folder(ModelFolder(KIND, parts), data / "start")
    return str(data / "start")


def shrunk(name, data):
    return shrink(load_recipe(CONFIGS / f"{name}.py"), data)


def built(task, monkeypatch):
    """HG-RCNN's own initialisers would each be compiled, which takes longer than all the rest."""
    with monkeypatch.context() as patch:
        patch.setattr(rcnn_task, "HgRcnn", lambda config, dtype, rngs: fresh(config, dtype))
        return task.build(nnx.Rngs(0))


def fresh(config, dtype):
    return seeded(lambda: HgRcnn(config, dtype=dtype, rngs=nnx.Rngs(0)))


def loaded_tensors(task, folder):
    if isinstance(task, KeypointTask):
        return named_tensors(load_crop_network(folder, jnp.float32))
    if isinstance(task, CameraTask):
        return named_tensors(load_camera_network(folder))
    if not isinstance(task, RcnnTask):
        return named_tensors(load_lifter(folder))
    tensors = named_tensors(load_hg_rcnn(folder, jnp.float32))
    return tensors | {f"lifter.{k}": x for k, x in named_tensors(load_lifter(folder)).items()}


def frozen_by_config(task, name):
    if isinstance(task, KeypointTask):
        return name.startswith("trunk.") and not name.endswith((".down", ".up"))
    if isinstance(task, RcnnTask) and name.startswith("detector.trunk."):
        stages = ("stem", *(f"stages.{i}" for i in range(task.frozen_stages)))
        return name.removeprefix("detector.trunk.").startswith(stages) or "kernel" not in name
    return False


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW))
        for name in ALL
        if name not in ELSEWHERE | VARIANTS
    ],
)
def test_two_steps_export_loading_and_evaluation(name, data, start, tmp_path, monkeypatch):
    recipe = shrunk(name, data)
    task = recipe.task
    if isinstance(task, EndToEndTask):
        task = replace(task, start_from=start)
    recipe = replace(recipe, task=task, base=recipe.base and start)
    if isinstance(task, BoxLifterTask):
        cache.cache_detections(recipe, min_score=0.0)

    model, trained = built(task, monkeypatch), {}
    before, export = jax.tree.map(np.array, named_tensors(model)), type(task).export
    monkeypatch.setattr(type(task), "build", lambda *_: model)
    monkeypatch.setattr(
        type(task), "export", lambda self, m: trained.update(named_tensors(m)) or export(self, m)
    )
    folder = train(recipe, tmp_path)

    exported = read_folder(folder)
    assert set(exported.parts) - {"camera"} == {"detector", "keypoints", "lifter"}
    loaded = loaded_tensors(task, exported)
    for key, after in jax.device_get(trained).items():
        if frozen_by_config(task, key):
            np.testing.assert_array_equal(after, before[key], key)
        # Nobody in these photos is large enough for the pyramid's coarse levels.
        elif key.endswith(("kernel", ".up")) and not key.startswith("detector.fpn."):
            assert not np.array_equal(after, before[key]), key
        # Loading merges the crop network's low-rank changes into its trunk.
        if not key.startswith("trunk.blocks.1"):
            np.testing.assert_allclose(loaded[key], after, rtol=1e-3, atol=1e-6, err_msg=key)

    if type(task) is not RcnnTask:
        part = {KeypointTask: "keypoints", CameraTask: "camera"}.get(type(task), "lifter")
        figures = exported.parts[part].training["validation"]
        assert np.isfinite(list(figures.values())).all()
        assert part != "lifter" or 0 < figures["mpjpe_mm"] < 2000
    if isinstance(task, RcnnTask):
        labels, photos = data / PHOTOS.annotations, data / PHOTOS.images
        assert 0 <= evaluation.Coco(labels, photos, str(folder), min_score=0.0).run()["ap"] <= 100


@pytest.mark.parametrize("name", sorted(VARIANTS))
def test_the_variants_trace_a_loss_and_a_score_on_their_data(name, data, start):
    recipe = replace(shrunk(name, data), base=start)
    task, key = recipe.task, jax.random.key(0)
    if isinstance(task, BoxLifterTask):
        cache.cache_detections(recipe, min_score=0.0)
    model = nnx.eval_shape(lambda: task.build(nnx.Rngs(0)))
    loss, metrics = jax.eval_shape(task.loss, model, next(task.batches(data, recipe.run)), key)
    scores = [jax.eval_shape(task.score, model, batch, key) for batch in task.validation(data)]
    assert {x.shape for x in jax.tree.leaves((loss, metrics, scores))} == {()}
    assert not task.goal or all(task.goal[0] in score for score in scores)


@pytest.mark.parametrize(
    "name",
    [name for name in ALL if name.startswith(("lifter_3dhp", "lifter_h36m")) or "end" in name],
)
def test_the_3d_configs_fields_are_flags(name):
    recipe = load_recipe(CONFIGS / f"{name}.py")
    flag = "--task.train-3d" if isinstance(recipe.task, EndToEndTask) else "--task.train.footage"
    parsed, _ = command.parse_flags(recipe, f"--workdir w {flag}.subjects 5 6".split())
    assert repr(parsed).count("subjects=(5, 6)") == 1
    assert repr(parsed.task).count("Human36m") == repr(recipe.task).count("Human36m")


def test_the_3d_loss_reaches_the_hourglass_from_3d_photos_alone(data, start, monkeypatch):
    recipe = shrunk("hg_rcnn_end_to_end", data)
    task = replace(recipe.task, start_from=start)
    model, batch = built(task, monkeypatch), next(task.batches(data, recipe.run))
    assert sorted(batch["has_3d"]) == [False, True]
    started = named_tensors(load_lifter(read_folder(start)))
    np.testing.assert_equal(*jax.device_get((named_tensors(model.lifter), started)))

    graph, weights, frozen = nnx.split(model, nnx.Param, ...)

    @jax.jit
    @jax.grad
    def slopes(weights, batch):
        model = nnx.merge(graph, weights, frozen)
        pyramid = model.detector.features(batch["image"], batch["size_hw"])
        return task.pose_error_m(model, pyramid, batch)

    def reached(batch):
        tensors = named_tensors(nnx.merge(graph, slopes(weights, batch), frozen), nnx.Param)
        assert all(np.isfinite(x).all() for x in tensors.values())
        return {name for name, x in jax.device_get(tensors).items() if x.any()}

    names = reached(batch)
    kernels = {name for name in named_tensors(model, nnx.Param) if name.endswith("kernel")}
    wanted = ("keypoints.", "lifter.", "detector.trunk.")
    assert {name for name in kernels if name.startswith(wanted)} <= names
    assert any("hourglass" in name for name in names)
    assert not reached(batch | {"has_3d": np.zeros(2, bool)})


def test_fine_tuning_refuses_another_lifter_and_a_decoding_without_gradient(data, start):
    task = replace(shrunk("hg_rcnn_end_to_end", data).task, start_from=start)
    with pytest.raises(Mp3dError, match=r"is not --task\.lifter"):
        replace(task, lifter=replace(task.lifter, inputs=task.lifter.inputs[::-1])).build(
            nnx.Rngs(0)
        )
    head = replace(task.network.keypoints, decoding="bicubic_argmax")
    with pytest.raises(Mp3dError, match="no gradient"):
        replace(task, network=replace(task.network, keypoints=head))


def test_the_papers_lifter_predicts_and_lifts_its_own_joints(data, start, tmp_path):
    def people(*arguments):
        cli.main([*map(str, arguments), "--out", str(tmp_path), "--model", start, "--min-score=0"])
        poses = json.loads((tmp_path / "poses.json").read_text())
        assert poses["joints"] == list(H36M.joints)
        found = [person for frame in poses["frames"] for person in frame["people"]]
        for field in ("joints_image", "joints_camera", "confidence"):
            assert np.shape([person[field] for person in found])[1] == 17
        return found

    people("predict", data / PHOTOS.images)
    labels = json.loads((data / PHOTOS.annotations).read_text())
    first = people("lift", data / PHOTOS.annotations)[0]
    keypoints = labels["annotations"][0]["keypoints"]
    np.testing.assert_allclose(
        first["joints_image"][H36M.joints.index("nose")], keypoints[:2], atol=0.1
    )
    # An eye is not in the result, but is read.
    keypoints[3] += 20
    (tmp_path / "moved.json").write_text(json.dumps(labels))
    assert people("lift", tmp_path / "moved.json")[0]["joints_camera"] != first["joints_camera"]


def test_the_cache_command_takes_a_configs_flags(data, start, capsys):
    flags = [str(CONFIGS / "lifter_h36m_true.py"), "--data", str(data), "--base", start]
    with pytest.raises(SystemExit, match=r"S11.*is missing"):
        cache.main(flags)
    cache.main([*flags, "--min-score", "0", "--task.held-out.footage.subjects", "9"])
    assert "found the person in 8 of 8 frames" in capsys.readouterr().out
