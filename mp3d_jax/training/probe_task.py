"""Training the age and posture heads on the features of a frozen crop network.

Some classes are rare, so nobody is set aside for good. The photos are dealt into folds, and a
classifier is trained without each. Calibration and validation use only the one that has not seen
a photo, and the exported head is their mean.
"""

import abc
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.datasets.batches import random_rows
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.people import POSTURES
from mp3d_jax.models.backbones.resnet import Frozen
from mp3d_jax.models.keypoints.probes import ProbeConfig, trusted
from mp3d_jax.placement.choices import AGE_SHARES
from mp3d_jax.training.losses import weighted_mean
from mp3d_jax.training.probe_views import PROBES, Views, read_views
from mp3d_jax.training.recipe import Batch, Goal, Metrics, Run, Task
from mp3d_jax.weights.folder import Part, read_folder
from mp3d_jax.weights.registry import export_network

_SMALL_PX = 60
_KNEES_SEEN_WEIGHT = 0.05
_CALIBRATION_RATE = 30.0
"""Its few weights have further to go than the kernel's."""


class Folds(nnx.Module):
    def __init__(self, views: Batch, folds: int, classes: int) -> None:
        features = views["features"].astype(np.float32)
        self.mean = Frozen(jnp.asarray(features.mean(0)))
        self.sd = Frozen(jnp.asarray(features.std(0) + 1e-3))
        people = np.bincount(views["label"], views["weight"], classes) + 0.5
        self.log_shares = Frozen(jnp.asarray(np.log(people / people.sum()), jnp.float32))
        self.weights = nnx.Param(jnp.zeros((features.shape[1], folds, classes)))
        """The first column is common to the other classes, such as children of all sizes."""
        self.offsets = nnx.Param(jnp.zeros((folds, classes - 1)))
        self.calibration = nnx.Param(jnp.zeros(classes + 1))

    @property
    def kernel(self) -> Float[Array, "feature fold other_kind"]:
        return self.weights[..., :1] + self.weights[..., 1:]

    @property
    def bias(self) -> Float[Array, "fold other_kind"]:
        return _CALIBRATION_RATE * self.offsets[...]

    def calibrated(self) -> tuple[Array, Array, Array]:
        """A gain, a shift of each class, and the size of box that is trusted by half."""
        x = _CALIBRATION_RATE * self.calibration[...]
        return jnp.exp(x[0]), x[2:], 30 * jnp.exp(x[1])

    def __call__(self, batch: Batch) -> tuple[Float[Array, "batch fold kind"], Array, Array]:
        """Each fold's log likelihood ratios; which fold has not seen a row; and its, calibrated."""
        features = (batch["features"] - self.mean[...]) / self.sd[...]
        each = jnp.tensordot(features, self.kernel, 1) + self.bias
        unseen = jax.nn.one_hot(batch["photo"] % each.shape[1], each.shape[1])
        gain, shift, half_px = self.calibrated()
        held_out = gain * jax.lax.stop_gradient(unseen[..., None] * each).sum(1) + shift
        each = jnp.pad(each, ((0, 0), (0, 0), (1, 0)))
        return each, unseen, trusted(held_out, batch["box_px"], half_px)


