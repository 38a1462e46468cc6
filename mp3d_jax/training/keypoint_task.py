"""Training the default model's crop network on photos with 2D labels."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import grain
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.datasets.batches import Example, by_step, in_batches, split, stack
from mp3d_jax.datasets.builders import Reader, open_photos
from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.person_crops import (
    CropAugmentation,
    PersonCrops,
    labelled_people,
    people_in,
    with_neighbour,
)
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.oks import joint_similarity
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.models.keypoints.crop_network import CropJoints, CropNetwork, CropNetworkConfig
from mp3d_jax.models.keypoints.heatmaps import cross_entropy
from mp3d_jax.runtime import compute_dtype, cpu_count
from mp3d_jax.training.losses import masked_mean
from mp3d_jax.training.pictures import draw_joints
from mp3d_jax.training.recipe import Batch, Goal, Metrics, Pictures, Run, Task, freeze
from mp3d_jax.weights.folder import Part, read_folder
from mp3d_jax.weights.hub import DETR_RESNET_50, DINOV2_SMALL, Trunk, pin, read_trunk
from mp3d_jax.weights.importers.dinov2 import import_dinov2, with_sizes_of
from mp3d_jax.weights.parts import DetectorConfig
from mp3d_jax.weights.registry import PROBE_PARTS, export_network, load_network, part_of
from mp3d_jax.weights.tables import fill, named_tensors

_VALIDATION_BATCH = 8
_JOINT_AXES = {
    "to_heatmaps.kernel": 1,
    "to_heatmaps.bias": 0,
    "presence_kernel": 0,
    "presence_bias": 0,
}
_OF_THE_BACKBONE = ("trunk.", "box_prompt", "from_trunk.")
_find_joints = nnx.jit(lambda model, *inputs: model.find_joints(*inputs))


@dataclasses.dataclass(frozen=True)
class Source:
    reader: Reader
    share: float = 1.0
    """Its weight in the mix of training examples."""
    held_out: int | float = 0
    """How many of its photos are kept for validation, or below 1, a share, up to 1,000."""

    def __post_init__(self) -> None:
        if not (0 < self.share < math.inf and 0 <= self.held_out < math.inf):
            raise Mp3dError("Give each source a share above 0, and a held-out of 0 or more.")

    def split(self, data: Path) -> tuple[grain.MapDataset[Photo], Sequence[Photo]]:
        return split(open_photos(self.reader, data), self.held_out, self.reader)


@dataclasses.dataclass(frozen=True)
class KeypointTask(Task[Any]):
    goal: ClassVar[Goal | None] = ("oks", "max")

    sources: tuple[Source, ...]
    network: CropNetworkConfig
    trunk: Trunk = DINOV2_SMALL
    augmentation: CropAugmentation = dataclasses.field(default_factory=CropAugmentation)
    early_crops: tuple[tuple[float, int, int], ...] = ()
    """(until this share of the run, width, height): small crops teach the most per second."""
    start_from: str | None = None
    """A model folder whose crop network is trained further. Joints are matched by name."""
    similarity_weight: float = 0.0
    """Of a loss on the decoded joints, by COCO's keypoint similarity."""
    averaged_with: tuple[tuple[str, float], ...] = ()
    """(model folder, share): earlier stages, mixed into the exported weights after validation."""
    backbone: str | None = None
    """Another DINOv2, as a hub repository or a folder. It sets `trunk` and the network's sizes."""
    add_joints: bool = False
    """The network gains every joint of `start_from` and of the sources."""
    distillation_weight: float = 0.0
    """Of a loss that holds joints without labels to what `start_from` gives for them."""
    small_every: int = 6
    """One step in so many takes the network's small crop, if it has one."""
    small_low_resolution_chance: float = 0.6
    """In those steps. People so small are hardly ever labelled, so shrunk ones stand in."""

    def resolved(self, data: Path) -> Any:
        network, trunk = self.network, self.trunk
        if self.small_every < 1:
            raise Mp3dError(f"--task.small-every is {self.small_every}. Make it 1 or more.")
        if self.backbone:
            trunk = pin(self.backbone)
            sizes = with_sizes_of(trunk, network.trunk)
            taps = (-(-(tap + 1) * sizes.depth // network.trunk.depth) - 1 for tap in network.taps)
            network = dataclasses.replace(network, trunk=sizes, taps=tuple(taps))
        if self.add_joints:
            known = _keypoints_of(self.start_from).config["joints"] if self.start_from else ()
            labelled = [name for s in self.sources for name in s.reader.skeleton(data).joints]
            joints = tuple(dict.fromkeys([*network.joints, *known, *labelled]))
            network = dataclasses.replace(network, joints=joints)
        sides = [*network.crop_size_px, *(side for _, *size in self.early_crops for side in size)]
        if any(side < 1 or side % network.trunk.patch_px for side in sides):
            raise Mp3dError(
                f"The crops' sides are {sides}. Make them multiples of the backbone's patch, "
                f"{network.trunk.patch_px} px."
            )
        return dataclasses.replace(self, network=network, trunk=trunk)

    def make_network(self, rngs: nnx.Rngs) -> Any:
        """With its pretrained backbone. Override this for a network or a backbone of your own."""
        model = CropNetwork(self.network, dtype=compute_dtype(), rngs=rngs)
        import_dinov2(model.trunk, read_trunk(self.trunk))
        return model

    def build(self, rngs: nnx.Rngs) -> Any:
        model = self.make_network(rngs)
        for folder, _ in self.averaged_with:  # A wrong one must not come to light after the run.
            fill(nnx.clone(model), self._taken_from(folder, model), what=folder, only=nnx.Param)
        if type(model) is not CropNetwork:
            export_network(model, {})  # Nor must a network that is not registered.
        if self.start_from:
            tensors = self._taken_from(self.start_from, model)
            fill(model, tensors, what=self.start_from, only=nnx.Param)
            if self.distillation_weight:
                start = read_folder(self.start_from)
                model.teacher = freeze(load_network(start, "keypoints", compute_dtype()))
        return model

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        def people(source: Source) -> grain.MapDataset:
            cutter = self._cutter(source, data)
            if not np.isin(cutter.source.joints, cutter.target.joints).any():
                raise Mp3dError(
                    f"{source.reader} has none of the network's joints. Give --task.add-joints."
                )
            if not len(entries := labelled_people(source.split(data)[0])):
                raise Mp3dError(f"{source.reader} has nobody with keypoints to train on.")
            return entries.shuffle(run.seed).repeat().map(lambda entry: (cutter, *entry))

        shares = [source.share for source in self.sources]
        mixed = grain.MapDataset.mix([people(source) for source in self.sources], shares)
        rows = run.local_rows

        def cut(step: int) -> Batch:
            sizes = [(w, h) for until, w, h in self.early_crops if step < until * run.steps]
            size = sizes[0] if sizes else self.network.crop_size_px
            how = self.augmentation
            if self.network.small_box_px and step % self.small_every == 0:
                size, chance = self.network.small_crop_size_px, self.small_low_resolution_chance
                how = dataclasses.replace(how, low_resolution_chance=chance)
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

        return by_step(cut, run.steps, cpu_count())

    def validation(self, data: Path) -> list[Batch]:
        return in_batches(self._validation_examples(data), _VALIDATION_BATCH)

    def loss(self, model: Any, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]:
        loss, metrics, outputs = self._keypoint_loss(model, batch)
        return self.with_extra_losses(loss, metrics, model, batch, **outputs)

    def score(self, model: Any, batch: Batch, key: Array) -> Metrics:
        oks = self._oks(model.find_joints(batch["crop"], batch["box_size_px"]), batch)
        recall = jnp.mean(oks[:, None] >= jnp.linspace(0.5, 0.95, 10))
        return {"oks": oks.mean(), "average_recall": recall}

    def pictures(self, model: Any, batch: Batch, key: Array) -> Pictures:
        batch = {name: rows[:_VALIDATION_BATCH] for name, rows in batch.items()}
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

    def export(self, model: Any) -> dict[str, Part]:
        data = [repr(source.reader) for source in self.sources]
        start = {"started from": self.start_from} if self.start_from else {}
        part = self._part(model, {"data": data} | start)
        if self.averaged_with:
            earlier = [(self._taken_from(name, model), share) for name, share in self.averaged_with]
            tensors = dict(part.tensors)
            for name in earlier[0][0]:
                own = tensors[name]
                tensors[name] = own + sum(share * (other[name] - own) for other, share in earlier)
            training = part.training | {"averaged after validation with": dict(self.averaged_with)}
            part = dataclasses.replace(part, tensors=tensors, training=training)
        parts = read_folder(self.start_from).parts if self.start_from else {}
        detector = Part("detr", dataclasses.asdict(DetectorConfig()), DETR_RESNET_50)
        return {"detector": parts.get("detector", detector), "keypoints": part}

    def carried(self) -> dict[str, Part]:
        """The probes of `start_from`, whose features fine-tuning changes only a little."""
        parts = read_folder(self.start_from).parts if self.start_from else {}
        if "keypoints" not in parts or type(self).make_network is not KeypointTask.make_network:
            return {}
        start = parts["keypoints"]
        same = (
            start.trunk == self.trunk and tuple(start.config.get("taps", ())) == self.network.taps
        )
        return {name: parts[name] for name in PROBE_PARTS if same and name in parts}

    def _part(self, model: Any, training: dict[str, Any]) -> Part:
        if type(model) is CropNetwork:
            tensors = jax.device_get(named_tensors(model, nnx.Param))
            config = dataclasses.asdict(self.network)
            return Part("crop_network", config, self.trunk, training, tensors)
        part = export_network(model, training)["keypoints"]
        own = {name: x for name, x in part.tensors.items() if not name.startswith("teacher.")}
        return dataclasses.replace(part, tensors=own)

    def _taken_from(self, folder: str, model: Any) -> dict[str, np.ndarray]:
        """The weights of `model`, with a trained network's wherever that has the same."""
        theirs, ours = _keypoints_of(folder), self._part(model, {})
        fresh, tensors = jax.device_get(named_tensors(model, nnx.Param)), dict(theirs.tensors)
        if theirs.architecture == ours.architecture:  # A user's own stores frozen weights too.
            tensors = {k: x for k, x in tensors.items() if k in fresh or k not in ours.tensors}
        if theirs.architecture != ours.architecture or (
            self.backbone and theirs.trunk != ours.trunk
        ):
            tensors = fresh | {
                name: tensor
                for name, tensor in tensors.items()
                if name in fresh and not name.startswith(_OF_THE_BACKBONE)
            }
        source, target = Skeleton(tuple(theirs.config["joints"])), Skeleton(self.network.joints)
        for name, axis in _JOINT_AXES.items():
            if name in fresh and name in theirs.tensors:
                tensors[name] = target.update_from(fresh[name], source, tensors[name], axis=axis)
        return tensors

    def _keypoint_loss(self, model: Any, batch: Batch) -> tuple[Array, Metrics, dict[str, Any]]:
        logits, presence_logits = model(batch["crop"], batch["box_size_px"])
        present = batch["present"]
        heatmaps = masked_mean(cross_entropy(logits, model.to_cells(batch["xy_crop_px"])), present)
        presence = optax.sigmoid_binary_cross_entropy(presence_logits, present)
        presence = masked_mean(presence, batch["annotated"])
        found = model.decode(logits, presence_logits, batch["box_size_px"])
        oks = self._oks(found, batch).mean()
        loss = heatmaps + 0.5 * presence + self.similarity_weight * (1 - oks)
        metrics = {"heatmaps": heatmaps, "presence": presence, "oks": oks}
        if hasattr(model, "teacher"):
            metrics["distillation"] = self._drift(model.teacher, logits, presence_logits, batch)
            loss += self.distillation_weight * metrics["distillation"]
        outputs = {"logits": logits, "presence_logits": presence_logits, "joints": found}
        return loss, metrics, outputs

    def _drift(self, teacher: Any, logits: Array, presence_logits: Array, batch: Batch) -> Array:
        """The divergence from a teacher, for joints that the example's dataset never labels."""
        ours, theirs = Skeleton(self.network.joints), Skeleton(teacher.config.joints)
        answers = teacher(batch["crop"], batch["box_size_px"])
        their_logits, their_presence = (ours.take_from(theirs, x, axis=1) for x in answers)
        their_logits = jax.image.resize(their_logits, logits.shape, "linear")
        maps = (jax.nn.log_softmax(x.reshape(*x.shape[:2], -1)) for x in (logits, their_logits))
        seen = jax.nn.sigmoid(their_presence)
        drift = seen * optax.losses.kl_divergence_with_log_targets(*maps)
        drift += 0.5 * optax.sigmoid_binary_cross_entropy(presence_logits, seen)
        # A mean over all joints, so that a few without labels weigh no more than any others.
        return jnp.mean(drift * (np.isin(ours.joints, theirs.joints) & ~batch["annotated"]))

    def _oks(self, found: CropJoints, batch: Batch) -> Float[Array, " batch"]:
        similarity = joint_similarity(
            found.xy_crop_px, batch["xy_crop_px"], batch["area_px"], Skeleton(self.network.joints)
        )
        return masked_mean(similarity, batch["present"], axis=-1)

    def _validation_examples(self, data: Path) -> list[Example]:
        examples = []
        for source in (source for source in self.sources if source.held_out):
            cutter, size_px = self._cutter(source, data), self.network.crop_size_px
            photos = source.split(data)[1]
            examples += [
                cutter.plain(p, person, size_px) for p in photos for person in people_in(p)
            ]
        return examples

    def _cutter(self, source: Source, data: Path) -> PersonCrops:
        config, labelled = self.network, source.reader.skeleton(data)
        return PersonCrops(
            labelled, Skeleton(config.joints), config.margin, share=config.token_share
        )


def _keypoints_of(folder: str) -> Part:
    part = part_of(read_folder(folder), "keypoints")
    if part.architecture in ("roi_head", "deep_volume"):
        raise Mp3dError(f"{folder} has no crop network. Start from a model such as default.")
    return part
