"""Every MubyNet config, shrunk, on generated data in the published layouts."""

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
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.models.keypoints.crop_network import CropNetwork, CropNetworkConfig
from mp3d_jax.models.lora import Pretrained
from mp3d_jax.models.mubynet.network import MubyNet
from mp3d_jax.training import command, mubynet_task
from mp3d_jax.training.loop import train
from mp3d_jax.training.losses import mubynet as mubynet_losses
from mp3d_jax.weights.folder import ModelFolder, Part, read_folder
from mp3d_jax.weights.mubynet import start_from
from mp3d_jax.weights.tables import fill, named_tensors
from tests.training.shrunk import _DINOV2, PHOTOS, seeded, shrink

CONFIGS = Path(__file__).parents[2] / "configs"
STAGED = sorted(path.stem for path in CONFIGS.glob("mubynet_*.py"))
PREFIXES = {
    "joints": ("encoder.features.", "encoder.joints."),
    "volume": ("encoder.volume.",),
    "limbs": ("grouper.limbs.",),
    "attention": ("grouper.poses.",),
}


@pytest.fixture(scope="module", autouse=True)
def seeded_networks(quick_compiler):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mubynet_task, "MubyNet", lambda *configs, **_: fresh(*configs))
        yield


def fresh(encoder, grouping):
    return seeded(lambda: MubyNet(encoder, grouping, dtype=jnp.float32, rngs=nnx.Rngs(0)))


def shrunk(name, data, start=None):
    recipe = shrink(command.load_recipe(CONFIGS / f"{name}.py"), data)
    return replace(recipe, task=replace(recipe.task, start_from=start))


def trained(recipe, workdir):
    """Trains, and checks that exactly the pieces of the config moved."""
    task = recipe.task
    before = jax.device_get(named_tensors(task.build(nnx.Rngs(0)), nnx.Not(Pretrained)))
    folder = train(recipe, workdir)
    parts = read_folder(folder).parts
    after = {f"encoder.{name}": x for name, x in parts["keypoints"].tensors.items()}
    after |= {f"grouper.{name}": x for name, x in parts["detector"].tensors.items()}
    assert after.keys() == before.keys()
    for name in before:
        if not name.startswith(sum((PREFIXES[piece] for piece in task.trains), ())):
            np.testing.assert_array_equal(after[name], before[name], name)
        elif name.endswith(("kernel", ".up")):
            assert not np.array_equal(after[name], before[name]), name
    return folder


def predicted(folder, data, out):
    cli.main(
        ["predict", str(data / PHOTOS.images), f"--out={out}", f"--model={folder}", "--min-score=0"]
    )
    poses = json.loads((out / "poses.json").read_text())
    joints = [person["joints_camera"] for frame in poses["frames"] for person in frame["people"]]
    assert poses["joints"] == list(MP3D.joints)
    assert np.isfinite(joints).all() and np.shape(joints)[1:] == (22, 3)


@pytest.mark.slow
def test_the_shipped_recipe_trains_measures_both_ablations_and_is_scored(data, tmp_path):
    folder = trained(shrunk("mubynet", data), tmp_path)
    figures = read_folder(folder).parts["keypoints"].training["validation"]
    assert 0 <= figures["recall_learned"] + figures["recall_geometric"] <= 2
    assert 0 < figures["mpjpe_attention_mm"] != figures["mpjpe_mean_mm"] > 0
    assert "model-labelled" in (folder / "README.md").read_text()
    labels, photos = data / PHOTOS.annotations, data / PHOTOS.images
    assert 0 <= evaluation.Coco(labels, photos, str(folder), min_score=0.0).run()["ap"] <= 100


def test_each_of_the_papers_stages_trains_its_piece_alone_and_the_last_predicts(data, tmp_path):
    folder = None
    for number, name in enumerate(STAGED):
        start = command.load_recipe(CONFIGS / f"{name}.py").task.start_from
        assert start == (f"runs/mubynet_{number}/model" if number else None)
        folder = trained(shrunk(name, data, folder and str(folder)), tmp_path / name)
    predicted(folder, data, tmp_path / "out")


