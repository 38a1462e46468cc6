"""Training HG-RCNN's 2D network on whole photos."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import grain
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.datasets.builders import Reader
from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.mix import Mix
from mp3d_jax.datasets.person_crops import stack
from mp3d_jax.datasets.stick_figures import StickFigures
from mp3d_jax.datasets.whole_photos import NO_AUGMENTATION, PhotoAugmentation, WholePhotos
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.boxes import pairwise_iou
from mp3d_jax.geometry.skeletons import COCO, Skeleton, oks_sigmas
from mp3d_jax.models.detection.pyramid import CANVAS_MULTIPLE
from mp3d_jax.models.hg_rcnn import HgRcnn, HgRcnnConfig
from mp3d_jax.runtime import compute_dtype
from mp3d_jax.training.pictures import draw_joints
from mp3d_jax.training.rcnn_losses import Sampling, labels_of, total_loss
from mp3d_jax.training.recipe import Batch, Metrics, Pictures, Run, Task
from mp3d_jax.weights.folder import Part, read_folder
from mp3d_jax.weights.hg_rcnn import KIND, export_hg_rcnn, start_from
from mp3d_jax.weights.importers.resnet import import_imagenet

Photos = Mix | StickFigures | Reader

_SCORED_PEOPLE = 20
"""In each photo, as in COCO's protocol."""
_VALIDATION_BATCH = 8
_MOST_LOADING_THREADS = 16
_find_people = jax.jit(HgRcnn.__call__, static_argnums=3)


@dataclasses.dataclass(frozen=True)
class RcnnTask(Task[HgRcnn]):
    kind: ClassVar[str | None] = KIND

    train: Photos
    """Any reader of photos, or a mix. Each of the network's joints must be in one of them."""
    held_out: Photos
    network: HgRcnnConfig
    imagenet: str | None
    """The trunk's first weights: a hub repository of timm's, or a file. None is random."""
    start_from: str | None = None
    """Instead, a model folder of the same sizes, such as one from `mp3d import`."""
    frozen_stages: int = 1
    """Of the trunk's four, which with the stem are not trained. BatchNorm never is."""
    canvas_px: int = 1024
    """Square, so that wide and tall photos share a batch and one compiled program."""
    slots: int = 32
    """For a photo's people and crowd regions. Any more are merged into one ignored region."""
    augmentation: PhotoAugmentation = dataclasses.field(default_factory=PhotoAugmentation)
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    validation_photos: int = 256
    """How many of `held_out` are scored during the run. Each process holds them in memory."""

    def __post_init__(self) -> None:
        if self.canvas_px < 1 or self.canvas_px % CANVAS_MULTIPLE:
            raise Mp3dError(f"--task.canvas-px is {self.canvas_px}. Give a multiple of 32.")
        if not 0 <= self.frozen_stages <= 4:
            raise Mp3dError(f"--task.frozen-stages is {self.frozen_stages}. Give 0 to 4.")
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
        order, rows = photos.shuffle(run.seed).repeat(), run.local_rows

        def batch(step: int) -> Batch:
            first = step * run.batch_size
            seeds = {row: np.random.default_rng([run.seed, step, row]) for row in rows}
            return stack([example(order[first + row], rng) for row, rng in seeds.items()])

        # Pillow releases the GIL, so threads scale. The saved position is the step alone, which
        # lets a run resume on another number of processes.
        threads = min(os.cpu_count() or 1, _MOST_LOADING_THREADS)
        batches = grain.MapDataset.range(run.steps).map(batch)
        return iter(batches.to_iter_dataset(grain.ReadOptions(threads, threads)))

    def validation(self, data: Path) -> list[Batch]:
        if not self.validation_photos:
            return []
        photos, example = self._open(self.held_out, data, NO_AUGMENTATION, all_joints=False)
        count = min(self.validation_photos, len(photos))
        examples = [example(photos[i], np.random.default_rng(i)) for i in range(count)]
        size = min(_VALIDATION_BATCH, count)
        return [stack(examples[i : i + size]) for i in range(0, count - size + 1, size)]

    def loss(self, model: HgRcnn, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]:
        return total_loss(model, batch, self.sampling)

    def score(self, model: HgRcnn, batch: Batch, key: Array) -> Metrics:
        """Recall of each person by their closest detection, over thresholds from 0.5 to 0.95."""
        found, joints = model(batch["image"], batch["size_hw"], _SCORED_PEOPLE)
        labels = labels_of(batch)
        offsets = labels.joints_px[:, :, None] - joints.xy_px[:, None]
        sigmas = oks_sigmas(Skeleton(self.network.keypoints.joints))
        spread = 8 * sigmas**2 * (batch["area_px"][..., None, None] + 1e-6)
        similarity = jnp.exp(-jnp.sum(offsets**2, axis=-1) / spread) * labels.labelled[:, :, None]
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

    def _open(
        self, source: Photos, data: Path, how: PhotoAugmentation, *, all_joints: bool = True
    ) -> tuple[grain.MapDataset[Photo], WholePhotos]:
        target = Skeleton(self.network.keypoints.joints)
        if isinstance(source, StickFigures):
            return source.open(), WholePhotos(COCO, target, self.canvas_px, self.slots, how)
        mix = source if isinstance(source, Mix) else Mix((source,), (1.0,))
        joints = mix.skeleton(data)
        if not all_joints and set(joints.joints) & set(target.joints):
            joints = target
        # The joints are checked first, because preparing all of COCO takes long.
        example = WholePhotos(joints, target, self.canvas_px, self.slots, how)
        return mix.open(data, joints), example
