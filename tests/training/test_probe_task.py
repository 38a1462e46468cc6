"""The probes on made-up features, and what becomes of them in other model folders."""

from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from mp3d_jax.datasets.person_labels import PersonLabels
from mp3d_jax.errors import Mp3dError
from mp3d_jax.training import probe_task
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.loop import train
from mp3d_jax.weights.folder import read_folder
from mp3d_jax.weights.registry import load_network, with_parts

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.mark.parametrize(
    ("name", "shares"), [("age", [0.7, 0.2, 0.05, 0.05]), ("posture", [0.6, 0.3, 0.1])]
)
def test_a_head_learns_a_likelihood_ratio_whatever_the_shares(name, shares, tmp_path, monkeypatch):
    """Unit Gaussians whose means are m apart have the log ratio m x - m² / 2."""
    rng, means = np.random.default_rng(0), np.array([0, 1.0, 1.5, 2.0])[: len(shares)]
    label = rng.choice(len(shares), 20_000, p=shares)
    box_px = rng.choice([20, 400], len(label), p=[0.15, 0.85]).astype("f4")
    x = rng.normal(size=len(label)) + means[label] * (box_px > 20)  # The small show nothing.
    label[-500:] = -1  # Not labelled.
    views = {"features": np.float32(np.c_[3 * x + 7]), name: label, "box_px": box_px}
    views |= {"weight": np.ones_like(box_px), "photo": np.arange(len(x)), "crop_px": box_px}
    views["knees_unseen"] = np.ones_like(box_px)
    monkeypatch.setattr(probe_task, "read_views", lambda *_: views)
    recipe = load_recipe(CONFIGS / f"{name}.py")
    recipe = replace(
        recipe,
        task=replace(recipe.task, penalty=0.0),
        run=replace(recipe.run, steps=600),
        optimiser=replace(recipe.optimiser, learning_rate=1e-2),
        base=None,
    )
    head = load_network(read_folder(train(recipe, tmp_path)), name, jnp.float32)
    x = np.array([0.0, 1.0, 2.0])
    features, true = jnp.float32(np.c_[3 * x + 7]), means * x[:, None] - means**2 / 2
    np.testing.assert_allclose(head(features, jnp.full(3, 400.0)), true, atol=0.5)
    assert np.abs(head(features, jnp.full(3, 20.0))).max() < 0.3


def test_fine_tuning_keeps_the_head_unless_its_features_are_others():
    task = load_recipe(CONFIGS / "finetune.py").task
    assert {part.architecture for part in task.carried().values()} == {"age_head", "posture_head"}
    assert not replace(task, network=replace(task.network, taps=(4, 7, 9, 11))).carried()
    assert not replace(task, start_from=None).carried()


def test_a_head_leaves_a_model_with_the_features_that_it_read():
    default = read_folder("default")
    keypoints, detector = (default.parts[name] for name in ("keypoints", "detector"))
    same = {"keypoints": keypoints, "detector": replace(detector, config={})}
    assert set(with_parts(default, same)) == set(default.parts)
    other = replace(keypoints, tensors={**keypoints.tensors, "box_prompt": np.zeros(384)})
    assert set(default.parts) - set(with_parts(default, {"keypoints": other})) == {"age", "posture"}


def test_a_label_goes_to_the_one_box_that_fits_it_best(tmp_path):
    path = tmp_path / "ages.csv"
    path.write_text(
        "image_id,x,y,width,height,age\n70,10,10,20,40,2\n70,100,0,9,9,0\n70,200,0,9,9,\n"
    )
    boxes = np.array([[12, 10, 32, 50], [10, 10, 30, 50], [200, 0, 209, 9.0]])
    assert PersonLabels(path, "age", 4).of("a/0070.jpg", boxes, 0.5).tolist() == [-1, 2, -1]
    assert PersonLabels(path, "age", 4).of("7.jpg", boxes, 0.5).tolist() == [-1, -1, -1]
    with pytest.raises(Mp3dError, match="line 2"):
        PersonLabels(path, "age", 2)


def test_labels_are_read_as_a_spreadsheet_saves_them(tmp_path):
    path = tmp_path / "ages.csv"
    path.write_text("Image ID;X;Y;Width;Height;Age\n70;10,5;10;20;40;2,0\n;;;;;\n", "utf-16")
    assert PersonLabels(path, "age", 4).of("70.jpg", np.array([[10, 10, 30, 50.0]]), 0.9) == [2]
