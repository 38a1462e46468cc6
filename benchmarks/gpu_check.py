"""Does the GPU give the CPU's results, and how fast is it? Needs no data and no download.

    python -m benchmarks.gpu_check
    python -m benchmarks.gpu_check --cpu     # the CPU against itself, with shrunk timings

Each network trains, `functional` runs for each model, and both solvers are differentiated. The
reference comes from a second process that sees no GPU, and so takes the CPU's branches.
"""

import argparse
import contextlib
import dataclasses
import functools
import importlib.util
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import gpu_cases, rcnn
from mp3d_jax.runtime import enable_compilation_cache, precision
from mp3d_jax.training.cluster import Preempted
from mp3d_jax.training.engine.learner import Learner
from mp3d_jax.training.engine.sharding import Layout
from mp3d_jax.training.loop import train
from mp3d_jax.training.recipe import Optimiser, Recipe, Run

RUN = Run(steps=4, batch_size=2, log_every=1, precision="float32")
# Adam would turn the rounding of a tiny gradient into a step of full size.
OPTIMISER = Optimiser(0.02, method="sgd")
MODELS = "default", "hg-rcnn", "mubynet"
TASKS = {
    "lifter": gpu_cases.Lifting,
    "keypoints": gpu_cases.Keypoints,
    "hg-rcnn": gpu_cases.Rcnn,
    "mubynet": gpu_cases.Mubynet,
}

Results = Iterator[tuple[str, Any, float]]
"""A name, its values, and the limit of their difference's norm as a share of the reference's."""


def training(name: str, reference: bool) -> Results:
    """The reference is always an unbroken run in float32."""
    task = TASKS[name]()
    # These two pick boxes or peaks by rank, which rounding may change.
    slack = 10 if name in MODELS else 1

    def run(folder: Path, **changes: Any) -> tuple[list[float], np.ndarray]:
        recipe = Recipe(task, dataclasses.replace(RUN, **changes), OPTIMISER, base=None)
        with contextlib.redirect_stdout(io.StringIO()):
            train(recipe, folder, devices=jax.devices()[:1])
        rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
        return [row.get("loss", row.get("score")) for row in rows], task.change

    with tempfile.TemporaryDirectory() as folder:
        if name == "lifter":
            task.sigterm_at, stopped = 1, reference
            try:
                if not reference:
                    run(Path(folder, "exact"))
            except Preempted:
                stopped = True
            task.sigterm_at = None
            yield "stopped on SIGTERM, to resume", stopped, 0
        losses, change = run(Path(folder, "exact"))
        yield "losses", losses, 1e-3 * slack
        yield "change of the weights", change, 1e-2 * slack
        if not reference:
            losses, change = run(Path(folder, "lean"), precision="bfloat16", rematerialise=True)
        yield "losses, bfloat16 and rematerialised", losses, 0.02 if slack == 1 else 0.05
        yield "change of the weights, likewise", change, 0.1 if slack == 1 else 0.5


def inference(name: str, reference: bool) -> Results:
    images = np.random.default_rng(0).integers(0, 256, (2, 96, 128, 3), np.uint8)
    with precision("float32"), jax.default_matmul_precision("highest"):
        model = gpu_cases.pure_function(name, full_size=False, people=2)
        people = model.apply(model.params, images, 120.0)
    yield "boxes", people.box, 1e-2
    yield "scores", people.score, 1e-2
    # Seeded heatmaps are nearly flat, so rounding may move a few peaks far.
    yield "median joint", np.median(people.joints_image, axis=-2), 5e-2
    yield "finite 3D joints", np.isfinite(people.joints_camera[..., :17, :]).all(), 0


def placement(name: str, reference: bool) -> Results:
    """At JAX's default precision, since the solvers have to ask for full float32 by themselves."""
    solve, joints = _solver(name), gpu_cases.scene(*[6] * (name == "clip"))

    def loss(joints: tuple) -> tuple:
        result = solve(*joints)
        depth_m = result.translation[..., 0, 2].mean()
        return jnp.log(result.focal) + depth_m, (result.focal, result.translation)

    found = jax.tree.leaves(jax.jit(jax.grad(loss, has_aux=True))(joints))
    limits = {"2D gradient": 1e-2, "3D gradient": 1e-2, "focal length": 1e-3, "translations": 1e-3}
    yield from zip(limits, found, limits.values(), strict=True)


CHECKS: dict[str, Callable[[bool], Results]] = {
    f"{check.__name__}/{name}": functools.partial(check, name)
    for check, names in ((training, TASKS), (inference, MODELS), (placement, ("photo", "clip")))
    for name in names
}


def report(name: str, found: Any, expected: Any, limit: float) -> bool:
    found, expected = (np.ravel(x).astype(float) for x in (found, expected))
    norm = np.linalg.norm(expected) + 1e-30
    error = np.linalg.norm(found - expected) / norm if found.size == expected.size else np.inf
    agrees = bool(error <= limit)
    print(f"{'ok' if agrees else 'MISMATCH':9}{name:62}{error:9.1e}  (limit {limit:g})", flush=True)
    return agrees


