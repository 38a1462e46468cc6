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
from flax import nnx

from mp3d_jax.runtime import precision
from mp3d_jax.training.command import load_recipe
from mp3d_jax.training.engine.learner import Learner
from mp3d_jax.training.engine.sharding import Layout
from tests.training import shrunk

ROOT = Path(__file__).parents[2]
# The last two have all the losses of the crop network's and HG-RCNN's other configs.
STEPS = (
    "lifter_placed",
    "lifter_h36m_true",
    "body",
    "camera",
    "mubynet",
    "finetune_3d",
    "hg_rcnn_end_to_end",
)


def collectives(name, data):
    recipe = shrunk.shrink(load_recipe(ROOT / "configs" / f"{name}.py"), data)
    task = recipe.task.resolved(data)
    recipe = replace(recipe, task=task, run=replace(recipe.run, batch_size=8))
    batch = next(task.batches(data, recipe.run))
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
