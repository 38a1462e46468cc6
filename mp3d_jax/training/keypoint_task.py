"""Training the default model's crop network on photos with 2D labels."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import grain
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.datasets.builders import Reader, open_photos
from mp3d_jax.datasets.person_crops import CropAugmentation, PersonCrops, labelled_people, stack
from mp3d_jax.datasets.transforms.neighbours import with_neighbour
from mp3d_jax.geometry.skeletons import Skeleton, oks_sigmas
from mp3d_jax.models.keypoints.crop_network import CropJoints, CropNetwork, CropNetworkConfig
from mp3d_jax.models.keypoints.heatmaps import cross_entropy
from mp3d_jax.runtime import compute_dtype
from mp3d_jax.training.pictures import draw_joints
from mp3d_jax.training.recipe import Batch, Metrics, Pictures, Run, Task
from mp3d_jax.weights.folder import Part, read_folder
from mp3d_jax.weights.hub import DETR_RESNET_50, DINOV2_SMALL, Trunk, read_trunk
from mp3d_jax.weights.importers.dinov2 import import_dinov2
from mp3d_jax.weights.parts import DetectorConfig, part_of
from mp3d_jax.weights.tables import fill, named_tensors

_VALIDATION_BATCH = 8
_SMALL_EVERY = 6
_MOST_LOADING_THREADS = 16
_find_joints = nnx.jit(CropNetwork.find_joints)


@dataclasses.dataclass(frozen=True)
class Source:
    reader: Reader
    share: float = 1.0
    """Its weight in the mix of training crops."""
    held_out: int = 0
    """How many of its photos are kept for validation."""


@dataclasses.dataclass(frozen=True)
class KeypointTask(Task[CropNetwork]):
    sources: tuple[Source, ...]
    network: CropNetworkConfig
    trunk: Trunk = DINOV2_SMALL
    augmentation: CropAugmentation = dataclasses.field(default_factory=CropAugmentation)
    early_crops: tuple[tuple[float, int, int], ...] = ()
    """(until this share of the run, width, height): small crops teach the most per second."""
    start_from: str | None = None
    """A model folder whose crop network, of the same sizes, is trained further."""
    similarity_weight: float = 0.0
    """Of a loss on the decoded joints, by COCO's keypoint similarity."""
    averaged_with: tuple[tuple[str, float], ...] = ()
    """(model folder, share): earlier stages, mixed into the exported weights after validation."""

    def build(self, rngs: nnx.Rngs) -> CropNetwork:
        model = CropNetwork(self.network, dtype=compute_dtype(), rngs=rngs)
        import_dinov2(model.trunk, read_trunk(self.trunk))
        for folder, _ in self.averaged_with:  # A wrong one must not come to light after the run.
            fill(nnx.clone(model), _crop_tensors(folder), what=folder, only=nnx.Param)
        if self.start_from:
            fill(model, _crop_tensors(self.start_from), what=self.start_from, only=nnx.Param)
        return model

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        def people(source: Source) -> grain.MapDataset:
            cutter = self._cutter(source, data)
            entries = labelled_people(open_photos(source.reader, data)[source.held_out :])
            return entries.shuffle(run.seed).repeat().map(lambda entry: (cutter, *entry))

        shares = [source.share for source in self.sources]
        mixed = grain.MapDataset.mix([people(source) for source in self.sources], shares)
        rows = run.local_rows

        def cut(step: int) -> Batch:
            sizes = [(w, h) for until, w, h in self.early_crops if step < until * run.steps]
            size = sizes[0] if sizes else self.network.crop_size_px
            how = self.augmentation
            if self.network.small_box_px and step % _SMALL_EVERY == 0:
                # People so small are hardly ever labelled, so blurred ones stand in.
                size = self.network.small_crop_size_px
                how = dataclasses.replace(how, low_resolution_chance=0.8)
            examples = []
            for row in rows:
                cutter, photo, person = mixed[step * run.batch_size + row]
                rng = np.random.default_rng([run.seed, step, row])
                example = cutter.augmented(photo, person, size, how, rng)
                if rng.random() < how.neighbour_chance:
                    cutter, photo, person = mixed[int(rng.integers(run.steps * run.batch_size))]
                    other = cutter.plain(photo, person, size)
                    example = with_neighbour(example, other, cutter.target, rng)
                examples.append(example)
            return stack(examples)

        batches = grain.MapDataset.range(run.steps).map(cut)
        threads = min(os.cpu_count() or 1, _MOST_LOADING_THREADS)
        return iter(batches.to_iter_dataset(grain.ReadOptions(threads, 2 * threads)))

    def validation(self, data: Path) -> list[Batch]:
        examples = []
        for source in (source for source in self.sources if source.held_out):
            cutter = self._cutter(source, data)
            people = labelled_people(open_photos(source.reader, data)[: source.held_out])
            examples += [cutter.plain(photo, i, self.network.crop_size_px) for photo, i in people]
        size = max(min(_VALIDATION_BATCH, len(examples)), 1)
        return [stack(examples[i : i + size]) for i in range(0, len(examples) - size + 1, size)]

    def loss(
        self, model: CropNetwork, batch: Batch, key: Array
    ) -> tuple[Float[Array, ""], Metrics]:
        logits, presence_logits = model(batch["crop"], batch["box_size_px"])
        present = batch["present"]
        heatmaps = _masked_mean(cross_entropy(logits, model.to_cells(batch["xy_crop_px"])), present)
        presence = optax.sigmoid_binary_cross_entropy(presence_logits, present)
        presence = _masked_mean(presence, batch["annotated"])
        found = model.decode(logits, presence_logits, batch["box_size_px"])
        oks = self._oks(found, batch).mean()
        terms = {"heatmaps": heatmaps, "presence": presence, "oks": oks}
        return heatmaps + 0.5 * presence + self.similarity_weight * (1 - oks), terms

    def score(self, model: CropNetwork, batch: Batch, key: Array) -> Metrics:
        oks = self._oks(model.find_joints(batch["crop"], batch["box_size_px"]), batch)
        recall = jnp.mean(oks[:, None] >= jnp.linspace(0.5, 0.95, 10))
        return {"oks": oks.mean(), "average_recall": recall}

    def pictures(self, model: CropNetwork, batch: Batch, key: Array) -> Pictures:
        found = _find_joints(model, batch["crop"], batch["box_size_px"])
        bones = Skeleton(self.network.joints).bones
        people = zip(
            batch["crop"],
            batch["xy_crop_px"],
            batch["present"],
            np.asarray(found.xy_crop_px),
            np.asarray(found.presence) > 0.5,
            strict=True,
        )
        return {"joints": np.hstack([draw_joints(*person, bones) for person in people])}

    def export(self, model: CropNetwork) -> dict[str, Part]:
        tensors = {k: np.asarray(v) for k, v in named_tensors(model, nnx.Param).items()}
        training: dict = {"data": [repr(source.reader) for source in self.sources]}
        if self.averaged_with:
            earlier = [(_crop_tensors(folder), share) for folder, share in self.averaged_with]
            tensors = {
                name: own + sum(share * (other[name] - own) for other, share in earlier)
                for name, own in tensors.items()
            }
            training["averaged after validation with"] = dict(self.averaged_with)
        config = dataclasses.asdict(self.network)
        return {
            "detector": Part("detr", dataclasses.asdict(DetectorConfig()), DETR_RESNET_50),
            "keypoints": Part("crop_network", config, self.trunk, training, tensors),
        }

    def _oks(self, found: CropJoints, batch: Batch) -> Float[Array, " batch"]:
        squared = jnp.sum((found.xy_crop_px - batch["xy_crop_px"]) ** 2, axis=-1)
        spread = 8 * oks_sigmas(Skeleton(self.network.joints)) ** 2 * batch["area_px"][:, None]
        return _masked_mean(jnp.exp(-squared / (spread + 1e-3)), batch["present"], axis=-1)

    def _cutter(self, source: Source, data: Path) -> PersonCrops:
        target = Skeleton(self.network.joints)
        return PersonCrops(source.reader.skeleton(data), target, self.network.margin)


def _crop_tensors(folder: str) -> Mapping[str, np.ndarray]:
    return part_of(read_folder(folder), "keypoints", "crop_network").tensors


def _masked_mean(values: Array, mask: Array, axis: int | None = None) -> Array:
    return jnp.where(mask, values, 0).sum(axis) / jnp.maximum(mask.sum(axis), 1)
