"""Training MubyNet: all of it at once, or in the paper's stages."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, Literal

import grain
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.datasets.batches import by_step, in_batches, stack
from mp3d_jax.datasets.builders import Reader, open_photos
from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.human80k_photos import Human80k
from mp3d_jax.datasets.transforms import windows
from mp3d_jax.datasets.transforms.windows import Midpoints, WindowAugmentation, Windows
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.oks import joint_similarity
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.models.mubynet.encoder import Dinov2Features, EncoderConfig
from mp3d_jax.models.mubynet.network import Encoded, Grouped, GroupingConfig, MubyNet
from mp3d_jax.runtime import compute_dtype, cpu_count
from mp3d_jax.training.lifted_labels import Labeller
from mp3d_jax.training.losses import mubynet as losses
from mp3d_jax.training.recipe import Batch, Goal, Metrics, Run, Task, freeze
from mp3d_jax.weights.folder import Part, read_folder
from mp3d_jax.weights.hub import DINOV2_SMALL, Trunk, read_trunk
from mp3d_jax.weights.importers.dinov2 import import_dinov2
from mp3d_jax.weights.importers.vgg import import_vgg
from mp3d_jax.weights.mubynet import KIND, export_mubynet, start_from

Piece = Literal["joints", "volume", "limbs", "attention"]

_VALIDATION_BATCH, _VALIDATION_SLOTS = 2, 16


@dataclasses.dataclass(frozen=True)
class Photos:
    reader: Reader | Human80k
    share: float = 1.0
    """Its weight in the mix of training windows."""
    held_out: int = 0
    """How many of its first photos are kept for validation."""
    bystanders: bool = False
    """It leaves people unlabelled, as LSP does."""


@dataclasses.dataclass(frozen=True)
class MubyNetTask(Task[MubyNet]):
    kind: ClassVar[str | None] = KIND
    goal: ClassVar[Goal | None] = ("recall_learned", "max")

    sources: tuple[Photos, ...]
    encoder: EncoderConfig
    grouping: GroupingConfig = dataclasses.field(default_factory=GroupingConfig)
    trains: tuple[Piece, ...] = ("joints", "volume", "limbs", "attention")
    """The rest stays fixed. The image features go with the joints."""
    start_from: str | None = None
    """A MubyNet of the same sizes; or a top-down model, for its crop network."""
    dinov2: Trunk = DINOV2_SMALL
    imagenet: str | None = None
    """VGG's first weights: a hub repository of timm's, or a file. None is random."""
    labeller: str | None = None
    """A model whose lifter gives 3D labels to the people who have none."""
    midpoints: Midpoints = ()
    """(joint, one, another): how to label a joint that a dataset lacks."""
    window_px: int = 420
    """The side of the squares that are trained on."""
    early_windows: tuple[tuple[float, int], ...] = ()
    """(until this share of the run, side): small windows teach the most per second."""
    augmentation: WindowAugmentation = dataclasses.field(default_factory=WindowAugmentation)
    slots: int = 16
    """For the people of one window. Any more are ignored, and never taken for background."""

    def __post_init__(self) -> None:
        self.encoder.check_size((self.window_px, *(side for _, side in self.early_windows)))
        if not (self.trains and self.slots > 0 and self.sources):
            raise Mp3dError("There is nothing to learn. Give --task.trains, slots and sources.")
        if not all(source.share > 0 and source.held_out >= 0 for source in self.sources):
            raise Mp3dError("Give each source a share above 0, and a held-out of 0 or more.")

    def build(self, rngs: nnx.Rngs) -> MubyNet:
        model = MubyNet(self.encoder, self.grouping, dtype=compute_dtype(), rngs=rngs)
        if isinstance(features := model.encoder.features, Dinov2Features):
            import_dinov2(features.trunk, read_trunk(self.dinov2))
        elif self.imagenet and not self.start_from:
            import_vgg(features.trunk, self.imagenet)
        if self.start_from:
            start_from(model, read_folder(self.start_from), what=self.start_from)
        pieces = [
            ("joints", features),
            ("joints", model.encoder.joints),
            ("volume", model.encoder.volume),
            ("limbs", model.grouper.limbs),
            ("attention", model.grouper.poses),
        ]
        for piece, module in pieces:
            if piece not in self.trains:
                freeze(module)
        return model

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        def endless(source: Photos) -> grain.MapDataset:
            photos, cutter = self._open(source, data, slice(source.held_out, None))
            return photos.shuffle(run.seed).repeat().map(lambda photo: (cutter, photo))

        shares, rows = [source.share for source in self.sources], run.local_rows
        mixed = grain.MapDataset.mix(list(map(endless, self.sources)), shares)

        def example(step: int, row: int) -> Batch:
            early = (side for until, side in self.early_windows if step < until * run.steps)
            rng = np.random.default_rng([run.seed, step, row])
            cutter, photo = mixed[step * run.batch_size + row]
            window = cutter.augmented(photo, next(early, self.window_px), self.augmentation, rng)
            return window | {"seed": np.int32(rng.integers(2**31))}

        return by_step(lambda step: stack([example(step, r) for r in rows]), run.steps, cpu_count())

    def validation(self, data: Path) -> list[Batch]:
        examples: list[Batch] = []
        for source in (source for source in self.sources if source.held_out):
            photos, cutter = self._open(source, data, slice(source.held_out))
            examples += map(cutter.whole, photos)
        return in_batches(examples, _VALIDATION_BATCH)

    def loss(self, model: MubyNet, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]:
        loss, terms, outputs = losses.forward(model, batch, self.trains)
        return self.with_extra_losses(loss, terms, model, batch, **outputs)

    def score(self, model: MubyNet, batch: Batch, key: Array) -> Metrics:
        """Both sides of both ablations. Poses are decoded along the true limbs."""
        volume, _ = losses.encode(model, batch)
        encoded = Encoded(volume, model.grouper.limbs.features(volume))
        peaks = model.peaks(volume.heat, _VALIDATION_SLOTS)
        people, metrics = losses.true_people(batch, self.encoder), {}
        for scoring in ("learned", "geometric"):
            found = model.grouper(encoded, peaks, scoring)
            metrics[f"recall_{scoring}"] = self._recall(found, batch)
        for decoding in ("attention", "mean"):
            error_m = losses.decoding_error_m(model, volume, people, decoding)
            metrics[f"mpjpe_{decoding}_mm"] = 1000 * error_m
        return metrics

    def export(self, model: MubyNet) -> dict[str, Part]:
        training = {
            "data": [repr(source.reader) for source in self.sources],
            "trained": list(self.trains),
            "started from": self.start_from or self.imagenet or "no other model",
        }
        if self.labeller:
            training["3d labels"] = f"model-labelled, by the lifter of {self.labeller}"
        trunk = self.dinov2 if self.encoder.trunk == "dinov2" else None
        return export_mubynet(model, trunk, training)

    def _open(
        self, source: Photos, data: Path, part: slice
    ) -> tuple[grain.MapDataset[Photo], Windows]:
        reader, config = source.reader, self.encoder
        theirs, ours = reader.skeleton(data), Skeleton(config.tree.pose_joints)
        annotated = windows.annotated(theirs, ours, self.midpoints)
        if annotated[config.tree.in_pose].sum() < 2:
            raise Mp3dError(f"{reader} has other joints. Name them: {' '.join(config.tree.joints)}")
        photos = reader.open(data) if isinstance(reader, Human80k) else open_photos(reader, data)
        if source.held_out >= len(photos):
            raise Mp3dError(f"{reader} has only {len(photos)} photos. Hold out fewer.")
        photos = photos[part].map(lambda x: windows.renamed(x, theirs, ours, self.midpoints))
        if self.labeller:
            photos = Labeller(self.labeller, ours)(photos)
        sizes = config.canvas_px, config.cell_px, self.slots
        return photos, Windows(ours, annotated, source.bystanders, *sizes)

    def _recall(self, found: Grouped, batch: Batch) -> Float[Array, ""]:
        """Of each person by their closest detection, over OKS thresholds from 0.5 to 0.95."""
        tree = self.encoder.tree
        xy_px, labelled = (batch[name][:, :, None, tree.in_pose] for name in ("xy_px", "labelled"))
        area_px, skeleton = batch["area_px"][..., None], Skeleton(tree.joints)
        closeness = joint_similarity(xy_px, found.xy_px[:, None], area_px, skeleton)
        total = jnp.sum(closeness, axis=-1, where=labelled & (found.heat[:, None] > 0))
        oks = jnp.max(total / jnp.maximum(labelled.sum(axis=-1), 1), axis=-1)
        hits = jnp.mean(oks[..., None] >= jnp.linspace(0.5, 0.95, 10), axis=-1)
        return hits.sum() / jnp.maximum(labelled.any(axis=-1).sum(), 1)
