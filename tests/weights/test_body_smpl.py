import os
import pickle

import jax
import numpy as np
import pytest

from mp3d_jax.errors import Mp3dError
from mp3d_jax.weights.importers.smpl import read_smpl
from tests.fixtures import smpl_files


@pytest.fixture(scope="module")
def fields():
    return smpl_files.arrays()


@pytest.mark.parametrize("protocol", ["python 2", 0, 2, 4, 5])
def test_every_pickle_reads_as_the_npz_does(protocol, fields, tmp_path):
    if protocol == "python 2":
        data = smpl_files.original_pickle(fields)
        assert b"chumpy.ch" in data
    else:
        data = smpl_files.cleaned_pickle(fields, protocol)
    (tmp_path / "a.pkl").write_bytes(data)
    np.savez(tmp_path / "a.npz", **fields, unused=np.array({}))
    ours, plain = read_smpl(tmp_path / "a.pkl"), read_smpl(tmp_path / "a.npz")
    for found, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(plain), strict=True):
        assert np.array_equal(found, expected)
    np.testing.assert_allclose(
        ours.rig.points_m[:24], fields["J_regressor"] @ fields["v_template"], atol=1e-6
    )


@pytest.mark.parametrize("suffix", ["pkl", "npz"])
def test_a_file_that_would_run_code_is_refused(suffix, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"v_template": MakesFolder()}))
    np.savez(tmp_path / "a.npz", v_template=np.array(MakesFolder()))
    with pytest.raises(Mp3dError, match=r"mkdir', which is not loaded|pickled objects"):
        read_smpl(tmp_path / f"a.{suffix}")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"v_template": np.zeros((10475, 3))}, "10475×3, not SMPL's 6890×3"),
        ({"v_template": np.full((6890, 3), np.nan)}, "not finite"),
        ({"v_template": np.full((6890, 3), None)}, "damaged"),
        ({"kintree_table": np.zeros((2, 24))}, "kintree_table"),
        ({"f": np.array([[0, 1, 6890]])}, "faces"),
    ],
)
def test_another_model_is_named(change, message, fields, tmp_path):
    (tmp_path / "a.pkl").write_bytes(smpl_files.cleaned_pickle(fields | change, 4))
    with pytest.raises(Mp3dError, match=message):
        read_smpl(tmp_path / "a.pkl")


@pytest.mark.parametrize(
    ("data", "message"),
    [(None, "cannot be read"), (b"", "damaged"), (b"<html>", "damaged"), (b"}.", "no v_template")],
)
def test_other_files_get_one_line(data, message, tmp_path):
    if data is not None:
        (tmp_path / "a.pkl").write_bytes(data)
    with pytest.raises(Mp3dError, match=message):
        read_smpl(tmp_path / "a.pkl")
