"""Training the auto-encoder from joints to a body's pose and shape."""

import dataclasses
import functools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import grain
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from mp3d_jax.datasets.builders import Reader
from mp3d_jax.datasets.motion.poses import Poses
from mp3d_jax.datasets.synthetic.bodies import vary
from mp3d_jax.datasets.transforms.draws import Draws, block
from mp3d_jax.geometry.skeletons import COCO, H36M, LIMBS, LSP, MP3D, MUPOTS
from mp3d_jax.io.files import file_error, reading
from mp3d_jax.models.body.autoencoder import Autoencoder, AutoencoderConfig, Code, mean_of_given
from mp3d_jax.models.body.skinning import Rig
from mp3d_jax.models.body.turns import compose, from_axis_angle
from mp3d_jax.training.recipe import Batch, Metrics, Run, Task
from mp3d_jax.weights.body import KIND, export_autoencoder, read_body_model
from mp3d_jax.weights.folder import Part

_VALIDATION_POSES = 4096
_SKELETONS = (H36M, MUPOTS, COCO, LSP, LIMBS, *[MP3D] * 7)
_GIVEN = np.array([np.isin(MP3D.joints, skeleton.joints) for skeleton in _SKELETONS])
_PRIOR_BLUR = 0.15
"""Radians. First poses never move some bones, and a prior fitted to them would forbid it."""


@dataclasses.dataclass(frozen=True)
class BodyTask(Task[Autoencoder]):
    kind: ClassVar[str | None] = KIND

    motion: Reader
    held_out_subjects: tuple[str, ...]
    network: AutoencoderConfig = dataclasses.field(default_factory=AutoencoderConfig)
    labels: str | None = None
    """An .npz file in the data folder, with `pose` [N, bones × 3] and `shape` [N, 10]."""
    labelled_share: float = 0.25
    """Of the examples, if there are labels."""
    pose_prior_weight: float = 2e-4
    shape_prior_weight: float = 2e-4
    correction_weight: float = 2e-3
    """Of the squared change to the first pose. It holds unlabelled turns that move no joint."""
    label_weight: float = 0.01

    @functools.cached_property
    def _rig(self) -> Rig:
        return read_body_model(self.network.body).rig

    def build(self, rngs: nnx.Rngs) -> Autoencoder:
        return Autoencoder(self.network, self._rig, rngs=rngs)

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        labels = _read_labels(data / self.labels, self._rig) if self.labels else {}
        poses = Poses.of((self.motion,), data, self.held_out_subjects, False)
        rows = run.local_rows

        def draw(_: int, rng: np.random.Generator) -> Batch:
            for_poses, for_labels = rng.spawn(2)
            share = for_labels.random(rows.stop)[rows.start :]
            picked = {name: x[(share * len(x)).astype(int)] for name, x in labels.items()}
            return {"joints_world_m": poses.sample(rows, for_poses), **picked}

        batches = grain.MapDataset.range(run.steps).seed(run.seed).random_map(draw)
        return iter(batches.to_iter_dataset(grain.ReadOptions(1, prefetch_buffer_size=4)))

    def validation(self, data: Path) -> list[Batch]:
        poses = Poses.of((self.motion,), data, self.held_out_subjects, True)
        rng = np.random.default_rng(0)
        return [{"joints_world_m": poses.sample(range(_VALIDATION_POSES), rng)}]

    def loss(
        self, model: Autoencoder, batch: Batch, key: Array
    ) -> tuple[Float[Array, ""], Metrics]:
        for_people, for_labels, for_blur = jax.random.split(key, 3)
        joints_m, given = _people(jnp.asarray(batch["joints_world_m"]), for_people)
        if self.labels:
            labelled = jax.random.bernoulli(for_labels, self.labelled_share, (len(given), 1, 1))
            eye = jnp.broadcast_to(jnp.eye(3), (len(given), 3, 3))
            truth = Code(eye, batch["pose"], batch["shape"])
            decoded = jax.lax.stop_gradient(jax.vmap(model.decode)(truth))
            joints_m = jnp.where(labelled, decoded, joints_m)
        code, first = model.encode(joints_m, given)

        error_m = _errors_m(model, code, joints_m, given).mean()
        loss, metrics = error_m, {"error_mm": 1000 * error_m}
        seen, unlabelled = first.pose, jnp.ones(len(given))
        if self.labels:
            seen, unlabelled = jnp.where(labelled, truth.pose, seen), 1.0 - labelled.ravel()
            metrics["label_error"] = jnp.mean((1 - unlabelled) * _label_errors(code, truth))
            loss += self.label_weight * metrics["label_error"]

        # The mixture learns by maximum likelihood alongside the encoder, which cannot bend it.
        blur = _PRIOR_BLUR * 12**0.5 * (block(for_blur, seen.shape) - 0.5)
        metrics["prior_fit"] = model.prior(_below_root(seen + blur)).mean()
        fixed = nnx.merge(nnx.graphdef(model.prior), jax.lax.stop_gradient(nnx.state(model.prior)))
        metrics["pose_prior"] = fixed(_below_root(code.pose)).mean()
        metrics["shape_prior"] = jnp.sum(code.shape**2, axis=-1).mean()
        metrics["correction"] = jnp.mean(
            unlabelled * jnp.sum((code.pose - first.pose) ** 2, (1, 2))
        )
        loss += self.pose_prior_weight * metrics["pose_prior"] + 1e-4 * metrics["prior_fit"]
        loss += self.shape_prior_weight * metrics["shape_prior"]
        loss += self.correction_weight * metrics["correction"]
        return self.with_extra_losses(loss, metrics, model, batch, code=code, joints_m=joints_m)

    def score(self, model: Autoencoder, batch: Batch, key: Array) -> Metrics:
        """On the motion as it was captured, and on new people with any model's joints."""
        captured = jnp.asarray(batch["joints_world_m"])
        varied, some = _people(captured, key)
        joints_m = jnp.concatenate([captured, varied])
        given = jnp.concatenate([jnp.ones_like(some), some])
        code, first = model.encode(joints_m, given)
        errors_mm = 1000 * _errors_m(model, code, joints_m, given).reshape(2, -1)
        first_mm = 1000 * _errors_m(model, first, joints_m, given).reshape(2, -1)
        return {
            "mpjpe_mm": errors_mm[0].mean(),
            "mpjpe_99th_percentile_mm": jnp.percentile(errors_mm[0], 99),
            "varied_mpjpe_mm": errors_mm[1].mean(),
            "first_pose_mpjpe_mm": first_mm[0].mean(),
            "first_pose_varied_mpjpe_mm": first_mm[1].mean(),
        }

    def export(self, model: Autoencoder) -> dict[str, Part]:
        training = {"data": repr(self.motion), "held-out subjects": self.held_out_subjects}
        return export_autoencoder(
            model, training | ({"labels": self.labels} if self.labels else {})
        )


