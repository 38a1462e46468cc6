"""Training HG-RCNN's 2D network on whole photos."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import grain
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.datasets.batches import by_step, in_batches, stack
from mp3d_jax.datasets.builders import Reader
from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.mix import Mix
from mp3d_jax.datasets.stick_figures import StickFigures
from mp3d_jax.datasets.whole_photos import (
    NO_AUGMENTATION,
    PhotoAugmentation,
    WholePhotos,
    smallest_canvases,
)
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.boxes import pairwise_iou
from mp3d_jax.geometry.oks import joint_similarity
from mp3d_jax.geometry.skeletons import COCO, Skeleton
from mp3d_jax.models.detection.pyramid import CANVAS_MULTIPLE
from mp3d_jax.models.hg_rcnn import HgRcnn, HgRcnnConfig
from mp3d_jax.runtime import compute_dtype, cpu_count
from mp3d_jax.training.pictures import draw_joints
from mp3d_jax.training.rcnn_losses import Sampling, forward, labels_of
from mp3d_jax.training.recipe import Batch, Goal, Metrics, Pictures, Run, Task
from mp3d_jax.weights.folder import Part, read_folder
from mp3d_jax.weights.hg_rcnn import KIND, export_hg_rcnn, start_from
from mp3d_jax.weights.importers.resnet import import_imagenet

Photos = Mix | StickFigures | Reader

_SCORED_PEOPLE = 20
"""In each photo, as in COCO's protocol."""
_VALIDATION_BATCH = 8
_find_people = jax.jit(HgRcnn.__call__, static_argnums=3)


