import hashlib

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

from mp3d_jax.errors import Mp3dError
from mp3d_jax.weights import hub
from mp3d_jax.weights.importers.resnet import read_classifier

DATA = safetensors.numpy.save({"x": np.ones(2)})


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """The revisions that were looked up in a cache, which has one file for every repository."""
    blob, link = (
        tmp_path / hashlib.sha256(DATA).hexdigest(),
        tmp_path / "snapshots" / "abc" / "file",
    )
    blob.write_bytes(DATA)
    link.parent.mkdir(parents=True)
    link.symlink_to(blob)
    revisions = []
    monkeypatch.delenv("MP3D_TRUNKS", raising=False)
    monkeypatch.setattr(
        huggingface_hub,
        "try_to_load_from_cache",
        lambda *_, revision: revisions.append(revision) or str(link),
    )
    return revisions


def test_a_folder_that_names_no_revision_gets_the_pinned_one(asked):
    hub.find_file(hub.Trunk("facebook/dinov2-small", hub.DINOV2_SMALL.sha256), hub.WEIGHTS_FILE)
    assert asked == ["ed25f3a31f01632728cabb09d1542f84ab7b0056"]


def test_a_named_backbone_is_pinned_to_the_commit_that_it_had(asked):
    assert hub.read_trunk(hub.pin("some/backbone"))["x"].tolist() == [1, 1]
    assert asked == [None, "abc"]


def test_a_whole_file_of_another_backbone_is_not_called_damaged(asked):
    with pytest.raises(Mp3dError, match=r"is whole.*--task\.backbone"):
        hub.read_trunk(hub.Trunk("some/backbone", hub.DINOV2_SMALL.sha256))


@pytest.mark.parametrize("name", ["timm/resnext101_32x8d.tv_in1k", "timm/vgg16.tv_in1k"])
def test_any_classifier_is_found_in_the_offline_folder(tmp_path, monkeypatch, name):
    monkeypatch.setenv("MP3D_TRUNKS", str(tmp_path))
    (tmp_path / name).mkdir(parents=True)
    (tmp_path / name / hub.WEIGHTS_FILE).write_bytes(DATA)
    assert read_classifier(name)["x"].tolist() == [1, 1]
