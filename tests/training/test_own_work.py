"""A researcher's own joints, loss, backbone, lifter and 3D labels, from the documented configs."""

import dataclasses
import json
import shutil
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mp3d_jax import cli
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, MP3D, Skeleton
from mp3d_jax.models.keypoints.crop_network import CropJoints, CropNetwork
from mp3d_jax.training import command
from mp3d_jax.training.keypoint_task import KeypointTask
from mp3d_jax.training.loop import train
from mp3d_jax.training.losses import placed_poses
from mp3d_jax.training.recipe import Run
from mp3d_jax.weights.folder import ModelFolder, Part, read_folder, write_folder
from mp3d_jax.weights.parts import load_lifter
from mp3d_jax.weights.registry import load_network, with_parts
from mp3d_jax.weights.tables import named_tensors
from tests.fixtures.published import INTRINSICS
from tests.training import shrunk
from tests.training.toy_runs import logged

CONFIGS = Path(__file__).parents[2] / "configs"
TOES = ("left_toe", "right_toe")
pytestmark = pytest.mark.usefixtures("quick_compiler")


@pytest.fixture(scope="module")
def start(data):
    """The default model, with a tiny crop network."""
    task = shrunk.shrink(command.load_recipe(CONFIGS / "finetune.py"), data).task
    model = shrunk.seeded(lambda: CropNetwork(task.network, dtype=jnp.float32, rngs=nnx.Rngs(0)))
    tensors = jax.device_get(named_tensors(model, nnx.Param))
    tensors["presence_bias"] = np.full_like(tensors["presence_bias"], 50)  # It sees every joint.
    part = Part("crop_network", dataclasses.asdict(task.network), task.trunk, {}, tensors)
    default = read_folder("default")
    parts = with_parts(default, {"keypoints": part})
    write_folder(ModelFolder(default.kind, parts), data / "tiny")
    return str(data / "tiny")


@pytest.fixture(autouse=True)
def seeded_networks(monkeypatch):
    """The crop network's own initialisers would each be compiled. Other tests draw pictures."""
    make = KeypointTask.make_network
    monkeypatch.setattr(KeypointTask, "make_network", lambda self, _: seeded(make, self))
    monkeypatch.setattr(KeypointTask, "pictures", lambda *_: {})


def seeded(make, task):
    return shrunk.seeded(lambda: make(task, nnx.Rngs(0)))


def configured(name, data, start, flags=""):
    flags += " --workdir w --task.sources.0.reader.annotations own/labels.json"
    flags += " --task.sources.0.reader.images own"
    recipe, _ = command.parse_flags(command.load_recipe(CONFIGS / name), flags.split())
    small = shrunk.shrink(recipe, data)
    if hasattr(recipe.task, "lifter"):
        small = replace(small, task=replace(small.task, lifter=recipe.task.lifter))
    return replace(small, task=replace(small.task, sources=recipe.task.sources, start_from=start))


def built(recipe):
    task = recipe.task.resolved(recipe.data)
    return task, task.build(nnx.Rngs(0))


def test_an_own_loss_trains_and_an_added_joint_comes_out_of_predict(data, start, trunks, tmp_path):
    flags = "--task.entropy-weight 2 --task.sources.0.held-out 1"
    folder = train(configured("examples/own_loss.py", data, start, flags), tmp_path)
    names = "loss", "heatmaps", "presence", "oks", "distillation", "entropy"
    loss, heatmaps, presence, oks, drift, entropy = (
        logged(tmp_path, "train", name)[0][1] for name in names
    )
    assert min(drift, entropy) > 0
    assert loss == pytest.approx(heatmaps + presence / 2 + 1.5 * (1 - oks) + drift + entropy)
    assert json.loads((tmp_path / "checkpoints" / "best.json").read_text())["step"] == 2

    (tmp_path / "boxes.csv").write_text("source,x0,y0,x1,y1\n0.png,30,20,70,100\n")
    options = [f"--out={tmp_path}", f"--model={folder}", f"--boxes={tmp_path / 'boxes.csv'}"]
    cli.main(["predict", str(data / "own" / "0.png"), *options])
    poses = json.loads((tmp_path / "poses.json").read_text())
    assert poses["joints"] == [*MP3D.joints, *TOES]
    (person,) = poses["frames"][0]["people"]
    assert np.isfinite(person["joints_image"][-2:]).all()


