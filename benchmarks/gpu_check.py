"""Does the GPU give the CPU's results? Needs no data and no download.

    python -m benchmarks.gpu_check

Two small networks train on the CPU without a break, and on the GPU with a SIGTERM and a resume.
Their losses, weights and validation figures must agree, and so must placement's gradients.
"""

import abc
import argparse
import contextlib
import dataclasses
import importlib.util
import io
import json
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from mp3d_jax.models.backbones.dinov2 import Dinov2Config
from mp3d_jax.models.keypoints.crop_network import CropNetwork, CropNetworkConfig
from mp3d_jax.models.keypoints.heatmaps import cross_entropy
from mp3d_jax.models.lifter import Lifter, LifterConfig
from mp3d_jax.models.lora import Pretrained
from mp3d_jax.runtime import compute_dtype, enable_compilation_cache
from mp3d_jax.training.cluster import Preempted
from mp3d_jax.training.loop import train
from mp3d_jax.training.recipe import Batch, Metrics, Model, Optimiser, Recipe, Run, Task
from mp3d_jax.weights.folder import Part
from mp3d_jax.weights.tables import named_tensors

RUN = Run(steps=6, batch_size=4, log_every=1, precision="float32")
# Adam would turn the rounding of a tiny gradient into a step of full size.
OPTIMISER = Optimiser(0.02, method="sgd")


class Comparison(NamedTuple):
    name: str
    found: Any
    expected: Any
    limit: float
    """Of the difference's norm, as a share of the expected one's."""


@dataclasses.dataclass
class Generated(Task[Model]):
    """A task on random examples that notes how far training moved its weights."""

    def __post_init__(self) -> None:
        self.sigterm_at: int | None = None
        self.start = self.change = np.zeros(0)

    @abc.abstractmethod
    def network(self) -> Model: ...

    @abc.abstractmethod
    def examples(self, rng: np.random.Generator, count: int) -> Batch: ...

    def build(self, rngs: nnx.Rngs) -> Model:
        # Drawn on the host: this is no test of random numbers, which are slow to compile.
        model, rng = nnx.eval_shape(self.network), np.random.default_rng(0)
        state = nnx.state(model, (nnx.Param, Pretrained))
        drawn = jax.tree.map(
            lambda like: rng.normal(0, _spread(like.shape), like.shape).astype(like.dtype),
            state,
        )
        nnx.update(model, jax.device_put(drawn))
        self.start = _weights(model)
        return model

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        for step in range(1, run.steps + 1):
            if step == self.sigterm_at:
                signal.raise_signal(signal.SIGTERM)
            yield self.examples(np.random.default_rng(step), run.batch_size)

    def validation(self, data: Path) -> list[Batch]:
        return [self.examples(np.random.default_rng(0), RUN.batch_size)]

    def export(self, model: Model) -> dict[str, Part]:
        self.change = _weights(model) - self.start
        return {}


