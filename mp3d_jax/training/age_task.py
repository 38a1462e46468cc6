"""Training the age head on the features of a frozen crop network.

Children are few, so none are set aside for good. The photos are dealt into folds, and a classifier
is trained without each. Calibration and validation use only the one that has not seen a photo,
and the exported head is their mean.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import grain
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.backbones.resnet import Frozen
from mp3d_jax.models.keypoints.age_head import AGES, AgeHead, AgeHeadConfig, trusted
from mp3d_jax.placement.choices import AGE_SHARES
from mp3d_jax.training.age_views import Views, read_views
from mp3d_jax.training.recipe import Batch, Goal, Metrics, Run, Task
from mp3d_jax.weights.folder import Part, read_folder
from mp3d_jax.weights.registry import export_network

_SMALL_PX = 60
_CALIBRATION_RATE = 30.0
"""Its few weights have further to go than the kernel's."""


class Folds(nnx.Module):
    def __init__(self, views: Batch, folds: int) -> None:
        features = views["features"].astype(np.float32)
        self.mean = Frozen(jnp.asarray(features.mean(0)))
        self.sd = Frozen(jnp.asarray(features.std(0) + 1e-3))
        people = np.bincount(views["age"], views["weight"], AGES) + 0.5
        self.log_shares = Frozen(jnp.asarray(np.log(people / people.sum()), jnp.float32))
        self.weights = nnx.Param(jnp.zeros((features.shape[1], folds, AGES)))
        """The first column is common to children of all sizes."""
        self.offsets = nnx.Param(jnp.zeros((folds, AGES - 1)))
        self.calibration = nnx.Param(jnp.zeros(AGES + 1))

    @property
    def kernel(self) -> Float[Array, "feature fold child_age"]:
        return self.weights[..., :1] + self.weights[..., 1:]

    @property
    def bias(self) -> Float[Array, "fold child_age"]:
        return _CALIBRATION_RATE * self.offsets[...]

    def calibrated(self) -> tuple[Array, Array, Array]:
        """A gain, a shift of each age, and the size of box that is trusted by half."""
        x = _CALIBRATION_RATE * self.calibration[...]
        return jnp.exp(x[0]), x[2:], 30 * jnp.exp(x[1])

    def __call__(self, batch: Batch) -> tuple[Float[Array, "batch fold age"], Array, Array]:
        """Each fold's log likelihood ratios; which fold has not seen a row; and its, calibrated."""
        features = (batch["features"] - self.mean[...]) / self.sd[...]
        each = jnp.tensordot(features, self.kernel, 1) + self.bias
        unseen = jax.nn.one_hot(batch["photo"] % each.shape[1], each.shape[1])
        gain, shift, half_px = self.calibrated()
        held_out = gain * jax.lax.stop_gradient(unseen[..., None] * each).sum(1) + shift
        each = jnp.pad(each, ((0, 0), (0, 0), (1, 0)))
        return each, unseen, trusted(held_out, batch["box_px"], half_px)


@dataclasses.dataclass(frozen=True)
class AgeTask(Task[Folds]):
    goal: ClassVar[Goal | None] = ("cross_entropy", "min")

    views: Views
    description: str
    """Of the photos and their labels, for the model card."""
    folds: int = 5
    penalty: float = 0.1
    """On the squares of the weights."""
    folder: Path = Path()
    """The run's data folder, which `resolved` fills in."""

    def resolved(self, data: Path) -> "AgeTask":
        if self.folds < 2:
            raise Mp3dError(f"--task.folds is {self.folds}. Make it 2 or more.")
        return dataclasses.replace(self, folder=data)

    def build(self, rngs: nnx.Rngs) -> Folds:
        return Folds(read_views(self.views, self.folder), self.folds)

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        views = read_views(self.views, data)

        def draw(_: int, rng: np.random.Generator) -> Batch:
            rows = rng.integers(len(views["age"]), size=run.batch_size)[run.local_rows]
            return {name: values[rows] for name, values in views.items()}

        steps = grain.MapDataset.range(run.steps).seed(run.seed).random_map(draw)
        return iter(steps.to_iter_dataset(grain.ReadOptions(1, prefetch_buffer_size=4)))

    def validation(self, data: Path) -> list[Batch]:
        return [read_views(self.views, data)]

    def loss(self, model: Folds, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]:
        each, unseen, held_out = model(batch)
        weight = batch["weight"]
        seen = (1 - unseen) * weight[:, None]
        terms = {
            "folds": _mean(_surprise(model, each, batch["age"][:, None]), seen),
            "penalty": self.penalty / 2 * (model.weights[...] ** 2).sum() / self.folds,
            "calibration": _mean(_surprise(model, held_out, batch["age"]), weight),
        }
        return jnp.stack(list(terms.values())).sum(), terms

    def score(self, model: Folds, batch: Batch, key: Array) -> Metrics:
        """Someone is taken for a child as placement would take them, if they were alone."""
        held_out, weight, child = model(batch)[2], batch["weight"], batch["age"] > 0
        taken = jax.nn.softmax(held_out + np.log(AGE_SHARES))[:, 0] < 0.5
        metrics = {"cross_entropy": _mean(_surprise(model, held_out, batch["age"]), weight)}
        small = batch["box_px"] < _SMALL_PX
        larger = batch["crop_px"] == batch["crop_px"].max()
        groups = {"": larger & ~small, "_other_crop": ~larger & ~small, "_small": small}
        for name, rows in groups.items():
            metrics[f"children_found{name}"] = _mean(taken, weight * (rows & child))
            metrics[f"adults_mistaken{name}"] = _mean(taken, weight * (rows & ~child))
        return metrics

    def carried(self) -> dict[str, Part]:
        """The head is of use only with the crop network whose features it was trained on."""
        return {"keypoints": read_folder(self.views.model).parts["keypoints"]}

    def export(self, model: Folds) -> dict[str, Part]:
        gain, shift, half_px = model.calibrated()
        kernel = gain * model.kernel.mean(1) / model.sd[...][:, None]
        head = AgeHead(AgeHeadConfig(len(kernel)), dtype=jnp.float32, rngs=nnx.Rngs(0))
        head.kernel[...], head.half_trust_px[...] = kernel, half_px
        head.bias[...] = gain * model.bias.mean(0) + shift - model.mean[...] @ kernel
        return export_network(head, {"data": self.description})


def _surprise(model: Folds, log_odds: Array, age: Array) -> Array:
    """The labels' own shares are the prior, so that what is learnt is a likelihood ratio."""
    logits = log_odds + model.log_shares[...]
    return optax.softmax_cross_entropy(logits, jax.nn.one_hot(age, AGES))


def _mean(values: Array, weights: Array) -> Array:
    return (values * weights).sum() / (weights.sum() + 1e-6)