def time_everything(chosen: list[str], *, full_size: bool) -> None:
    """On one device, with the inputs already there."""
    peak = rcnn.product_rate()
    print(f"\nSpeed, {'in full' if full_size else 'shrunk'}; peak {peak / 1e12:.3g} TFLOP/s")

    def show(name: str, step: Callable[[], Any], count: int, unit: str, flops: float = 0) -> None:
        seconds = rcnn.median_seconds({name: lambda: jax.block_until_ready(step())}, 5)[name]
        share = f", {flops / seconds / peak:.0%} of peak" if flops else ""
        print(
            f"{name:24}{count / seconds:12.1f} {unit}/s, in batches of {count}{share}", flush=True
        )

    for name, size in ("lifter", 1024), ("keypoints", 64), ("mubynet", 16):
        if f"training/{name}" in chosen:
            task, size = TASKS[name](full_size), size if full_size else RUN.batch_size
            recipe = Recipe(task, Run(steps=100, batch_size=size), Optimiser(1e-6))
            learner = Learner(recipe, Layout(recipe.run, jax.devices()[:1]))
            batch = jax.device_put(task.examples(np.random.default_rng(0), size))
            step = functools.partial(learner.step, batch, 1, False)
            show(f"training/{name}", step, size, "examples", rcnn.flops_of(learner.trace(batch)))
    size, shape = (16, (1080, 1920, 3)) if full_size else (2, (96, 128, 3))
    for name in (name for name in MODELS if f"inference/{name}" in chosen):
        model = gpu_cases.pure_function(name, full_size=full_size, people=3)
        images = jnp.asarray(np.random.default_rng(0).integers(0, 256, (size, *shape), np.uint8))
        apply = jax.jit(model.apply)
        step = functools.partial(apply, model.params, images)
        show(f"inference/{name}", step, size, "frames", rcnn.flops_of(apply.trace(*step.args)))
    size = 1024 if full_size else 6
    for name, unit in ("photo", "scenes"), ("clip", "frames"):
        if f"placement/{name}" in chosen:
            step = functools.partial(jax.jit(_solver(name)), *jax.device_put(gpu_cases.scene(size)))
            show(f"placement/{name}", step, size, unit)
    if full_size and "training/hg-rcnn" in chosen:
        rcnn.compare(rcnn.parse_options(["--shapes=1", "--no-input-pipeline"]), peak)


def _solver(name: str) -> Callable[..., Any]:
    """A clip whose motion is smooth takes the banded solver."""
    from mp3d_jax.placement import place, place_clip, smooth_motion

    def clip(joints_px: Any, joints_root: Any) -> Any:
        smooth = smooth_motion(jnp.arange(len(joints_px)) / 30)
        return place_clip(joints_px, joints_root, (1280, 720), terms=[smooth])

    return clip if name == "clip" else functools.partial(place, image_size=(1280, 720))


def _results(chosen: list[str], *, reference: bool) -> dict[str, tuple[np.ndarray, float]]:
    """A check that raises gives NaN, so that it fails and the others still run."""
    results = {}
    for check in chosen:
        try:
            for name, values, limit in CHECKS[check](reference):
                results[f"{check}: {name}"] = np.asarray(values, float), limit
        except Exception:
            traceback.print_exc()
            results[f"{check}: raised the error above"] = np.array(np.nan), 0
    return results


@contextlib.contextmanager
def _reference(chosen: list[str]) -> Iterator[Callable[[], dict[str, np.ndarray]]]:
    """Starts the CPU's process, and gives a function that waits for its results."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reference.npz")
        command = [sys.executable, "-m", "benchmarks.gpu_check", f"--reference={path}", *chosen]
        process = subprocess.Popen(command, env=os.environ | {"JAX_PLATFORMS": "cpu"})

        def wait() -> dict[str, np.ndarray]:
            if process.wait():
                sys.exit("The CPU's reference failed. Its error is above.")
            with np.load(path) as stored:
                return dict(stored)

        try:
            yield wait
        finally:
            process.kill()


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description="Check and time the GPU.")
    parser.add_argument("checks", nargs="*", help=f"starts of some of: {' '.join(CHECKS)}")
    parser.add_argument("--cpu", action="store_true", help="compare the CPU with itself")
    parser.add_argument("--no-timing", action="store_true")
    parser.add_argument("--reference", type=Path, help=argparse.SUPPRESS)
    options, began = parser.parse_args(arguments), time.perf_counter()
    chosen = [name for name in CHECKS if name.startswith(tuple(options.checks) or "")]
    if not chosen:
        sys.exit(f"There is no such check. Give some of: {' '.join(CHECKS)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too.
    if options.cpu:
        jax.config.update("jax_platforms", "cpu")
    enable_compilation_cache()
    if options.reference:
        results = _results(chosen, reference=True)
        np.savez(options.reference, **{name: values for name, (values, _) in results.items()})
        return
    if not options.cpu and jax.default_backend() != "gpu":
        sys.exit("JAX finds no GPU. Install the extra `cuda` or `cuda12`, or give --cpu to try it.")
    print(f"{jax.devices()[0].device_kind} against the CPU, with JAX {jax.__version__}")
    if not importlib.util.find_spec("jaxopt"):
        chosen = [name for name in chosen if name.startswith("training")]
        print("skipped  inference and placement, since jaxopt is not installed")

    with _reference(chosen) as wait:
        found, expected = _results(chosen, reference=False), wait()
    verdicts = [
        report(name, x, expected.get(name, ()), limit) for name, (x, limit) in found.items()
    ]
    if not options.no_timing:
        time_everything(chosen, full_size=not options.cpu)
    print(f"Took {time.perf_counter() - began:.0f} s.")
    if not all(verdicts):
        sys.exit(f"{verdicts.count(False)} of {len(verdicts)} comparisons failed.")


if __name__ == "__main__":
    main(sys.argv[1:])
