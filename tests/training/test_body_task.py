from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy.spatial.transform import Rotation

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.body.autoencoder import Code
from mp3d_jax.training import body_task, command
from mp3d_jax.training.loop import train
from mp3d_jax.weights.body import load_autoencoder
from mp3d_jax.weights.folder import read_folder
from mp3d_jax.weights.tables import named_tensors
from tests.fixtures import smpl_files
from tests.training.shrunk import shrink

CONFIG = Path(__file__).parents[2] / "configs" / "body.py"


def test_the_config_trains_for_a_users_smpl_with_labels(tmp_path, monkeypatch, quick_compiler):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(body_task, "_VALIDATION_POSES", 2)
    Path("smpl.pkl").write_bytes(smpl_files.original_pickle(smpl_files.arrays()))
    np.savez("labels.npz", pose=np.full((3, 72), 0.1), shape=np.ones((3, 10)))
    flags = "--workdir run --task.network.body smpl.pkl --task.labels labels.npz"
    recipe, _ = command.parse_flags(command.load_recipe(CONFIG), flags.split())
    recipe = shrink(replace(recipe, task=replace(recipe.task, labelled_share=1.0)), tmp_path)
    before = named_tensors(recipe.task.build(nnx.Rngs(0)))
    folder = train(recipe, tmp_path / "run")

    monkeypatch.chdir(folder)
    network, body = load_autoencoder(folder)
    assert (body.name, len(body.bones)) == ("smpl", 24)
    for name, after in named_tensors(network).items():
        assert np.abs(np.asarray(after) - np.asarray(before[name])).max() > 2e-4, name
    # The first pose alone already suits a rig that rests in a T.
    assert read_folder(folder).parts["body"].training["validation"]["mpjpe_mm"] < 40
    (tmp_path / "smpl.pkl").unlink()
    with pytest.raises(Mp3dError, match=r"smpl\.pkl, which is missing"):
        load_autoencoder(folder)


def test_labels_are_compared_as_rotations():
    start = Rotation.from_rotvec([0, 2, 0]).as_matrix()[None]
    code = Code(jnp.array(start), jnp.array([[[0, 0.5, 0], [1.0, 0, 0]]]), jnp.zeros((1, 2)))
    same = jnp.array([[[0, 2.5, 0], [1 - 2 * np.pi, 0, 0]]])
    errors = jax.jit(body_task._label_errors)
    assert errors(code, code._replace(pose=same))[0] == pytest.approx(0, abs=1e-6)
    other = code._replace(pose=same.at[0, 1, 0].set(1.1), shape=jnp.ones((1, 2)))
    assert errors(code, other)[0] == pytest.approx(0.1**2 + 1, abs=1e-4)


def test_labels_of_another_body_are_refused(tmp_path):
    np.savez(tmp_path / "labels.npz", pose=np.zeros((5, 72)), shape=np.zeros((5, 10)))
    recipe = command.load_recipe(CONFIG)
    with pytest.raises(Mp3dError, match=r"pose \[N, 60\]"):
        replace(recipe.task, labels="labels.npz").batches(tmp_path, recipe.run)
