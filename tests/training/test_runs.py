"""Runs as people manage them: longer, averaged, exported, logged elsewhere, kept in a bucket."""

import dataclasses
import types

import numpy as np
import pytest
from etils import epath

from mp3d_jax.errors import Mp3dError
from mp3d_jax.training import command
from mp3d_jax.training.engine import workdir as workdirs
from mp3d_jax.training.loop import export, train
from mp3d_jax.weights.folder import read_folder
from tests.training import toy
from tests.training.toy_runs import (
    assert_same_run,
    flat,
    initial_weights,
    logged,
    saved_steps,
    saved_weights,
    train_here,
)


def changed(data, optimiser=(), **run):
    return dataclasses.replace(
        toy.recipe,
        run=dataclasses.replace(toy.recipe.run, **run),
        optimiser=dataclasses.replace(toy.recipe.optimiser, **dict(optimiser)),
        data=data,
    )


def exported_weights(folder):
    tensors = read_folder(folder).parts["toy"].tensors
    return flat([tensors[name] for name in sorted(tensors) if name != "frozen"])


def test_a_finished_run_goes_on_and_cannot_go_back(tmp_path, unbroken):
    train_here(tmp_path, steps=4)
    assert_same_run(train_here(tmp_path), unbroken, tolerance=0)
    with pytest.raises(Mp3dError, match="already at step 9"):
        train_here(tmp_path, steps=8)


def test_the_best_checkpoint_outlives_the_others_and_is_exported(tmp_path, unbroken):
    # The error falls as the run goes on, so the highest is an early one.
    flags = [toy.__file__, f"--workdir={tmp_path}", f"--data={tmp_path}"]
    flags += ["--run.evaluate-every=2", "--run.keep-best", "error", "max"]
    command.main([*flags, "--run.steps=3"])
    command.main(flags)
    best, error = max(logged(tmp_path, "validation", "error"), key=lambda row: row[1])
    assert best <= 3
    assert saved_steps(tmp_path) == [best, 8, 9]
    command.main([*flags, "--export", "best"])
    folder = tmp_path / "model_best"
    np.testing.assert_allclose(exported_weights(folder), saved_weights(tmp_path, best), atol=1e-3)
    record = read_folder(folder).parts["toy"].training
    assert record == {"examples seen": 16 * best, "validation": {"error": round(error, 4)}}
    with pytest.raises(SystemExit, match=f"no checkpoint 7. Give one of: {best} 8 9 latest best"):
        command.main([*flags, "--export", "7"])
    with pytest.raises(Mp3dError, match="best one needs held-out data"):
        export(toy.recipe, unbroken, "best")


def test_the_moving_average_is_exported_and_loggers_get_every_line(tmp_path):
    lines = []
    recipe = changed(tmp_path, {"ema_decay": 0.25}, steps=4, validation_batch_size=10)
    folder = train(dataclasses.replace(recipe, loggers=(lambda *x: lines.append(x),)), tmp_path)
    plain = train_here(tmp_path / "plain", steps=4, save_every=1, keep_checkpoints=None)
    average = flat(initial_weights())
    for step, decay in enumerate([1 / 10, 2 / 11, 0.25, 0.25], start=1):
        average = decay * average + (1 - decay) * saved_weights(plain, step)
    np.testing.assert_allclose(exported_weights(folder), average, atol=5e-4)
    assert np.abs(average - saved_weights(plain, 4)).max() > 5e-3
    losses = [(step, row["train/loss"]) for step, row in lines if "train/loss" in row]
    assert losses == logged(plain, "train", "loss")
    assert list(lines[-1][1]) == ["validation/error"]


def test_the_validation_batch_changes_no_metric(unbroken):
    folder = export(changed(unbroken, validation_batch_size=7), unbroken, "9")
    assert read_folder(folder).parts["toy"].training == (
        read_folder(unbroken / "model").parts["toy"].training
    )


def test_a_bucket_gets_everything_and_resumes(tmp_path, monkeypatch, unbroken):
    """A folder stands in for the bucket, so that no client is ever made."""

    def in_folder(url):
        assert url == "gs://bucket/run"
        return epath.Path(tmp_path / "bucket")

    monkeypatch.setattr(workdirs, "epath", types.SimpleNamespace(Path=in_folder))
    monkeypatch.chdir(tmp_path)
    for steps in ("4", "9"):
        command.main([toy.__file__, "--workdir=gs://bucket/run", "--data=.", "--run.steps", steps])
    monkeypatch.undo()
    assert {path.name for path in tmp_path.iterdir()} == {"bucket", "seen-0"}
    assert_same_run(tmp_path / "bucket", unbroken, tolerance=0)
    assert len(list((tmp_path / "bucket" / "tensorboard").iterdir())) in (1, 2)
    np.testing.assert_array_equal(
        exported_weights(tmp_path / "bucket" / "model"), exported_weights(unbroken / "model")
    )


def test_other_urls_are_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Mp3dError, match="cannot be a work folder"):
        train(toy.recipe, "nowhere://bucket/run")
    with pytest.raises(SystemExit, match="--data is a URL"):
        command.main([toy.__file__, "--workdir=run", "--data=nowhere://bucket"])
    assert not list(tmp_path.iterdir())


def test_help_lists_the_fields_of_a_task_in_a_config(capsys):
    with pytest.raises(SystemExit, match="0"):
        command.main([toy.__file__, "--help"])
    assert "--task.held-out" in capsys.readouterr().out
