"""Each kind of training step, as it would be split over eight GPUs.

JAX fixes its devices when it starts, so this file also runs as a script, in a process of its own.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
from flax import nnx

from mp3d_jax.models.camera.from_pixels import LensFeatures
from mp3d_jax.runtime import precision
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.engine.learner import Learner
from mp3d_jax.training.engine.sharding import Layout
from tests.training import shrunk
from tests.training.test_dense_head_task import ON_PIXELS

ROOT = Path(__file__).parents[2]
# The last two have all the losses of the crop network's and HG-RCNN's other configs.
STEPS = (
    "age",
    "dense_head",
    "lifter_placed",
    "lifter_h36m_true",
    "body",
    "camera",
    "lens",
    "finetune_lifter",
    "mubynet",
    "finetune_3d",
    "hg_rcnn_end_to_end",
)


def lens_batch(config):
    """Blank views in the shapes of the cached ones, since real ones take long to compile."""

    def read(canvas, size_hw):
        features = LensFeatures(config, dtype=np.float32, rngs=nnx.Rngs(0))
        tokens, frames = features.tokens(canvas, size_hw)[0], features.frames(canvas, size_hw)
        return tokens._asdict() | frames._asdict()

    shapes = jax.eval_shape(read, np.zeros((8, 48, 64, 3), np.uint8), np.ones((8, 2), np.int32))
    labels = {"truth": np.zeros((8, 3), "f4"), "kind": np.zeros(8, int), "scene": np.arange(8)}
    return labels | {name: np.zeros(x.shape, x.dtype) for name, x in shapes.items()}


def age_batch():
    numbers = dict.fromkeys(("age", "label", "photo", "person", "crop_px"), np.arange(8) % 4)
    return numbers | dict.fromkeys(("box_px", "weight"), np.ones(8)) | {"features": np.eye(8)}


def collectives(name, data):
    recipe = load_recipe(ROOT / "configs" / f"{name}.py")
    recipe = recipe if name in ("lens", "age", "dense_head") else shrunk.shrink(recipe, data)
    task = recipe.task
    if name == "finetune_lifter":
        lifter = replace(task.lifter, joints=("nose",), root="nose", width=8, blocks=1)
        task = replace(task, lifter=lifter, start_from=None)
    if name == "dense_head":
        task = ON_PIXELS
    task = task.resolved(data)
    recipe = replace(recipe, task=task, run=replace(recipe.run, batch_size=8))
    if name == "age":
        batch = age_batch()
        mock.patch("mp3d_jax.training.probe_task.read_views", lambda *_: batch).start()
    else:
        batch = lens_batch(task.network) if name == "lens" else next(task.batches(data, recipe.run))
    # The networks choose their kernels by this.
    with mock.patch.object(jax, "default_backend", lambda: "gpu"), precision("bfloat16"):
        shapes = nnx.eval_shape(lambda: task.build(nnx.Rngs(0)))
        model = jax.tree.map(lambda x: jax.device_put(np.zeros(x.shape, x.dtype)), shapes)
        with mock.patch.object(type(task), "build", lambda *_: model):
            step = Learner(recipe, Layout(recipe.run, jax.devices())).trace(batch)
    for_cuda = step.lower(lowering_platforms=("cuda",)).as_text()
    # Every platform has the same partitioner, so the CPU's compiler stands in.
    program = step.lower().compile().as_text()
    return {
        "devices": re.findall(r"num_partitions = (\d+)", for_cuda),
        "callbacks": "callback" in for_cuda,
        "sums": " all-reduce(" in program,
        "gathers": re.findall(r"= (.*?) all-(?:gather|to-all)(?:-start)?\(", program),
    }


def test_every_configs_task_is_among_the_steps():
    tasks = {path.stem: load_recipe(path).task for path in (ROOT / "configs").glob("*.py")}
    del tasks["posture"]  # Its step is that of age.
    for name, task in tasks.items():
        assert any(isinstance(tasks[step], type(task)) for step in STEPS), name


@pytest.mark.slow
def test_every_step_lowers_for_cuda_and_gathers_nothing(data):
    done = subprocess.run(
        [sys.executable, "-m", "tests.training.test_eight_gpus", data, *STEPS],
        cwd=ROOT,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    expected = {"devices": ["8"], "callbacks": False, "sums": True, "gathers": []}
    assert dict(json.loads(line) for line in lines if line.startswith("[")) == dict.fromkeys(
        STEPS, expected
    )


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)
    for name in sys.argv[2:]:
        print(json.dumps([name, collectives(name, Path(sys.argv[1]))]), flush=True)