@dataclasses.dataclass(frozen=True)
class ProbeTask(Task[Folds]):
    column: ClassVar[str]
    goal: ClassVar[Goal | None] = ("cross_entropy", "min")

    views: Views
    description: str
    """Of the photos and their labels, for the model card."""
    folds: int = 5
    penalty: float = 0.1
    """On the squares of the weights."""
    folder: Path = Path()
    """The run's data folder, which `resolved` fills in."""

    def resolved(self, data: Path) -> "ProbeTask":
        if self.folds < 2:
            raise Mp3dError(f"--task.folds is {self.folds}. Make it 2 or more.")
        return dataclasses.replace(self, folder=data)

    def build(self, rngs: nnx.Rngs) -> Folds:
        return Folds(self._labelled(self.folder), self.folds, PROBES[self.column].classes)

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        return random_rows(
            self._labelled(data), run.steps, run.seed, run.batch_size, run.local_rows
        )

    def validation(self, data: Path) -> list[Batch]:
        return [self._labelled(data)]

    def loss(self, model: Folds, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]:
        each, unseen, held_out = model(batch)
        weight = batch["weight"]
        seen = (1 - unseen) * weight[:, None]
        terms = {
            "folds": weighted_mean(_surprise(model, each, batch["label"][:, None]), seen),
            "penalty": self.penalty / 2 * (model.weights[...] ** 2).sum() / self.folds,
            "calibration": weighted_mean(_surprise(model, held_out, batch["label"]), weight),
        }
        return jnp.stack(list(terms.values())).sum(), terms

    def score(self, model: Folds, batch: Batch, key: Array) -> Metrics:
        held_out, weight, label = model(batch)[2], batch["weight"], batch["label"]
        metrics = {"cross_entropy": weighted_mean(_surprise(model, held_out, label), weight)}
        small = batch["box_px"] < _SMALL_PX
        larger = batch["crop_px"] == batch["crop_px"].max()
        groups = {"": larger & ~small, "_other_crop": ~larger & ~small, "_small": small}
        for name, (right, among) in self.outcomes(held_out, label).items():
            for suffix, rows in groups.items():
                metrics[name + suffix] = weighted_mean(right, weight * (rows & among))
        return metrics

    @abc.abstractmethod
    def outcomes(self, log_odds: Array, label: Array) -> dict[str, tuple[Array, Array]]:
        """For each metric, whom it holds for and whom it counts."""

    def carried(self) -> dict[str, Part]:
        """The head is of use only with the crop network whose features it was trained on."""
        return {"keypoints": read_folder(self.views.model).parts["keypoints"]}

    def export(self, model: Folds) -> dict[str, Part]:
        gain, shift, half_px = model.calibrated()
        kernel = gain * model.kernel.mean(1) / model.sd[...][:, None]
        head = PROBES[self.column](ProbeConfig(len(kernel)), dtype=jnp.float32, rngs=nnx.Rngs(0))
        head.kernel[...], head.half_trust_px[...] = kernel, half_px
        head.bias[...] = gain * model.bias.mean(0) + shift - model.mean[...] @ kernel
        return export_network(head, {"data": self.description})

    def _labelled(self, data: Path) -> Batch:
        views = read_views(self.views, data)
        if not (known := views[self.column] >= 0).any():
            raise Mp3dError(f"{self.views.labels} gives nobody's {self.column}. Add that column.")
        return {name: x[known] for name, x in (views | {"label": views[self.column]}).items()}


class AgeTask(ProbeTask):
    column = "age"

    def outcomes(self, log_odds: Array, label: Array) -> dict[str, tuple[Array, Array]]:
        """Someone is taken for a child as placement would take them, if they were alone."""
        taken = jax.nn.softmax(log_odds + np.log(AGE_SHARES))[:, 0] < 0.5
        return {"children_found": (taken, label > 0), "adults_mistaken": (taken, label == 0)}


class PostureTask(ProbeTask):
    column = "posture"

    def _labelled(self, data: Path) -> Batch:
        """Legs that show give the posture away, and then nobody asks this head."""
        views = super()._labelled(data)
        return views | {"weight": views["weight"] * (_KNEES_SEEN_WEIGHT + views["knees_unseen"])}

    def outcomes(self, log_odds: Array, label: Array) -> dict[str, tuple[Array, Array]]:
        right = log_odds.argmax(axis=-1) == label
        return {f"{name}_found": (right, label == i) for i, name in enumerate(POSTURES)}


def _surprise(model: Folds, log_odds: Array, label: Array) -> Array:
    """The labels' own shares are the prior, so that what is learnt is a likelihood ratio."""
    logits = log_odds + model.log_shares[...]
    return optax.softmax_cross_entropy(logits, jax.nn.one_hot(label, logits.shape[-1]))
