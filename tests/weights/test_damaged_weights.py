"""Nothing but our own error comes out of the readers of models."""

import dataclasses
import shutil

import numpy as np
import pytest
from flax import nnx

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.backbones.dinov2 import Dinov2Config
from mp3d_jax.models.camera.from_joints import CameraNetworkConfig
from mp3d_jax.models.detection.faster_rcnn import FasterRcnnConfig
from mp3d_jax.models.keypoints.crop_network import CropNetworkConfig
from mp3d_jax.models.keypoints.roi_head import RoiHeadConfig
from mp3d_jax.models.lifter import Lifter, LifterConfig
from mp3d_jax.weights.body import load_autoencoder
from mp3d_jax.weights.folder import (
    SHIPPED,
    ModelFolder,
    Part,
    parse_config,
    read_folder,
    write_folder,
)
from mp3d_jax.weights.hub import DETR_RESNET_50
from mp3d_jax.weights.importers.smpl import read_smpl
from mp3d_jax.weights.importers.torch_file import read_state_dict
from mp3d_jax.weights.parts import DetectorConfig, load_lifter, part_of
from tests.fixtures import rcnn_inputs, smpl_files
from tests.fixtures.damage import check_damage, damaged


@pytest.fixture
def folder(tmp_path):
    config = LifterConfig(("pelvis", "neck"), width=4, blocks=1)
    lifter = nnx.eval_shape(lambda: Lifter(config, dtype=np.float32, rngs=nnx.Rngs(0)))
    state = nnx.to_flat_state(nnx.state(lifter))
    tensors = {".".join(map(str, path)): np.ones(x.shape) for path, x in state}
    parts = {
        "lifter": Part("lifter", dataclasses.asdict(config), tensors=tensors),
        "detector": Part("detr", dataclasses.asdict(DetectorConfig()), DETR_RESNET_50),
    }
    write_folder(ModelFolder("default", parts), tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_a_model_folder(folder, name):
    def read():
        model = read_folder(folder)
        parse_config(DetectorConfig, part_of(model, "detector", "detr").config)
        load_lifter(model)

    check_damage(folder / name, read)


def test_a_body_folder(tmp_path):
    shutil.copytree(SHIPPED / "anny", tmp_path, dirs_exist_ok=True)
    check_damage(tmp_path / "model.json", lambda: load_autoencoder(tmp_path), examples=15)


def test_zeros_from_a_download_that_stopped_are_noticed(folder):
    path = folder / "weights.safetensors"
    path.write_bytes(path.read_bytes()[:-20] + bytes(20))
    with pytest.raises(Mp3dError, match=r"damaged or incomplete \(weights.safetensors: its check"):
        read_folder(folder)
    path.unlink()
    with pytest.raises(Mp3dError, match=r"incomplete \(weights.safetensors: No such file"):
        read_folder(folder)


@pytest.mark.parametrize(
    "config",
    [
        CropNetworkConfig(trunk=Dinov2Config(rank=3)),
        *(cls() for cls in (CameraNetworkConfig, FasterRcnnConfig, RoiHeadConfig)),
    ],
)
def test_each_config_comes_back_from_its_folder(tmp_path, config):
    write_folder(ModelFolder("any", {"a": Part("any", dataclasses.asdict(config))}), tmp_path)
    assert parse_config(type(config), read_folder(tmp_path).parts["a"].config) == config


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"closer_look": "Always"}, "\"closer_look\" is 'Always', not .*'always'"),
        ({"min_box_score": "0.5"}, "not float"),
        ({"canvas_px": [640]}, "canvas_px"),
        ({"min_box_score": 60}, "min_box_score 0 to 1"),
    ],
)
def test_a_mistyped_setting_is_named(setting, message):
    with pytest.raises(Mp3dError, match=message):
        parse_config(DetectorConfig, setting)


@pytest.mark.parametrize("kind", ["zip", "legacy"])
def test_a_torch_file(tmp_path, kind):
    with np.load(rcnn_inputs.REFERENCE) as reference:
        (path := tmp_path / "a.pth").write_bytes(reference[f"{kind}_file"].tobytes())
    check_damage(path, lambda: read_state_dict(path.read_bytes(), what="a.pth"))


@pytest.mark.parametrize("name", ["a.pkl", "a.npz"])
def test_an_smpl_file(tmp_path, name):
    fields, path = smpl_files.arrays(), tmp_path / name
    if name == "a.npz":
        np.savez(path, **fields)
    else:
        path.write_bytes(smpl_files.cleaned_pickle(fields, 4))

    def at_the_start(data, random):
        return damaged(data[:300], random) + data[300:]

    check_damage(path, lambda: read_smpl(path), at_the_start, examples=10)