def test_heads_are_matched_by_name(data, start):
    recipe = configured("finetune.py", data, start)
    joints = recipe.task.network.joints
    network = replace(recipe.task.network, joints=joints[::-1])
    task, model = built(replace(recipe, task=replace(recipe.task, network=network)))
    assert task.network.joints == (*joints[::-1], *TOES)
    stored = read_folder(start).parts["keypoints"].tensors
    np.testing.assert_array_equal(model.to_heatmaps.kernel[:, -3::-1], stored["to_heatmaps.kernel"])
    np.testing.assert_array_equal(model.presence_kernel[-3::-1], stored["presence_kernel"])


def test_one_flag_swaps_the_backbone_and_keeps_the_head(data, start, tmp_path):
    shrunk.write_dinov2(tmp_path / "wide", width=16, depth=4)
    task, model = built(configured("finetune.py", data, start, f"--task.backbone {tmp_path}/wide"))
    sizes = task.network.trunk
    assert (sizes.width, sizes.depth, sizes.adapted_blocks, task.network.taps) == (16, 4, 2, (1, 3))
    assert task.resolved(data) == task
    stored = read_folder(start).parts["keypoints"].tensors
    np.testing.assert_array_equal(model.from_pixels.kernel[...], stored["from_pixels.kernel"])
    batch = next(task.batches(data, Run(1, 1)))
    assert jax.eval_shape(task.loss, model, batch, jax.random.key(0))[0].shape == ()
    write_folder(ModelFolder("default", task.export(model)), tmp_path / "model")
    loaded = load_network(read_folder(tmp_path / "model"), "keypoints", jnp.float32)
    assert len(loaded.trunk.blocks) == 4

    (tmp_path / "wide" / "config.json").write_text('{"model_type": "vit"}')
    with pytest.raises(Mp3dError, match="is a vit model"):
        task.resolved(data)


def test_holding_out_more_than_the_data_is_refused(data, start):
    recipe = configured("finetune.py", data, start, "--task.sources.0.held-out 80")
    with pytest.raises(Mp3dError, match="has only 3 photos"):
        recipe.task.batches(data, recipe.run)


def test_3d_labels_teach_the_shipped_lifter_toes_and_leave_its_other_joints(data, tmp_path):
    recipe = configured("finetune_lifter.py", data, "default", "--task.sources.0.held-out 1")
    recipe = replace(recipe, run=replace(recipe.run, steps=60, batch_size=4))
    task, before = built(recipe)
    after = load_lifter(read_folder(train(recipe, tmp_path)))
    assert after.config.joints == (*MP3D.joints, *TOES)

    (batch,) = task.validation(data)
    lift = jax.jit(lambda lifter, *inputs: lifter(*inputs).joints_root_m)
    given = batch["confidence"] * np.isin(after.config.joints, COCO.joints)
    old_m, new_m = (np.asarray(lift(x, batch["rays"], given)) for x in (before.lifter, after))
    shipped_m = lift(before.teacher, batch["rays"][:, :22], given[:, :22])
    np.testing.assert_allclose(old_m[:, :22], shipped_m, atol=2e-3)
    ankles = MP3D.indices("left_ankle", "right_ankle")
    old, new, true = (x[:, 22:] - x[:, ankles] for x in (old_m, new_m, batch["joints_camera_m"]))
    assert np.abs(new - true).mean() < 0.3 * np.abs(old - true).mean()
    assert np.abs(new_m - old_m)[:, MP3D.indices("head_top", "spine")].max() < 0.1


