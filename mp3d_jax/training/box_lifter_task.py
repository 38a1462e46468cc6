"""Training the paper's lifter on a 3D dataset, from true, noisy or detected 2D joints."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.datasets.batches import by_step
from mp3d_jax.datasets.pose_pairs import PosePairs
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.models.box_lifter import BoxLifter, BoxLifterConfig
from mp3d_jax.models.keypoints.roi_head import CELLS
from mp3d_jax.runtime import compute_dtype
from mp3d_jax.training.engine.sharding import rebatched
from mp3d_jax.training.losses.pose_errors import pose_errors_m, require_labels
from mp3d_jax.training.recipe import Batch, Goal, Metrics, Run, Task
from mp3d_jax.weights.folder import Part
from mp3d_jax.weights.registry import export_network

_VALIDATION_BATCH = 4096


@dataclasses.dataclass(frozen=True)
class BoxLifterTask(Task[BoxLifter]):
    goal: ClassVar[Goal | None] = ("mpjpe_mm", "min")

    train: PosePairs
    held_out: PosePairs
    network: BoxLifterConfig
    noise_cells: float = 0.0
    """Standard deviation of the noise added to training inputs. A box is 56 cells each way."""
    hide_chance: float = 0.02
    """Of each training input, since inference hides the joints that it cannot see."""

    def __post_init__(self) -> None:
        if not (0 <= self.noise_cells < math.inf and 0 <= self.hide_chance < 1):
            raise Mp3dError("Make --task.noise-cells 0 or more, and --task.hide-chance in [0, 1).")
        require_labels(self.network, self.train.footage.JOINTS, self.held_out.footage.JOINTS)

    def build(self, rngs: nnx.Rngs) -> BoxLifter:
        return BoxLifter(self.network, dtype=compute_dtype(), rngs=rngs)

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        pairs = self.train.load(data, Skeleton(self.network.inputs))
        count, rows = len(pairs.numbers), np.array(run.local_rows)

        @functools.lru_cache(2)
        def order(epoch: int) -> np.ndarray:
            return np.random.default_rng([run.seed, epoch]).permutation(count)

        def batch(step: int) -> Batch:
            epochs, places = np.divmod(step * run.batch_size + rows, count)
            chosen = np.concatenate([order(int(e))[places[epochs == e]] for e in np.unique(epochs)])
            return {name: values[chosen] for name, values in pairs._asdict().items()}

        return by_step(batch, run.steps, cores=1)

    def validation(self, data: Path) -> list[Batch]:
        pairs = self.held_out.load(data, Skeleton(self.network.inputs))
        return rebatched([pairs._asdict()], _VALIDATION_BATCH)

    def loss(self, model: BoxLifter, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]:
        noise_key, hide_key = jax.random.split(key)
        boxes, xy_px, confidence = batch["boxes_xyxy_px"], batch["xy_px"], batch["confidence"]
        cell_px = (boxes[:, None, 2:] - boxes[:, None, :2]) / CELLS
        xy_px = xy_px + self.noise_cells * cell_px * jax.random.normal(noise_key, xy_px.shape)
        hidden = jax.random.bernoulli(hide_key, self.hide_chance, confidence.shape)
        pose_m = model(xy_px, jnp.where(hidden, 0, confidence), boxes).joints_root_m
        labelled = self.train.footage.JOINTS
        error_m = pose_errors_m(pose_m, self.network, batch["joints_camera_m"], labelled).mean()
        metrics = {"error_mm": 1000 * error_m}
        return self.with_extra_losses(error_m, metrics, model, batch, joints_root_m=pose_m)

    def score(self, model: BoxLifter, batch: Batch, key: Array) -> Metrics:
        pose_m = model(batch["xy_px"], batch["confidence"], batch["boxes_xyxy_px"]).joints_root_m
        labelled = self.held_out.footage.JOINTS
        errors_m = pose_errors_m(pose_m, self.network, batch["joints_camera_m"], labelled)
        return {"mpjpe_mm": 1000 * errors_m.mean()}

    def export(self, model: BoxLifter) -> dict[str, Part]:
        data = {"data": repr(self.train), "held out": repr(self.held_out)}
        return export_network(model, data | {"noise in cells": self.noise_cells})
