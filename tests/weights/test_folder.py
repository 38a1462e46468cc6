import dataclasses
import hashlib
import json
import socket
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.backbones.dinov2 import Dinov2Config
from mp3d_jax.models.keypoints.crop_network import CropNetworkConfig
from mp3d_jax.weights.folder import (
    SHIPPED,
    ModelFolder,
    Part,
    parse_config,
    read_folder,
    write_folder,
)
from mp3d_jax.weights.hub import DINOV2_SMALL, Trunk, read_trunk

CONFIG = CropNetworkConfig(joints=("a", "b"), trunk=Dinov2Config(rank=3))


@pytest.fixture
def folder(tmp_path):
    tensors = {"a.kernel": np.arange(6.0).reshape(2, 3).T, "large": np.array([1e6])}
    part = Part("crop_network", dataclasses.asdict(CONFIG), DINOV2_SMALL, {"data": "ours"}, tensors)
    write_folder(ModelFolder("default", {"keypoints": part}), tmp_path)
    return tmp_path


def test_a_folder_reads_back_whole(folder):
    part = read_folder(folder).parts["keypoints"]
    assert parse_config(CropNetworkConfig, part.config) == CONFIG
    assert part.trunk == DINOV2_SMALL
    assert part.tensors["a.kernel"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert part.tensors["large"] == 1e6
    assert "Data: ours" in (folder / "README.md").read_text()


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors"])
def test_half_a_file_is_named_as_damage(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(Mp3dError, match="is damaged"):
        read_folder(folder)


def test_a_later_version_asks_for_an_upgrade(folder):
    header = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(header | {"version": 2}))
    with pytest.raises(Mp3dError, match="Upgrade"):
        read_folder(folder)


def test_an_unknown_name_lists_the_shipped_models():
    with pytest.raises(Mp3dError, match="one of: accurate, default, fast"):
        read_folder("best")


def test_the_default_model_keeps_to_its_share_of_the_package():
    assert sum(path.stat().st_size for path in (SHIPPED / "default").iterdir()) < 18e6


def test_a_trunk_loads_from_a_local_folder_if_its_hash_is_right(tmp_path, monkeypatch):
    monkeypatch.setenv("MP3D_TRUNKS", str(tmp_path))
    data = safetensors.numpy.save({"x": np.ones(2)})
    trunk = Trunk("some/trunk", hashlib.sha256(data).hexdigest())
    with pytest.raises(Mp3dError, match="No such file"):
        read_trunk(trunk)
    file = tmp_path / "some" / "trunk" / "model.safetensors"
    file.parent.mkdir(parents=True)
    file.write_bytes(data)
    assert read_trunk(trunk)["x"].tolist() == [1, 1]
    file.write_bytes(data[:-1])
    with pytest.raises(Mp3dError, match="is damaged"):
        read_trunk(trunk)


def test_an_unreachable_hub_gets_one_line(tmp_path, monkeypatch, sample):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.delenv("MP3D_TRUNKS", raising=False)
        command = [sys.executable, "-c", "from mp3d_jax.cli import main; main()"]
        command += ["predict", sample, "--out", tmp_path]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert "facebook/dinov2-small" in line
    assert "MP3D_TRUNKS" in line