def test_turned_and_mirrored_crops_give_the_rays_of_the_3d_labels(data, start):
    recipe = configured("finetune_3d.py", data, start)
    how = replace(recipe.task.augmentation, rotation_chance=1.0)
    task = replace(recipe.task, augmentation=how).resolved(data)
    batch = next(task.batches(data, Run(1, 8)))
    assert set(np.sign(np.linalg.det(batch["T_image_crop"][..., :2]))) == {-1, 1}
    ones = jnp.ones(batch["present"].shape)
    found = CropJoints(jnp.asarray(batch["xy_crop_px"]), ones, ones, ones)
    rays, confidence = jax.device_get(jax.jit(task._rays)(found, batch))
    true_m = batch["joints_camera_m"][confidence > 0]
    assert len(true_m) > 100
    np.testing.assert_allclose(rays[confidence > 0], true_m[:, :2] / true_m[:, 2:], atol=1e-4)
    assert np.abs(batch["undistortion"]).max() < 1e-4


def test_the_error_of_a_place_reaches_the_2d_joints_through_the_solver(data):
    task, model = built(configured("finetune_lifter.py", data, "default"))
    batch = next(task.batches(data, Run(1, 2)))
    fixed = jax.jit(lambda lifter, *x: lifter(*x))(model.lifter, batch["rays"], batch["confidence"])

    @jax.jit
    @jax.value_and_grad
    def error(zoom):
        placed = placed_poses.place_each(
            lambda *_: fixed, zoom * batch["rays"], batch["confidence"]
        )
        return placed_poses.metrics(placed, batch)["root_error_percent"]

    (low, _), (middle, slope), (high, _) = np.array([error(x) for x in (1.49, 1.5, 1.51)])
    assert 20 < middle < 45  # Half as large again in the image is a third nearer.
    assert slope == pytest.approx((high - low) / 0.02, rel=0.05)


@pytest.mark.slow
def test_an_own_backbone_and_lifter_train_as_one_chain_and_load(data, start, tmp_path, monkeypatch):
    recipe = configured("examples/own_networks.py", data, start, "--task.sources.0.held-out 1")
    own = type(recipe.task)
    make = own.make_network
    monkeypatch.setattr(own, "make_network", lambda self, _: seeded(make, self))
    _, before = built(recipe)
    folder = read_folder(train(recipe, tmp_path))
    network, lifter = load_network(folder, "keypoints", jnp.float32), load_lifter(folder)
    assert (type(network).__name__, type(lifter).__name__) == ("ConvCropNetwork", "MlpLifter")
    for old, new in (
        (before.keypoints.trunk.embed, network.trunk.embed),
        (before.lifter.hidden, lifter.hidden),
    ):
        assert 1e-4 < np.abs(old.kernel[...] - new.kernel[...]).max() < 1e-2
    assert 0 < folder.parts["lifter"].training["validation"]["mpjpe_mm"] < 2000
    origins = [folder.parts[name].training["started from"] for name in ("keypoints", "lifter")]
    assert origins == [start, "random weights"]


@pytest.mark.parametrize(
    ("scale", "intrinsics", "message"),
    [
        ((1000, 1000, 1000), INTRINSICS, "in metres"),
        ((1, -1, 1), INTRINSICS, "camera's frame"),
        ((1, 1, 1), None, "no camera"),
        ((0, 0, 0), INTRINSICS, "No photo has 3D labels"),
    ],
)
def test_labels_in_other_units_or_axes_are_refused(data, tmp_path, scale, intrinsics, message):
    path = shutil.copytree(data / "own", tmp_path / "own") / "labels.json"
    labels = json.loads(path.read_text())
    for person in labels["annotations"]:
        person["keypoints_3d"] = (np.reshape(person["keypoints_3d"], (-1, 3)) * scale).tolist()
    labels["images"] = [image | {"intrinsics": intrinsics} for image in labels["images"]]
    path.write_text(json.dumps(labels))
    with pytest.raises(Mp3dError, match=message):
        configured("finetune_lifter.py", tmp_path, "default").task.resolved(tmp_path)


@pytest.mark.parametrize("pair", ["Left Toe,Right Toe", "toeLeft,toeRight", "LToe,RToe", "t_l,t_r"])
def test_sides_swap_however_they_are_spelled(pair):
    skeleton = Skeleton((*pair.split(","), "left_thumb", "leftover"))
    assert skeleton.mirror.tolist() == [1, 0, 2, 3]
    assert skeleton.one_sided.tolist() == [False, False, True, False]
