import argparse
import collections
import io
import os
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest

from mp3d_jax.errors import Mp3dError
from mp3d_jax.weights.importers.torch_file import read_state_dict
from tests.fixtures import rcnn_inputs
from tests.fixtures.torch_files import archive, state_dict_file


def written_by_pytorch(kind):
    with np.load(rcnn_inputs.REFERENCE) as reference:
        return reference[f"{kind}_file"].tobytes()


@pytest.mark.parametrize("kind", ["zip", "legacy"])
def test_reads_what_pytorch_wrote(kind):
    tensors = read_state_dict(written_by_pytorch(kind), what="f")
    grid = np.arange(24).reshape(4, 6)
    for name in ("parameter", "half", "bfloat16", "double"):
        np.testing.assert_array_equal(tensors[name], grid)
    np.testing.assert_array_equal(tensors["view"], grid[1:, ::2].T)
    assert tensors["num_batches_tracked"].shape == ()
    assert tensors["running_var"].tolist() == [1, 1]


@pytest.mark.parametrize("kind", ["zip", "legacy"])
def test_a_file_cut_anywhere_is_an_error(kind):
    data = written_by_pytorch(kind)
    for length in (*range(0, len(data), 37), len(data) - 1):
        with pytest.raises(Mp3dError, match=r"^f is damaged"):
            read_state_dict(data[:length], what="f")


@pytest.mark.parametrize("wrap", [archive, bytes, lambda pickled: tar_file(pickled)])
def test_names_off_the_list_are_refused_and_not_run(wrap, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(Mp3dError, match=r"holds '\w+\.mkdir'.*state_dict"):
        read_state_dict(wrap(pickle.dumps({"x": MakesFolder()}, 2)), what="f")
    assert not (tmp_path / "ran").exists()


def tar_file(pickled):
    """The layout that `legacy_load` of torch/serialization.py reads, with a view of a storage."""

    def entry(*parts):
        return b"\x80\x02(" + b"".join(parts) + b"t."

    storages = pickle.dumps(1, 2) + entry(b"K\x07", b"U\x03cpu", b"ctorch\nFloatStorage\n")
    storages += struct.pack("<q8f", 8, *range(8)) + pickle.dumps([(8, 7, 1, 7)], 2)
    tensors = pickle.dumps(1, 2) + entry(b"K\x09", b"K\x08", b"ctorch\nFloatTensor\n")
    tensors += struct.pack("<6q", 2, 2, 3, 1, 2, 1)
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for name, data in {"storages": storages, "tensors": tensors, "pickle": pickled}.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


@pytest.mark.parametrize("value", [b"U\x019Q", b"ctorch.nn.parameter\nParameter\nU\x019Q\x85R"])
def test_reads_the_tar_format(value):
    tensors = read_state_dict(tar_file(b"\x80\x02}U\x01x" + value + b"s."), what="f")
    assert tensors["x"].tolist() == [[2, 4, 6], [3, 5, 7]]


def test_reads_early_tensors_within_a_training_scripts_checkpoint():
    with zipfile.ZipFile(io.BytesIO(state_dict_file({"module.x": np.arange(3)}))) as file:
        state, storage = file.read("archive/data.pkl")[2:-1], file.read("archive/data/0")
    rest = {"args": argparse.Namespace(lr=0.1), "milestones": collections.Counter([16, 22])}
    pickled = pickle.dumps(rest, 2)[:-1] + b"U\x05model" + state.replace(b"_v2", b"") + b"s."
    assert read_state_dict(archive(pickled, [storage]), what="f")["x"].tolist() == [0, 1, 2]


def test_other_contents_are_refused():
    with pytest.raises(Mp3dError, match="not a dictionary of tensors"):
        read_state_dict(archive(pickle.dumps([1, 2], 2)), what="f")
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as compressed:
        compressed.writestr("archive/data.pkl", pickle.dumps({}, 2))
    with pytest.raises(Mp3dError, match="compressed"):
        read_state_dict(file.getvalue(), what="f")


@pytest.mark.parametrize("offset", [1, -1])
def test_a_tensor_cannot_reach_outside_its_storage(offset):
    with pytest.raises(Mp3dError, match="damaged"):
        read_state_dict(state_dict_file({"x": np.ones(4, "f4")}, offset), what="f")
