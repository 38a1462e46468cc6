"""A config with a tiny regression task. TOY_* variables make things go wrong at a chosen step."""

import dataclasses
import os
import signal
import sys
from pathlib import Path

import grain
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from mp3d_jax.runtime import compute_dtype
from mp3d_jax.training.recipe import Optimiser, Recipe, Run, Task
from mp3d_jax.weights.folder import Part
from mp3d_jax.weights.tables import named_tensors

WIDTH = 8
PICTURE = np.arange(4 * 6 * 3, dtype=np.uint8).reshape(4, 6, 3)
FROZEN = np.eye(WIDTH, dtype=np.float32)[::-1]


class Block(nnx.Module):
    def __init__(self, rng):
        self.widen = nnx.Param(jnp.asarray(rng.normal(0, 0.3, (WIDTH, 32)), jnp.float32))
        self.narrow = nnx.Param(jnp.asarray(rng.normal(0, 0.3, (32, WIDTH)), jnp.float32))

    def __call__(self, x):
        return x + jnp.tanh(x @ self.widen[...]) @ self.narrow[...]


class Network(nnx.Module):
    def __init__(self):
        rng = np.random.default_rng(0)
        self.frozen = nnx.Variable(jnp.asarray(FROZEN))
        self.blocks = nnx.List([Block(rng), Block(rng)])
        self.bias = nnx.Param(jnp.zeros(WIDTH))

    def __call__(self, x):
        x = x @ self.frozen[...]
        for block in self.blocks:
            x = block(x)
        return x + self.bias[...]


def examples(ids):
    x = np.array([np.random.default_rng(i).normal(size=WIDTH) for i in ids], np.float32)
    return {"id": np.array(ids, np.float32), "x": x, "y": np.sin(x), "root": np.ones(len(x), "f4")}


@dataclasses.dataclass(frozen=True)
class Toy(Task[Network]):
    noise: float = 0.1
    held_out: tuple[int, ...] = (16, 3)
    """The sizes of the validation batches: one that splits over devices, and one that doesn't."""

    def build(self, rngs):
        return Network()

    def batches(self, data, run):
        def load(index):
            ids = [index * run.batch_size + row for row in run.local_rows]
            with (data / f"seen-{jax.process_index()}").open("a") as file:
                print(*ids, file=file)
            batch = examples(ids)
            fault, _, step = os.environ.get("TOY_FAULT", "").partition(" at ")
            if step == str(index + 1):
                if fault == "loss":
                    batch["y"][-1] = np.nan
                elif fault == "gradient":
                    batch["root"][-1] = 0
                else:
                    signal.raise_signal(signal.Signals[fault])
            return batch

        no_prefetch = grain.ReadOptions(0, 0)
        return iter(grain.MapDataset.range(run.steps).map(load).to_iter_dataset(no_prefetch))

    def validation(self, data):
        return [examples(range(10_000, 10_000 + size)) for size in self.held_out]

    def loss(self, model, batch, key):
        found = model(batch["x"] + self.noise * jax.random.normal(key, batch["x"].shape))
        # Constant, but its slope is not finite where `root` is 0.
        trap = jnp.sqrt(batch["root"] + 0 * found[:, 0]).mean() - 1
        bits = jnp.float32(8 * compute_dtype().itemsize)
        return jnp.mean((found - batch["y"]) ** 2) + trap, {"id": batch["id"].mean(), "bits": bits}

    def score(self, model, batch, key):
        return {"error": jnp.abs(model(batch["x"]) - batch["y"]).mean()}

    def pictures(self, model, batch, key):
        assert np.isfinite(model(batch["x"])).all()
        return {"ramp": PICTURE}

    def export(self, model):
        tensors = {name: np.asarray(value) for name, value in named_tensors(model).items()}
        return {"toy": Part("toy", {}, tensors=tensors)}


def _die_before_a_save_is_whole(event, arguments):
    if event == "os.rename" and Path(arguments[1]).name == os.environ["TOY_KILL_IN_SAVE"]:
        signal.raise_signal(signal.SIGKILL)


if "TOY_KILL_IN_SAVE" in os.environ:
    sys.addaudithook(_die_before_a_save_is_whole)

recipe = Recipe(
    Toy(),
    Run(steps=9, batch_size=16, log_every=1, save_every=3, evaluate_every=4, precision="float32"),
    # Unlike Adam, SGD shows a gradient that is wrong by a factor.
    Optimiser(0.05, 0.01, 0.0, 0.0, clip_norm=float("inf"), method="sgd"),
    base=None,
)
