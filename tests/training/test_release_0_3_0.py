"""What users of 0.3.0 have: copies of its configs, programs, results, models and checkpoints.

That release wrote the archive: its configs, the settings that its checkpoints store for each, the
imports that its docs show, its toy config stopped at step 5, a result, and its default model.json.
"""

import json
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import mp3d_jax
from mp3d_jax import functional
from mp3d_jax.training import command
from mp3d_jax.training.engine import checkpoints
from tests.training.toy_runs import saved_weights


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    with zipfile.ZipFile(Path(__file__).with_name("release_0.3.0.zip")) as archive:
        archive.extractall(folder)
    return folder


def test_the_imports_of_its_docs_resolve(release):
    assert {"place", "join_cluster", "Mix"} <= set(runpy.run_path(str(release / "imports.py")))


def test_its_configs_load_and_would_resume_its_runs(release):
    saved = json.loads((release / "settings.json").read_text())
    assert len(saved) == 25
    for name, settings in saved.items():
        recipe = command.load_recipe(release / "configs" / f"{name}.py")
        assert not checkpoints._differences(settings, checkpoints._settings(recipe)), name


def test_its_checkpoint_resumes_to_the_weights_of_an_unbroken_run(release, unbroken, capsys):
    arguments = [str(release / "toy.py"), f"--workdir={release / 'run'}", f"--data={release}"]
    with pytest.raises(SystemExit, match=r"ema_decay was 0\.0"):
        command.main([*arguments, "--optimiser.ema-decay", "0.9"])
    command.main(arguments)
    assert "From step 5 of 9" in capsys.readouterr().out
    np.testing.assert_allclose(saved_weights(release / "run"), saved_weights(unbroken), atol=1e-5)


def test_its_result_opens_whole_and_lifts_again(release, estimator, tmp_path):
    scene = mp3d_jax.read_scene(release / "poses.json")
    scene.save(tmp_path, pictures=False)
    old, new = (json.loads((folder / "poses.json").read_text()) for folder in (release, tmp_path))
    assert only_what_is_in(old, new) == old
    [before], [after] = (x.frames[0].people for x in (scene, estimator.lift(scene)))
    np.testing.assert_allclose(after.joints_camera, before.joints_camera, atol=0.35)


def only_what_is_in(old, new):
    if isinstance(old, dict):
        return {name: only_what_is_in(old[name], new[name]) for name in old}
    return [*map(only_what_is_in, old, new)] if isinstance(old, list) else new


def test_its_model_folder_loads(release, trunks):
    """Only the names and shapes of its tensors are kept."""
    shapes = json.loads((release / "model" / "shapes.json").read_text())
    tensors = {name: np.ones(shape, "f2") for name, shape in shapes.items()}
    safetensors.numpy.save_file(tensors, release / "model" / "weights.safetensors")
    model = functional.load(release / "model")
    assert set(model.params) == {"detector", "keypoints", "lifter", "camera_network"}