def test_the_first_stage_starts_as_the_crop_network(data):
    task = shrunk("mubynet", data).task
    config = CropNetworkConfig(MP3D.joints[18::-1], _DINOV2, taps=(0, 1), channels=(4,))
    teacher = seeded(lambda: CropNetwork(config, dtype=jnp.float32, rngs=nnx.Rngs(0)))
    tensors = jax.device_get(named_tensors(teacher, nnx.Param))
    part = Part("crop_network", {"joints": config.joints}, tensors=tensors)
    model = fresh(replace(task.encoder, stages=task.encoder.stages[:1]), task.grouping)
    start_from(model, ModelFolder("default", {"keypoints": part}), what="it")
    model.encoder.joints[0].embed.bias[...] = np.zeros(4, "f4")  # Seeded, where it would be 0.
    pretrained = jax.device_get(named_tensors(teacher.trunk, Pretrained))
    fill(model.encoder.features.trunk, pretrained, what="it", only=Pretrained)

    image = np.random.default_rng(0).integers(0, 256, (1, 28, 42, 3), np.uint8)
    theirs, _ = jax.jit(CropNetwork.__call__)(teacher, image, np.full((1, 2), 1e3, "f4"))
    _, ours = jax.jit(lambda m, *x: m.encoder(*x))(model, image, np.array([[28, 42]], "i4"))
    np.testing.assert_allclose(
        ours - ours.mean() + theirs.mean(), np.moveaxis(theirs, 1, -1)[..., ::-1], atol=2e-3
    )


def test_the_2d_loss_on_paper(data):
    """Two cells: one where only the annotated joint counts, and one to ignore."""
    config = shrunk("mubynet", data).task.encoder
    batch = {
        "annotated": np.arange(22)[None] == 0,
        "counted": np.array([[[True, False]]]),
        "empty": np.zeros((1, 1, 2), bool),
        "labelled": np.ones(2, bool),
    }
    fused, target = jnp.zeros((1, 1, 2, 19)), jnp.ones((1, 1, 2, 19))
    assert mubynet_losses.joint_loss(fused, target, batch, config) == pytest.approx(np.log(2) / 10)
    squared = mubynet_losses.joint_loss(fused - 2, target, batch, replace(config, logistic=False))
    assert squared == pytest.approx(9 / 10)


@pytest.mark.parametrize("name", ["mubynet", "mubynet_2_volume"])
def test_the_fields_are_flags_and_bad_sizes_are_refused(name):
    recipe = command.load_recipe(CONFIGS / f"{name}.py")
    flags = "--workdir w --task.window-px 224 --task.grouping.least-limb 0.5"
    parsed, _ = command.parse_flags(recipe, flags.split())
    grouping = replace(recipe.task.grouping, least_limb=0.5)
    assert parsed.task == replace(recipe.task, window_px=224, grouping=grouping)
    with pytest.raises(Mp3dError, match="multiples of 1"):
        replace(recipe.task, window_px=300)
    with pytest.raises(Mp3dError, match="from 0 to below 1"):
        replace(grouping, least_limb=30.0)


def test_the_shipped_recipe_fits_in_12_mb():
    task = command.load_recipe(CONFIGS / "mubynet.py").task
    model = nnx.eval_shape(
        lambda: MubyNet(task.encoder, task.grouping, dtype=jnp.float32, rngs=nnx.Rngs(0))
    )
    shared = [p for name, p in read_folder("default").parts.items() if name in ("lifter", "camera")]
    tensors = jax.tree.leaves(nnx.state(model, nnx.Param))
    tensors += [x for part in shared for x in part.tensors.values()]
    assert 2 * sum(x.size for x in tensors) < 11.95e6
