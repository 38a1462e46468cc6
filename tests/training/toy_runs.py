"""Runs of the toy config, in this process or in new ones, and what they leave behind."""

import dataclasses
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx

from mp3d_jax.training.loop import train
from tests.training import toy

ROOT = Path(__file__).parents[2]
HANG_S = 900


def train_here(workdir, task=toy.recipe.task, **run):
    workdir.mkdir(exist_ok=True)
    run = dataclasses.replace(toy.recipe.run, **run)
    train(dataclasses.replace(toy.recipe, task=task, run=run, data=workdir), workdir)
    return workdir


def train_apart(workdir, *flags, devices=1, environments=({},)):
    """`train.py`, in one process for each environment. Returns their statuses and output."""
    workdir.mkdir(exist_ok=True)
    command = [sys.executable, "train.py", toy.__file__, "--workdir", workdir, "--data", workdir]
    shared = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM_", "MP3D_"))}
    shared |= {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices),
        "JAX_ENABLE_COMPILATION_CACHE": "false",
    }
    if len(environments) > 1:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        shared |= {"MP3D_COORDINATOR": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
        shared["MP3D_PROCESS_COUNT"] = str(len(environments))
        environments = [own | {"MP3D_PROCESS_ID": str(i)} for i, own in enumerate(environments)]
    outputs = [workdir / f"output-{i}" for i in range(len(environments))]
    processes = []
    try:
        for own, output in zip(environments, outputs, strict=True):
            with output.open("w") as file:
                options = {"cwd": ROOT, "env": shared | own, "stdout": file, "stderr": file}
                processes.append(subprocess.Popen([*command, *flags], **options))
        statuses = [process.wait(HANG_S) for process in processes]
    finally:
        for process in processes:
            process.kill()
    texts = [output.read_text() for output in outputs]
    print(*texts)
    return statuses, texts


def saved_steps(workdir):
    return sorted(int(p.name) for p in (workdir / "checkpoints").iterdir() if p.name.isdigit())


def initial_weights():
    return nnx.to_pure_dict(nnx.state(toy.Network(), nnx.Param))


def saved_weights(workdir, step=toy.recipe.run.steps):
    weights = initial_weights()
    like = {"weights": weights, "moments": toy.recipe.optimiser.build(1).init(weights)}
    with ocp.StandardCheckpointer() as reader:
        state = reader.restore(workdir / "checkpoints" / str(step) / "state", like)
    return flat(state["weights"])


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def logged(workdir, split, name):
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [(row["step"], row[name]) for row in rows if row["split"] == split]


def assert_same_run(workdir, reference, tolerance=1e-5):
    np.testing.assert_allclose(
        saved_weights(workdir), saved_weights(reference), rtol=0, atol=tolerance
    )
    for figure in (("train", "loss"), ("train", "id"), ("train", "gradient_norm")):
        np.testing.assert_allclose(logged(workdir, *figure), logged(reference, *figure), tolerance)
    ours, theirs = (dict(logged(run, "validation", "error")) for run in (workdir, reference))
    assert toy.recipe.run.steps in ours
    np.testing.assert_allclose(list(ours.values()), [theirs[step] for step in ours], tolerance)
