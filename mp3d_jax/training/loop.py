"""The training loop that every model shares, on one device or on many hosts."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import jax
from flax import nnx
from jax.experimental import multihost_utils

from mp3d_jax.errors import Mp3dError
from mp3d_jax.training.engine.checkpoints import Checkpoints
from mp3d_jax.training.engine.learner import Learner
from mp3d_jax.training.engine.log import Log
from mp3d_jax.training.engine.monitor import Monitor
from mp3d_jax.training.engine.preemption import Preempted, deferred_sigterm
from mp3d_jax.training.engine.profiler import Profiler
from mp3d_jax.training.engine.sharding import Layout
from mp3d_jax.training.recipe import Batch, Recipe
from mp3d_jax.weights.folder import ModelFolder, read_folder, write_folder


def train(recipe: Recipe, workdir: Path, *, devices: Sequence[Any] | None = None) -> Path:
    """Train, resuming from `workdir` if it holds checkpoints. Returns the exported model folder.

    Every process of a cluster calls this alike. It uses all devices unless given `devices`.
    After SIGTERM it saves and raises `Preempted`.
    """
    task, run = recipe.task, recipe.run
    devices = devices or jax.devices()
    layout = Layout(run, devices)
    base = read_folder(recipe.base) if recipe.base else ModelFolder("default", {})

    with contextlib.ExitStack() as stack:
        enter = stack.enter_context
        enter(_precision(run.precision))
        checkpoints = enter(closing(Checkpoints(workdir / "checkpoints", _settings(recipe))))
        batches = task.batches(recipe.data, run)
        validation = task.validation(recipe.data)
        learner = Learner(recipe, layout)
        done, learner.state = checkpoints.restore(learner.state, batches)

        log = enter(closing(Log(workdir, run.steps, done)))
        log.say(
            f"From step {done} of {run.steps}, on {len(devices)} × {devices[0].device_kind} "
            f"in {jax.process_count()} process(es)."
        )
        profiler = enter(closing(Profiler(workdir / "tensorboard", run.profile_steps)))
        sigterm = enter(deferred_sigterm())
        stack.callback(checkpoints.wait)  # While SIGTERM is still deferred.
        monitor = Monitor(run.batch_size)

        def evaluate(step: int) -> dict[str, float]:
            figures = learner.evaluate(validation)
            log.write(step, "validation", figures)
            model = learner.local_model()
            if validation and log.takes_pictures:
                log.show(step, task.pictures(model, validation[0], jax.random.key(0)))
            return figures

        for step in range(done + 1, run.steps + 1):
            profiler.before(step, learner.state)
            monitor.add(step, learner.step(_next(batches, step), step, sigterm.is_set()))
            log.advance(step)

            last = step == run.steps
            stopping = monitor.stop_agreed and not last
            saving = step % run.save_every == 0 or last or stopping
            evaluating = step % run.evaluate_every == 0 and not last
            if step % run.log_every == 0 or saving or evaluating:
                # This checks every step so far, so that nothing non-finite is ever saved.
                log.write(step, "train", monitor.summary())
            if saving:
                checkpoints.save(step, learner.state, batches)
            if stopping:
                raise Preempted(f"Saved step {step} on SIGTERM. Run the same command to resume.")
            if evaluating:
                evaluate(step)
                monitor.start_clock()

        _export(recipe, evaluate(run.steps), learner.local_model(), base, workdir / "model")
    return workdir / "model"


def _next(batches: Iterator[Batch], step: int) -> Batch:
    batch = next(batches, None)
    if batch is None:
        raise Mp3dError(f"The batches ran out at step {step}. Task.batches must repeat its data.")
    return batch


def _export(
    recipe: Recipe, figures: dict[str, float], model: nnx.Module, base: ModelFolder, folder: Path
) -> None:
    if jax.process_index() == 0:
        record: dict[str, Any] = {"examples seen": recipe.run.steps * recipe.run.batch_size}
        if figures:
            record["validation"] = {name: round(value, 4) for name, value in figures.items()}
        parts = {
            name: dataclasses.replace(p, training=p.training | record) if p.tensors else p
            for name, p in recipe.task.export(model).items()
        }
        write_folder(ModelFolder(recipe.task.kind or base.kind, base.parts | parts), folder)
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices("exported")


@contextlib.contextmanager
def _precision(name: str) -> Iterator[None]:
    """Decide what `runtime.compute_dtype` tells the task."""
    if name == "auto":
        yield
        return
    before = os.environ.get("MP3D_DTYPE")
    os.environ["MP3D_DTYPE"] = name
    try:
        # Unless told, GPUs round the factors of a float32 product to ten bits.
        with jax.default_matmul_precision("highest" if name == "float32" else None):
            yield
    finally:
        del os.environ["MP3D_DTYPE"]
        if before is not None:
            os.environ["MP3D_DTYPE"] = before


def _settings(recipe: Recipe) -> dict[str, Any]:
    """What defines the experiment, and so may not change when a run resumes."""
    settings = dataclasses.asdict(recipe)
    return {
        "the task's class": type(recipe.task).__name__,
        "task": settings["task"],
        "optimiser": settings["optimiser"],
        "run": {name: settings["run"][name] for name in ("steps", "batch_size", "seed")},
    }
