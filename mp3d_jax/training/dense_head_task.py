"""Training the dense person detector on the maps of DETR's frozen backbone."""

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

from mp3d_jax.datasets.batches import by_step, in_batches, stack
from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.mosaics import Mosaics
from mp3d_jax.geometry.boxes import area, pairwise_iou
from mp3d_jax.models.detection.dense_head import DenseHead, DenseHeadConfig
from mp3d_jax.models.layers import normalise_rgb
from mp3d_jax.runtime import compute_dtype, cpu_count
from mp3d_jax.training.keypoint_task import Source
from mp3d_jax.training.losses import masked_mean, weighted_mean
from mp3d_jax.training.recipe import Batch, Goal, Metrics, Run, Task, freeze
from mp3d_jax.weights.folder import Part, read_folder
from mp3d_jax.weights.hub import DETR_RESNET_50, read_trunk
from mp3d_jax.weights.importers.detr import import_detr
from mp3d_jax.weights.parts import DetectorConfig
from mp3d_jax.weights.registry import export_network, part_of
from mp3d_jax.weights.tables import fill

_CORE, _LEAST_CORE_CELLS = 1 / 6, 0.75
"""The radius, as a share of the box's side, within which cells have to find their person."""
_RING = 2.5
"""Up to this squared radius, cells learn the box, and may score as they like."""
_VALIDATION_BATCH = 4


class Headed(nnx.Module):
    def __init__(self, trunk: nnx.Module, head: DenseHead) -> None:
        self.trunk, self.head = freeze(trunk), head

    def inputs(self, batch: Batch) -> tuple[tuple[Array, ...], Array]:
        size_hw = jnp.tile(jnp.array(batch["image"].shape[1:3]), (len(batch["image"]), 1))
        return self.trunk(normalise_rgb(batch["image"]), size_hw), size_hw  # type: ignore[operator]


@dataclasses.dataclass(frozen=True)
class DenseHeadTask(Task[Headed]):
    goal: ClassVar[Goal | None] = ("average_precision", "max")

    sources: tuple[Source, ...]
    """Datasets that label everyone."""
    with_bystanders: tuple[Source, ...] = ()
    """Datasets that leave some people unlabelled. They teach no background."""
    network: DenseHeadConfig = dataclasses.field(default_factory=DenseHeadConfig)
    detector: DetectorConfig = dataclasses.field(default_factory=DetectorConfig)
    """The settings that the exported model detects with."""
    mosaics: Mosaics = dataclasses.field(default_factory=Mosaics)
    start_from: str | None = None
    """A model folder whose dense head, of the same sizes, is trained further."""

    def make_trunk(self) -> nnx.Module:
        return import_detr(read_trunk(DETR_RESNET_50), dtype=compute_dtype()).trunk

    def build(self, rngs: nnx.Rngs) -> Headed:
        head = DenseHead(self.network, dtype=compute_dtype(), rngs=rngs)
        if self.start_from:
            fill(
                head,
                part_of(read_folder(self.start_from), "dense_head").tensors,
                what=self.start_from,
            )
        return Headed(self.make_trunk(), head)

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        sources, rows = self.sources + self.with_bystanders, run.local_rows
        sets, shares = [x.split(data)[0] for x in sources], np.array([x.share for x in sources])

        def mosaic(rng: np.random.Generator) -> Batch:
            def draw() -> tuple[Photo, bool]:
                i = rng.choice(len(sets), p=shares / shares.sum())
                return sets[i][int(rng.integers(len(sets[i])))], i >= len(self.sources)

            return self.mosaics(draw, rng)

        def of_step(step: int) -> Batch:
            return stack([mosaic(np.random.default_rng([run.seed, step, row])) for row in rows])

        return by_step(of_step, run.steps, cpu_count())

    def validation(self, data: Path) -> list[Batch]:
        photos = [photo for source in self.sources for photo in source.split(data)[1]]
        rng = np.random.default_rng(0)

        def draw() -> tuple[Photo, bool]:
            return photos[rng.integers(len(photos))], False

        return in_batches([self.mosaics(draw, rng) for _ in photos[::2]], _VALIDATION_BATCH)

    def loss(self, model: Headed, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]:
        """Generalised focal loss (Li et al., 2020): the score is to be the box's IoU."""
        logits, corners = model.head.cells(*jax.lax.stop_gradient(model.inputs(batch)))
        stride, truth = self.network.stride, batch["boxes_xyxy_px"]
        centres = model.head.centres_px(*logits.shape[1:]).reshape(-1, 1, 2)
        logits, corners = logits.reshape(len(truth), -1), corners.reshape(len(truth), -1, 4)
        low, high = truth[:, None, :, :2], truth[:, None, :, 2:]
        radius = jnp.maximum(_CORE * (high - low), _LEAST_CORE_CELLS * stride)
        squared = (((centres - (low + high) / 2) / radius) ** 2).sum(-1)
        squared = jnp.where(batch["valid"][:, None], squared, np.inf)
        owner, nearest = squared.argmin(-1), squared.min(-1)
        core, near = nearest <= 1, nearest <= _RING
        # A large person has many cells, and should not outweigh a crowd of small ones.
        cells = jnp.take_along_axis((squared <= 1).sum(1), owner, axis=1)
        weight = jax.lax.rsqrt(jnp.maximum(cells, 1.0))

        own = jnp.take_along_axis(truth, owner[..., None], axis=1)
        iou = pairwise_iou(corners[..., None, :], own[..., None, :])[..., 0, 0]
        both = jnp.stack([corners, own])
        hull = area(jnp.concatenate([both[..., :2].min(0), both[..., 2:].max(0)], axis=-1))
        union = (area(corners) + area(own)) / (1 + iou)
        boxes = weighted_mean(
            2 - iou - union / hull, near * weight * jnp.exp(-jnp.minimum(nearest, _RING) / 2)
        )

        target = core * jax.lax.stop_gradient(iou)
        focal = (target - jax.nn.sigmoid(logits)) ** 2
        focal *= optax.sigmoid_binary_cross_entropy(logits, target)
        counted = batch["counted"][:, ::stride, ::stride].reshape(len(truth), -1)
        scores = jnp.sum(focal * jnp.where(core, weight, counted & ~near))
        scores /= jnp.maximum(jnp.sum(core * weight), 1)
        metrics = {"scores": scores, "iou": weighted_mean(iou, core * weight)}
        return self.with_extra_losses(2 * scores + boxes, metrics, model, batch, logits=logits)

    def score(self, model: Headed, batch: Batch, key: Array) -> Metrics:
        """At an IoU of 0.5, over the people of this batch."""
        found = model.head(*model.inputs(batch))
        hits = pairwise_iou(found.boxes_xyxy_px, batch["boxes_xyxy_px"]) > 0.5
        each = (
            jnp.where(hits, found.scores[..., None], 0).max(axis=1).ravel() * batch["valid"].ravel()
        )
        right, given = ((x.ravel() >= each[:, None]).sum(-1) for x in (each, found.scores))
        precision = (each > 0) * jnp.minimum(right / jnp.maximum(given, 1), 1)
        return {"average_precision": masked_mean(precision, batch["valid"].ravel())}

    def export(self, model: Headed) -> dict[str, Part]:
        data = [repr(source.reader) for source in self.sources + self.with_bystanders]
        detector = Part("detr", dataclasses.asdict(self.detector), DETR_RESNET_50)
        return {"detector": detector} | export_network(model.head, {"data": data})
