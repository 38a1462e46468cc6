"""Training on photos with 3D labels and cameras: the lifter, or all from crops to placement."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.datasets.batches import Example, by_step, in_batches, stack
from mp3d_jax.datasets.builders import open_photos
from mp3d_jax.datasets.person_crops import PersonCrops
from mp3d_jax.datasets.poses_3d import PosedCrops, posed_people
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, Skeleton
from mp3d_jax.models.lifter import Lifter, LifterConfig
from mp3d_jax.runtime import compute_dtype, cpu_count
from mp3d_jax.training.keypoint_task import KeypointTask, Source
from mp3d_jax.training.lifter_task import with_evidence_of
from mp3d_jax.training.losses import placed_poses
from mp3d_jax.training.recipe import Batch, Goal, Metrics, Pictures, Run, Task, freeze
from mp3d_jax.weights.folder import Part, read_folder
from mp3d_jax.weights.parts import load_lifter
from mp3d_jax.weights.registry import export_network, part_of
from mp3d_jax.weights.tables import fill, named_tensors

_VALIDATION_BATCH = 256


class Networks(nnx.Module):
    def __init__(self, lifter: Any, teacher: Any, keypoints: Any = None) -> None:
        """`teacher` is the lifter that the run started from, if any."""
        self.lifter, self.teacher, self.keypoints = lifter, teacher, keypoints


@dataclasses.dataclass(frozen=True, kw_only=True)
class _TrainsLifter:
    sources: tuple[Source, ...]
    lifter: LifterConfig
    """It gains every joint that has 3D labels."""
    start_from: str | None = None
    """A model folder whose networks are trained further. Joints are matched by name."""
    root_weight: float = 0.5
    """Of the error in where a pose is placed, as a share of its distance."""
    distillation_weight: float = 0.0
    """Of a loss that holds joints without labels to what `start_from` gives for them."""

    def make_lifter(self, rngs: nnx.Rngs) -> Any:
        """Override this for a lifter of your own."""
        return Lifter(self.lifter, dtype=compute_dtype(), rngs=rngs)

    def _lifter_for(self, data: Path) -> LifterConfig:
        labelled: list[str] = []
        for source in self.sources:
            skeleton = source.reader.skeleton(data)
            people = posed_people(open_photos(source.reader, data), skeleton, skeleton)
            if people:
                labelled += np.array(skeleton.joints)[stack(people)["posed"].any(axis=0)].tolist()
        if not labelled:
            raise Mp3dError(
                "No photo has 3D labels. Give its people `keypoints_3d`, and it `intrinsics`."
            )
        known = load_lifter(read_folder(self.start_from)).config.joints if self.start_from else ()
        if unknown := [name for name in self.lifter.joints if name not in (*known, *labelled)]:
            raise Mp3dError(
                f"The 3D labels have no {', '.join(unknown)}. Leave them out of "
                "--task.lifter.joints, or give a --task.start-from that has them."
            )
        joints = tuple(dict.fromkeys([*self.lifter.joints, *known, *labelled]))
        if self.lifter.root not in joints:
            raise Mp3dError(f"--task.lifter.root is no joint. Give one of: {' '.join(joints)}")
        return dataclasses.replace(self.lifter, joints=joints)

    def _lifters(self, rngs: nnx.Rngs) -> tuple[Any, Any]:
        lifter = self.make_lifter(rngs)
        export_network(lifter, {})  # One that is not registered must not come to light at the end.
        if not self.start_from:
            return lifter, None
        folder = read_folder(self.start_from)
        if part_of(folder, "lifter").architecture == "box_lifter":
            raise Mp3dError(f"The lifter of {self.start_from} reads boxes. Start from default.")
        trained = load_lifter(folder)
        if type(lifter) is type(trained):
            fill(lifter, with_evidence_of(_by_joint(trained, lifter), lifter), what=self.start_from)
        return lifter, freeze(trained) if self.distillation_weight else None

    def _lifting_loss(
        self, model: Networks, rays: Array, confidence: Array, batch: Batch
    ) -> tuple[Array, Metrics, dict[str, Any]]:
        placed = placed_poses.place_each(model.lifter, rays, confidence)
        loss, metrics = placed_poses.loss(placed, rays, confidence, batch, self.root_weight)
        if model.teacher is not None:
            ours, theirs = Skeleton(self.lifter.joints), Skeleton(model.teacher.config.joints)
            inputs = (theirs.take_from(ours, x, axis=1) for x in (rays, confidence))
            taught_m = jax.lax.stop_gradient(model.teacher(*inputs).joints_root_m)
            loss += self.distillation_weight * placed_poses.drift_m(
                placed.lifted.joints_root_m,
                ours.take_from(theirs, taught_m, axis=1),
                batch["posed"],
                np.isin(ours.joints, theirs.joints),
            )
        return loss, metrics, {"lifted": placed.lifted, "joints_camera_m": placed.joints_camera_m}

    def _export_lifter(self, model: Networks) -> dict[str, Part]:
        data = [repr(source.reader) for source in self.sources]
        # A lifter of another kind took none of that model's weights.
        start = self.start_from and load_lifter(read_folder(self.start_from))
        origin = self.start_from if type(start) is type(model.lifter) else "random weights"
        return export_network(model.lifter, {"data": data, "started from": origin})


@dataclasses.dataclass(frozen=True, kw_only=True)
class PhotoLifterTask(_TrainsLifter, Task[Networks]):
    """The lifter alone, from the labels' own 2D joints. It decodes no image."""

    goal: ClassVar[Goal | None] = ("mpjpe_mm", "min")

    noise: float = 0.015
    """Added to the training inputs: a standard deviation, as a share of the person's extent."""
    hide_chance: float = 0.1
    """Of each training input, since inference hides the joints that it cannot see."""

    def resolved(self, data: Path) -> Any:
        return dataclasses.replace(self, lifter=self._lifter_for(data))

    def build(self, rngs: nnx.Rngs) -> Networks:
        return Networks(*self._lifters(rngs))

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        tables = [self._people(source, data, held_out=False) for source in self.sources]
        shares = np.array([s.share * bool(t) for s, t in zip(self.sources, tables, strict=True)])
        if not shares.any():
            raise Mp3dError("All photos with 3D labels are held out. Hold out fewer.")
        rows = run.local_rows

        def example(step: int, row: int) -> Example:
            rng = np.random.default_rng([run.seed, step, row])
            people = tables[rng.choice(len(tables), p=shares / shares.sum())]
            return self._disturbed(people[rng.integers(len(people))], rng)

        return by_step(lambda step: stack([example(step, r) for r in rows]), run.steps, cpu_count())

    def validation(self, data: Path) -> list[Batch]:
        people = [p for source in self.sources for p in self._people(source, data, held_out=True)]
        return in_batches(people, _VALIDATION_BATCH)

    def loss(self, model: Networks, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]:
        loss, metrics, outputs = self._lifting_loss(
            model, batch["rays"], batch["confidence"], batch
        )
        return self.with_extra_losses(loss, metrics, model, batch, **outputs)

    def score(self, model: Networks, batch: Batch, key: Array) -> Metrics:
        placed = placed_poses.place_each(model.lifter, batch["rays"], batch["confidence"])
        return placed_poses.metrics(placed, batch)

    def export(self, model: Networks) -> dict[str, Part]:
        return self._export_lifter(model)

    def _people(self, source: Source, data: Path, *, held_out: bool) -> list[Example]:
        photos = source.split(data)[held_out]
        return posed_people(photos, source.reader.skeleton(data), Skeleton(self.lifter.joints))

    def _disturbed(self, person: Example, rng: np.random.Generator) -> Example:
        skeleton = Skeleton(self.lifter.joints)
        rays, seen = person["rays"], person["confidence"] > 0
        joints_m, posed = person["joints_camera_m"], person["posed"]
        extent = np.ptp(rays[seen], axis=0).max()
        if rng.random() < 0.5:
            swap, flip = skeleton.mirror, np.array([-1, 1, 1], np.float32)
            rays, joints_m = rays[swap] * flip[:2], joints_m[swap] * flip
            seen, posed = seen[swap] & ~skeleton.one_sided, posed[swap] & ~skeleton.one_sided
        # A keypoint network is less sure of the joints that it has further off.
        confidence = rng.uniform(0.4, 1, len(skeleton))
        noise = rng.normal(0, self.noise * extent * (1.7 - confidence[:, None]), rays.shape)
        # It finds none of the joints that it was not trained on, such as the pelvis.
        hide_chance = np.where(np.isin(skeleton.joints, COCO.joints), self.hide_chance, 0.5)
        return {
            "rays": (rays + noise).astype(np.float32),
            "confidence": (confidence * seen * (rng.random(len(seen)) >= hide_chance)).astype("f4"),
            "joints_camera_m": joints_m,
            "posed": posed,
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChainTask(_TrainsLifter, KeypointTask):
    """The crop network and the lifter together. People without 3D labels get the 2D losses."""

    goal: ClassVar[Goal | None] = ("mpjpe_mm", "min")

    weight_3d: float = 10.0
    """Of the lifter's loss, which is in metres, beside the 2D losses."""

    def resolved(self, data: Path) -> Any:
        return dataclasses.replace(super().resolved(data), lifter=self._lifter_for(data))

    def build(self, rngs: nnx.Rngs) -> Networks:
        return Networks(*self._lifters(rngs), super().build(rngs))

    def loss(self, model: Networks, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]:
        loss, metrics, outputs = self._keypoint_loss(model.keypoints, batch)
        lifting = self._lifting_loss(model, *self._rays(outputs["joints"], batch), batch)
        return self.with_extra_losses(
            loss + self.weight_3d * lifting[0],
            metrics | lifting[1],
            model,
            batch,
            **outputs | lifting[2],
        )

    def score(self, model: Networks, batch: Batch, key: Array) -> Metrics:
        found = model.keypoints.find_joints(batch["crop"], batch["box_size_px"])
        placed = placed_poses.place_each(model.lifter, *self._rays(found, batch))
        return {"oks": self._oks(found, batch).mean()} | placed_poses.metrics(placed, batch)

    def pictures(self, model: Networks, batch: Batch, key: Array) -> Pictures:
        return super().pictures(model.keypoints, batch, key)

    def export(self, model: Networks) -> dict[str, Part]:
        return super().export(model.keypoints) | self._export_lifter(model)

    def _validation_examples(self, data: Path) -> list[Example]:
        return [example for example in super()._validation_examples(data) if example["posed"].any()]

    def _cutter(self, source: Source, data: Path) -> PersonCrops:
        return PosedCrops(
            **vars(super()._cutter(source, data)), lifted=Skeleton(self.lifter.joints)
        )

    def _rays(self, found: Any, batch: Batch) -> tuple[Array, Array]:
        """The crops' joints in the photo's camera, with their confidences, for the lifter."""
        theirs, ours = Skeleton(self.network.joints), Skeleton(self.lifter.joints)
        linear, offset = batch["T_image_crop"][:, None, :, :2], batch["T_image_crop"][:, None, :, 2]
        xy_px = jnp.sum(linear * found.xy_crop_px[:, :, None], axis=-1) + offset
        confidence = jax.lax.stop_gradient(found.presence * found.sharpness) * batch["present"]
        mirrored = linear[..., 0, 0] * linear[..., 1, 1] < linear[..., 0, 1] * linear[..., 1, 0]
        xy_px = jnp.where(mirrored[..., None], xy_px[:, theirs.mirror], xy_px)
        confidence = jnp.where(mirrored, confidence[:, theirs.mirror], confidence)
        xy_px, confidence = (ours.take_from(theirs, x, axis=1) for x in (xy_px, confidence))
        focal_px, centre_px = jnp.split(batch["intrinsics_px"][:, None], 2, axis=-1)
        return (xy_px - centre_px) / focal_px + batch["undistortion"], confidence


def _by_joint(trained: Any, lifter: Any) -> dict[str, np.ndarray]:
    """The tensors of `trained`, for the joints of `lifter`. It ignores new ones at first."""
    tensors, fresh = jax.device_get((named_tensors(trained), named_tensors(lifter)))
    theirs, ours = Skeleton(trained.config.joints), Skeleton(lifter.config.joints)
    if theirs == ours or type(lifter) is not Lifter:
        return tensors
    # Four inputs and four outputs for each joint come first, and then those of the whole person.
    rows = ours.take_from(theirs, np.arange(1, 4 * len(theirs) + 1).reshape(-1, 4), axis=0).ravel()
    for name, axis in (("embed.kernel", 0), ("readout.kernel", 1), ("readout.bias", 0)):
        old, new = tensors[name].swapaxes(0, axis), fresh[name].swapaxes(0, axis).copy()
        new[: len(rows)] *= name != "embed.kernel"
        new[np.flatnonzero(rows)], new[len(rows) :] = (
            old[rows[rows > 0] - 1],
            old[4 * len(theirs) :],
        )
        tensors[name] = new.swapaxes(0, axis)
    return tensors