class Lifting(Generated[Lifter]):
    def network(self) -> Lifter:
        return Lifter(LifterConfig(), dtype=compute_dtype(), rngs=nnx.Rngs(0))

    def examples(self, rng: np.random.Generator, count: int) -> Batch:
        joints = rng.normal(0, 0.3, (count, len(LifterConfig.joints), 3)).astype(np.float32)
        rays = joints[..., :2] / (joints[..., 2:] + 4)
        return {"rays": rays, "confidence": np.ones_like(rays[..., 0]), "joints_m": joints}

    def loss(self, model: Lifter, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        rays = batch["rays"] + 0.002 * jax.random.normal(key, batch["rays"].shape)
        lifted = model(rays, batch["confidence"])
        return jnp.mean((lifted.joints_root_m - batch["joints_m"]) ** 2), {}

    def score(self, model: Lifter, batch: Batch, key: Array) -> Metrics:
        lifted = model.symmetric(batch["rays"], batch["confidence"])
        return {"score": jnp.abs(lifted.joints_root_m - batch["joints_m"]).mean()}


class Keypoints(Generated[CropNetwork]):
    def network(self) -> CropNetwork:
        trunk = Dinov2Config(width=32, depth=1, heads=2, position_grid=3, adapted_blocks=1, rank=4)
        config = CropNetworkConfig(("red", "green", "blue"), trunk, taps=(0,), channels=(16, 16))
        return CropNetwork(config, dtype=compute_dtype(), rngs=nnx.Rngs(0))

    def examples(self, rng: np.random.Generator, count: int) -> Batch:
        """A blob in each colour channel."""
        xy = rng.uniform(4, 24, (count, 3, 2)).astype(np.float32)
        grid = np.stack(np.meshgrid(np.arange(28), np.arange(28)), axis=-1)
        squared = np.sum((grid[:, :, None] - xy[:, None, None]) ** 2, axis=-1)
        crop = (255 * np.exp(-squared / 30)).astype(np.uint8)
        return {"crop": crop, "box_size_px": np.full((count, 2), 24, np.float32), "xy_px": xy}

    def loss(self, model: CropNetwork, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        logits, presence = model(batch["crop"], batch["box_size_px"])
        heatmaps = cross_entropy(logits, model.to_cells(batch["xy_px"]))
        return jnp.mean(heatmaps + jax.nn.softplus(-presence)), {}

    def score(self, model: CropNetwork, batch: Batch, key: Array) -> Metrics:
        # Not the joints' positions, which jump when rounding favours another peak.
        return {"score": self.loss(model, batch, key)[0]}


def compare_training(task: Generated, device: Any, cpu: Any, folder: Path) -> Iterator[Comparison]:
    def run(name: str, device: Any, **changes: Any) -> tuple[list[float], float, np.ndarray]:
        recipe = Recipe(task, dataclasses.replace(RUN, **changes), OPTIMISER, base=None)
        with jax.default_device(device), contextlib.redirect_stdout(io.StringIO()):
            train(recipe, folder / name, devices=[device])
        lines = (folder / name / "metrics.jsonl").read_text().splitlines()
        *steps, validation = map(json.loads, lines)
        return [step["loss"] for step in steps], validation["score"], task.change

    name = type(task).__name__.lower()
    losses, score, change = run("reference", cpu)
    task.sigterm_at, stopped = 2, False
    try:
        run("resumed", device)
    except Preempted:
        stopped = True
    task.sigterm_at = None
    yield Comparison(f"{name}: stopped on SIGTERM", stopped, True, 0)
    found = run("resumed", device)
    yield Comparison(f"{name}: losses", found[0], losses, 1e-3)
    yield Comparison(f"{name}: evaluation", found[1], score, 1e-3)
    yield Comparison(f"{name}: change of the weights, resumed", found[2], change, 1e-2)
    found = run("lean", device, precision="bfloat16", rematerialise=True)
    yield Comparison(f"{name}: losses, bfloat16 and rematerialised", found[0], losses, 0.01)
    yield Comparison(f"{name}: change of the weights, likewise", found[2], change, 0.05)


def compare_placement(device: Any, cpu: Any) -> Iterator[Comparison]:
    """At JAX's default precision, since the solver has to ask for full float32 by itself."""
    from mp3d_jax.placement import place

    rng = np.random.default_rng(0)
    joints_root = rng.normal(0, 0.35, (3, 14, 3)).astype(np.float32)
    joints_cam = joints_root + np.array([[[-1, 0, 3]], [[0.5, 0, 4]], [[2, 0.3, 6]]], np.float32)
    joints_px = 900 * joints_cam[..., :2] / joints_cam[..., 2:] + np.array([639.5, 359.5], "f4")
    joints_px += rng.normal(0, 1, joints_px.shape).astype(np.float32)

    def loss(joints: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        result = place(*joints, image_size=(1280, 720))
        return jnp.log(result.focal) + result.translation[0, 2], (result.focal, result.translation)

    gradient = jax.jit(jax.grad(loss, has_aux=True))
    found, expected = (
        jax.tree.leaves(gradient(jax.device_put((joints_px, joints_root), where)))
        for where in (device, cpu)
    )
    limits = {"2D gradient": 1e-2, "3D gradient": 1e-2, "focal length": 1e-3, "translations": 1e-3}
    for (name, limit), ours, theirs in zip(limits.items(), found, expected, strict=True):
        yield Comparison(f"placement: {name}", ours, theirs, limit)


def report(comparison: Comparison) -> bool:
    found, expected = (np.ravel(x).astype(float) for x in (comparison.found, comparison.expected))
    same_size = found.size == expected.size
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected) if same_size else np.inf
    agrees = bool(error <= comparison.limit)
    verdict = "ok" if agrees else "MISMATCH"
    print(f"{verdict:9}{comparison.name:50}{error:9.1e}  (limit {comparison.limit:g})", flush=True)
    return agrees


def _spread(shape: tuple[int, ...]) -> float:
    return 0.5 / np.sqrt(np.prod(shape[:-1]))


def _weights(model: nnx.Module) -> np.ndarray:
    return np.concatenate([np.ravel(w) for w in named_tensors(model, nnx.Param).values()])


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description="Compare the GPU's results with the CPU's.")
    parser.add_argument("--cpu", action="store_true", help="compare the CPU with itself")
    on_cpu = parser.parse_args(arguments).cpu
    try:
        cpu = jax.devices("cpu")[0]
    except RuntimeError:
        sys.exit("JAX_PLATFORMS hides the CPU, which gives the reference. Unset it.")
    device = cpu if on_cpu else jax.devices()[0]
    if not on_cpu and device.platform != "gpu":
        sys.exit("JAX finds no GPU. Install the `cuda` extra, or give --cpu to try the check.")
    enable_compilation_cache()
    print(f"{device.device_kind} against the CPU, with JAX {jax.__version__}")

    verdicts: list[bool] = []
    for task in (Lifting(), Keypoints()):
        with tempfile.TemporaryDirectory() as folder:
            verdicts += map(report, compare_training(task, device, cpu, Path(folder)))
    if importlib.util.find_spec("jaxopt"):
        verdicts += map(report, compare_placement(device, cpu))
    else:
        print("skipped  placement and its gradients, since jaxopt is not installed")
    if not all(verdicts):
        sys.exit(f"{verdicts.count(False)} of {len(verdicts)} comparisons failed.")


if __name__ == "__main__":
    main(sys.argv[1:])