def _people(
    bodies: Float[Array, "batch joint 3"], key: Array
) -> tuple[Float[Array, "batch joint 3"], Bool[Array, "batch joint"]]:
    """Mostly with new proportions, and all with a lifter's noise and some model's joints."""

    def one(body: Array, donor: Array, numbers: Array) -> tuple[Array, Array]:
        draws = Draws(numbers)
        body = jnp.where(draws.chance(0.75), vary(body, donor, draws), body - body.mean(axis=0))
        noise_m = 0.02 * draws.uniform() ** 2 * draws.normal(body.shape)
        skeleton = (draws.uniform() * len(_GIVEN)).astype(int)
        return body * jnp.exp(0.025 * draws.normal()) + noise_m, jnp.asarray(_GIVEN)[skeleton]

    people = jax.vmap(one)(bodies, jnp.roll(bodies, 1, axis=0), block(key, (len(bodies), 256)))
    return jax.lax.optimization_barrier(people)


def _errors_m(
    model: Autoencoder, code: Code, joints_m: Array, given: Array
) -> Float[Array, " batch"]:
    """The mean distance of the given joints, once the body's mean is moved onto theirs."""
    miss = jax.vmap(model.decode)(code) - joints_m
    distance_m = jnp.sqrt(jnp.sum((miss - mean_of_given(miss, given)) ** 2, axis=-1) + 1e-8)
    return distance_m.mean(axis=-1, where=given)


def _label_errors(code: Code, truth: Code) -> Float[Array, " batch"]:
    """Rotations are compared as matrices, since their axis-angle vectors are not unique."""
    R = from_axis_angle(code.pose)
    R = R.at[:, 0].set(compose(code.R_world_start, R[:, 0]))
    turns = jnp.sum((R - from_axis_angle(truth.pose)) ** 2, axis=(1, 2, 3))
    return turns / 2 + jnp.mean((code.shape - truth.shape) ** 2, axis=-1)


def _below_root(pose: Float[Array, "batch bone 3"]) -> Float[Array, "batch size"]:
    return pose[:, 1:].reshape(len(pose), -1)


def _read_labels(path: Path, rig: Rig) -> dict[str, np.ndarray]:
    bones, shapes = len(rig.bones), len(rig.shape_directions)
    problem = f"must hold finite arrays pose [N, {3 * bones}] and shape [N, {shapes}]."
    try:
        with reading(path), np.load(path) as file:
            shape = file["shape"].astype(np.float32)
            pose = file["pose"].astype(np.float32).reshape(len(shape), bones, 3)
    except (KeyError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise file_error(path, problem) from error
    if not shape.size or shape.shape[1:] != (shapes,) or not np.isfinite(pose.sum() + shape.sum()):
        raise file_error(path, problem)
    return {"pose": pose, "shape": shape}
