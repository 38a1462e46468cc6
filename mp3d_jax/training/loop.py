"""The training loop that every model shares."""

import contextlib
import dataclasses
import functools
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array

from mp3d_jax.errors import Mp3dError
from mp3d_jax.training.checkpoints import Checkpoints
from mp3d_jax.training.log import Log
from mp3d_jax.training.recipe import Batch, Metrics, Recipe
from mp3d_jax.weights.folder import ModelFolder, read_folder, write_folder


def train(recipe: Recipe, workdir: Path) -> Path:
    """Train, resuming from `workdir` if it holds checkpoints. Returns the exported model folder."""
    task, run = recipe.task, recipe.run
    base = read_folder(recipe.base) if recipe.base else ModelFolder("default", {})
    batches = task.batches(recipe.data, run)
    validation = task.validation(recipe.data)
    graph, params, frozen = nnx.split(task.build(nnx.Rngs(run.seed)), nnx.Param, ...)
    optimiser = recipe.optimiser.build(run.steps)
    weights = nnx.to_pure_dict(params)

    def model_with(weights: Any, frozen: nnx.State) -> nnx.Module:
        return nnx.merge(graph, nnx.State(weights), frozen)

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state: Any, frozen: nnx.State, batch: Batch, step: int) -> tuple[Any, Metrics]:
        key = jax.random.fold_in(jax.random.key(run.seed), step)
        (loss, metrics), grads = jax.value_and_grad(
            lambda weights: task.loss(model_with(weights, frozen), batch, key), has_aux=True
        )(state["weights"])
        change, moments = optimiser.update(grads, state["moments"], state["weights"])
        state = {"weights": optax.apply_updates(state["weights"], change), "moments": moments}
        return state, {"loss": loss, "gradient_norm": optax.tree.norm(grads), **metrics}

    @jax.jit
    def score(weights: Any, frozen: nnx.State, batch: Batch, key: Array) -> Metrics:
        return task.score(model_with(weights, frozen), batch, key)

    def evaluate(weights: Any) -> dict[str, float]:
        return _mean(
            [score(weights, frozen, b, jax.random.key(i)) for i, b in enumerate(validation)]
        )

    checkpoints = Checkpoints(workdir / "checkpoints", _settings(recipe))
    with contextlib.closing(checkpoints), Log(workdir, run.steps) as log:
        done, state = checkpoints.restore(
            {"weights": weights, "moments": optimiser.init(weights)}, batches
        )
        recent, since = [], time.monotonic()
        for step in range(done + 1, run.steps + 1):
            state, metrics = update(state, frozen, next(batches), step)
            recent.append(metrics)
            log.advance(step)
            saving = step % run.save_every == 0 or step == run.steps
            if saving or step % run.log_every == 0:
                figures = _mean(recent)
                if not np.isfinite(list(figures.values())).all():
                    raise Mp3dError(
                        f"The loss is not finite by step {step}. The last good checkpoint is kept "
                        f"in {workdir}; check the data, or lower the learning rate."
                    )
                rate = len(recent) * run.batch_size / (time.monotonic() - since)
                log.write(step, "train", figures | {"examples_per_s": rate})
                recent, since = [], time.monotonic()
            if saving:
                checkpoints.save(step, state, batches)
            if step % run.evaluate_every == 0 and step < run.steps:
                log.write(step, "validation", evaluate(state["weights"]))
        figures = evaluate(state["weights"])
        log.write(run.steps, "validation", figures)

    record = {
        "examples seen": run.steps * run.batch_size,
        "validation": {name: round(value, 4) for name, value in figures.items()},
    }
    parts = {
        name: dataclasses.replace(part, training=part.training | record) if part.tensors else part
        for name, part in task.export(model_with(state["weights"], frozen)).items()
    }
    write_folder(ModelFolder(task.kind or base.kind, base.parts | parts), workdir / "model")
    return workdir / "model"


def _mean(metrics: list[Metrics]) -> dict[str, float]:
    on_host = jax.device_get(metrics)
    return {name: float(np.mean([m[name] for m in on_host])) for name in on_host[0]}


def _settings(recipe: Recipe) -> dict[str, Any]:
    """What decides the result, and so may not change when a run resumes."""
    settings = dataclasses.asdict(recipe)
    run = {name: settings["run"][name] for name in ("steps", "batch_size", "seed")}
    return {"task": settings["task"], "optimiser": settings["optimiser"], "run": run}