@dataclasses.dataclass(frozen=True)
class RcnnTask(Task[HgRcnn]):
    kind: ClassVar[str | None] = KIND
    goal: ClassVar[Goal | None] = ("keypoint_recall", "max")

    train: Photos
    """Any reader of photos, or a mix. Each of the network's joints must be in one of them."""
    held_out: Photos
    network: HgRcnnConfig
    imagenet: str | None
    """The backbone's first weights: a hub repository of timm's, or a file. None is random."""
    start_from: str | None = None
    """Instead, a model folder of the same sizes, such as one from `mp3d import`."""
    frozen_stages: int = 1
    """Of the backbone's four, which with the stem are not trained. BatchNorm never is."""
    canvas_px: int = 1024
    """The longer side of the canvas that photos are scaled into."""
    slots: int = 32
    """For a photo's people and crowd regions. Any more are merged into one ignored region."""
    augmentation: PhotoAugmentation = dataclasses.field(default_factory=PhotoAugmentation)
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    validation_photos: int = 256
    """How many of `held_out` are scored during the run. Each process holds them in memory."""
    aspects: tuple[float, ...] = ()
    """Longer side over shorter, of canvases beside the square. A batch has photos of one canvas,
    wide or tall, so that little of it is padding. Each canvas is compiled once."""

    def __post_init__(self) -> None:
        if self.canvas_px < 1 or self.canvas_px % CANVAS_MULTIPLE:
            raise Mp3dError(f"--task.canvas-px is {self.canvas_px}. Give a multiple of 32.")
        if not 0 <= self.frozen_stages <= 4:
            raise Mp3dError(f"--task.frozen-stages is {self.frozen_stages}. Give 0 to 4.")
        if not all(1 <= aspect < math.inf for aspect in self.aspects):
            raise Mp3dError(f"--task.aspects is {self.aspects}. Give numbers from 1, such as 1.5.")
        if self.slots < 2 or self.validation_photos < 0:
            raise Mp3dError("Make --task.slots 2 or more, and --task.validation-photos 0 or more.")

    def build(self, rngs: nnx.Rngs) -> HgRcnn:
        model = HgRcnn(self.network, dtype=compute_dtype(), rngs=rngs)
        if self.start_from:
            start_from(model, read_folder(self.start_from), what=self.start_from)
        elif self.imagenet:
            import_imagenet(model.detector.trunk, self.network.detector.trunk, self.imagenet)
        model.detector.trunk.freeze(self.frozen_stages)
        return model

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        photos, example = self._open(self.train, data, self.augmentation)
        groups = self._by_canvas(photos, data)

        def batch_of(canvas_px: tuple[int, int], order: grain.MapDataset, turn: int) -> tuple:
            return canvas_px, [order[turn * run.batch_size + row] for row in rows]

        rows, turns = run.local_rows, grain.MapDataset.range(run.steps)
        chosen = grain.MapDataset.mix(
            [
                turns.map(
                    functools.partial(batch_of, canvas_px, own.shuffle(run.seed).repeat())
                ).repeat()
                for canvas_px, own in groups.items()
            ],
            [len(own) for own in groups.values()],
        )

        def batch(step: int) -> Batch:
            canvas_px, own = chosen[step]
            seeds = (np.random.default_rng([run.seed, step, row]) for row in rows)
            return stack([example(p, rng, canvas_px) for p, rng in zip(own, seeds, strict=True)])

        return by_step(batch, run.steps, cpu_count())

    def validation(self, data: Path) -> list[Batch]:
        if not self.validation_photos:
            return []
        photos, example = self._open(self.held_out, data, NO_AUGMENTATION, all_joints=False)
        count = min(self.validation_photos, len(photos))
        examples = [example(photos[i], np.random.default_rng(i)) for i in range(count)]
        return in_batches(examples, _VALIDATION_BATCH)

    def loss(self, model: HgRcnn, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]:
        terms, outputs = forward(model, batch, self.sampling)
        return self.with_extra_losses(
            sum(terms.values(), jnp.zeros(())), terms, model, batch, **outputs
        )

    def score(self, model: HgRcnn, batch: Batch, key: Array) -> Metrics:
        """Recall of each person by their closest detection, over thresholds from 0.5 to 0.95."""
        found, joints = model(batch["image"], batch["size_hw"], _SCORED_PEOPLE)
        labels = labels_of(batch)
        similarity = labels.labelled[:, :, None] * joint_similarity(
            labels.joints_px[:, :, None],
            joints.xy_px[:, None],
            batch["area_px"][..., None],
            Skeleton(self.network.keypoints.joints),
        )
        counts = labels.labelled.sum(axis=-1)
        oks = similarity.sum(axis=-1) / jnp.maximum(counts, 1)[..., None]
        iou = pairwise_iou(labels.boxes_xyxy_px, found.boxes_xyxy_px)

        def recall(closeness: Array, counted: Array) -> Array:
            best = closeness.max(axis=-1, where=found.valid[:, None], initial=0)
            hits = jnp.mean(best[..., None] >= jnp.linspace(0.5, 0.95, 10), axis=-1)
            return jnp.sum(hits, where=counted) / jnp.maximum(counted.sum(), 1)

        return {
            "box_recall": recall(iou, labels.is_person),
            "keypoint_recall": recall(oks, labels.is_person & (counts > 0)),
        }

    def pictures(self, model: HgRcnn, batch: Batch, key: Array) -> Pictures:
        found, joints = jax.device_get(
            _find_people(model, batch["image"][:1], batch["size_hw"][:1], _SCORED_PEOPLE)
        )
        pixels, bones = batch["image"][0], Skeleton(self.network.keypoints.joints).bones
        none = np.zeros(len(self.network.keypoints.joints), bool)
        for person in np.flatnonzero(batch["is_person"][0]):
            xy_px = batch["joints_px"][0, person]
            pixels = draw_joints(pixels, xy_px, batch["labelled"][0, person], xy_px, none, bones)
        for xy_px in joints.xy_px[0, found.valid[0] & (found.scores[0] > 0.5)]:
            pixels = draw_joints(pixels, xy_px, none, xy_px, ~none, bones)
        return {"joints": pixels}

    def export(self, model: HgRcnn) -> dict[str, Part]:
        start = self.start_from or self.imagenet or "random weights"
        return export_hg_rcnn(model, {"data": repr(self.train), "started from": start})

    def _by_canvas(
        self, photos: grain.MapDataset[Photo], data: Path
    ) -> dict[tuple[int, int], grain.MapDataset[Photo]]:
        if not self.aspects:
            return {(self.canvas_px, self.canvas_px): photos}
        train = self.train
        sizes = train.sizes() if isinstance(train, StickFigures) else _as_mix(train).sizes(data)
        cells = self.canvas_px / CANVAS_MULTIPLE
        short_px = [CANVAS_MULTIPLE * math.ceil(round(cells / x, 1)) for x in self.aspects]
        canvases = smallest_canvases(sizes, self.canvas_px, short_px)
        return {
            (width, height): grain.MapDataset.source(
                np.flatnonzero(np.all(canvases == (width, height), axis=-1)).tolist()
            ).map(photos.__getitem__)
            for width, height in np.unique(canvases, axis=0).tolist()
        }

    def _open(
        self, source: Photos, data: Path, how: PhotoAugmentation, *, all_joints: bool = True
    ) -> tuple[grain.MapDataset[Photo], WholePhotos]:
        target = Skeleton(self.network.keypoints.joints)
        if isinstance(source, StickFigures):
            return source.open(), WholePhotos(COCO, target, self.canvas_px, self.slots, how)
        mix = _as_mix(source)
        joints = mix.skeleton(data)
        if not all_joints and set(joints.joints) & set(target.joints):
            joints = target
        # The joints are checked first, because preparing all of COCO takes long.
        example = WholePhotos(joints, target, self.canvas_px, self.slots, how)
        return mix.open(data, joints), example


def _as_mix(source: Mix | Reader) -> Mix:
    return source if isinstance(source, Mix) else Mix((source,), (1.0,))
