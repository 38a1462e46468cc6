"""Training the lifter on motion capture, seen by random cameras."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import grain
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.datasets.builders import Reader, open_photos
from mp3d_jax.datasets.motion.poses import Poses
from mp3d_jax.datasets.synthetic.bodies import vary
from mp3d_jax.datasets.synthetic.postures import draw_postures
from mp3d_jax.datasets.synthetic.views import View, ViewAugmentation, observe
from mp3d_jax.datasets.transforms.draws import Draws
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, MP3D, MUPOTS
from mp3d_jax.models.lifter import Lifted, Lifter, LifterConfig, weighted_up
from mp3d_jax.placement import lift_and_place
from mp3d_jax.runtime import compute_dtype
from mp3d_jax.training.losses import masked_mean
from mp3d_jax.training.losses.weak_labels import hidden_errors_m, labelled_rays
from mp3d_jax.training.recipe import Batch, Goal, Metrics, Run, Task
from mp3d_jax.weights.folder import Part, read_folder
from mp3d_jax.weights.parts import part_of
from mp3d_jax.weights.tables import fill, named_tensors

_SCORED = MP3D.indices(*MUPOTS.joints[:14])
_PELVIS = MP3D.joints.index("pelvis")
_VALIDATION_POSES = 8192
_BONES = np.array(MP3D.bones).T
_FOCAL_PX = 1000.0
_POSTURES = 300_000
_PHOTO_EVERY = 16
"""A labelled person goes with every so many poses."""
_JOINT_WEIGHTS = np.where(np.isin(MP3D.joints, COCO.joints[:5]), 0.4, 1).astype(np.float32)
"""The face's five joints err together, and would otherwise count for as much as both legs."""


@dataclasses.dataclass(frozen=True)
class LifterTask(Task[Lifter]):
    goal: ClassVar[Goal | None] = ("mpjpe_mm", "min")

    motion: Reader
    held_out_subjects: tuple[str, ...]
    more_motion: tuple[Reader, ...] = ()
    network: LifterConfig = dataclasses.field(default_factory=LifterConfig)
    views: ViewAugmentation = dataclasses.field(default_factory=ViewAugmentation)
    start_from: str | None = None
    """A model folder whose lifter, of the same sizes, is trained further."""
    bone_weight: float = 0.0
    """Of the error in bone lengths. Without it, limbs that are not seen shrink toward a mean."""
    root_weight: float = 0.0
    """Of the error in where the pose is placed, as a share of its distance."""
    through_solver: bool = True
    """Whether that error's gradient passes through placement, to the pose and its uncertainties."""
    size_weight: float = 0.0
    """Of the error in the pose's extent in the image: most of the root's error, with no solver."""
    posture_share: float = 0.0
    """Of the poses that come from `synthetic.postures` and not from motion capture."""
    photos: Reader | None = None
    """With 2D labels, from which it learns where the joints are that it is not shown."""
    photo_weight: float = 0.08
    floor_weight: float = 1.0
    """How much more often a captured frame is drawn if it is floor work, which is rare."""

    def build(self, rngs: nnx.Rngs) -> Lifter:
        if self.network.joints != MP3D.joints:
            raise Mp3dError(
                "Motion capture gives only our 22 joints. Train a lifter with others on your own "
                "3D labels, with configs/finetune_lifter.py."
            )
        model = Lifter(self.network, dtype=compute_dtype(), rngs=rngs)
        if self.start_from:
            part = part_of(read_folder(self.start_from), "lifter", "lifter")
            fill(model, with_evidence_of(dict(part.tensors), model), what=self.start_from)
        return model

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        readers = self.motion, *self.more_motion
        poses = Poses.of(readers, data, self.held_out_subjects, False, self.floor_weight)
        steps = grain.MapDataset.range(run.steps).seed(run.seed)
        rows = run.local_rows
        count = min(run.steps * run.batch_size, _POSTURES) if self.posture_share else 1
        postures = draw_postures(count, np.random.default_rng(run.seed))

        people = {}
        if self.photos:
            people = labelled_rays(open_photos(self.photos, data), self.photos.skeleton(data))
            if not len(people["labelled"]):
                raise Mp3dError(f"{self.photos} has nobody with most of our joints.")

        def draw(_: int, rng: np.random.Generator) -> Batch:
            for_motion, for_postures = rng.spawn(2)
            source, which = for_postures.random((rows.stop, 2))[rows.start :].T
            joints = poses.sample(rows, for_motion)
            posed = source < self.posture_share
            joints[posed] = postures[(which[posed] * len(postures)).astype(int)]
            own = {name: x[(which * len(x)).astype(int)] for name, x in people.items()}
            return {"joints_world_m": joints} | own

        batches = steps.random_map(draw)
        return iter(batches.to_iter_dataset(grain.ReadOptions(1, prefetch_buffer_size=4)))

    def validation(self, data: Path) -> list[Batch]:
        poses = Poses.of((self.motion,), data, self.held_out_subjects, True)
        return [
            {"joints_world_m": poses.sample(range(_VALIDATION_POSES), np.random.default_rng(0))}
        ]

    def loss(self, model: Lifter, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]:
        view = self._film(batch, key)
        lifted = model(view.rays, view.confidence, **model.evidence(*_evidence(view)))
        lifted = jax.lax.optimization_barrier(lifted)
        errors_m = _joint_errors(lifted, view)
        loss = jnp.mean(_JOINT_WEIGHTS * _bounded(errors_m, 0.4)) / _JOINT_WEIGHTS.mean()
        loss += self.bone_weight * _bone_errors(lifted, view).mean()
        metrics = {"error_mm": 1000 * errors_m.mean()}

        fixed = jax.lax.stop_gradient(lifted)
        off_ray_m, _ = _misfit(fixed, view, view.confidence)
        # With the weights that placement gives the joints.
        _, log_size = _misfit(lifted, view, (view.confidence > 0) / fixed.lateral_sd_m**2)
        loss += self.size_weight * _bounded(jnp.abs(log_size), 0.2).mean()
        if self.root_weight:
            root_error, log_size = _root_errors(lifted, view, self.through_solver)
            loss += self.root_weight * _bounded(root_error, 0.2).mean()
            metrics["root_error_percent"] = 100 * jnp.minimum(root_error, 1).mean()
        lateral = jnp.mean((view.confidence > 0) * _laplace_loss(off_ray_m, lifted.lateral_sd_m))
        size = jnp.mean(_laplace_loss(jax.lax.stop_gradient(log_size), lifted.log_size_sd))
        loss += 0.003 * (lateral + size)
        if self.photos:
            rays, labelled = (batch[name][::_PHOTO_EVERY] for name in ("photo_rays", "labelled"))
            hidden_m, hidden = hidden_errors_m(model, rays, labelled, jax.random.fold_in(key, 1))
            loss += self.photo_weight * masked_mean(_bounded(hidden_m, 0.2), hidden)
            metrics["hidden_joint_mm"] = 1000 * masked_mean(hidden_m, hidden)
        return self.with_extra_losses(loss, metrics, model, batch, lifted=lifted, view=view)

    def score(self, model: Lifter, batch: Batch, key: Array) -> Metrics:
        view = self._film(batch, key)
        lifted = model.symmetric(view.rays, view.confidence, *_evidence(view))
        errors = _joint_errors(lifted, view)[:, _SCORED]
        root_error, log_size = _root_errors(lifted, view, through_solver=False)
        return {
            "mpjpe_mm": 1000 * errors.mean(),
            "pck": 100 * jnp.mean(errors < 0.15),
            "bone_error_mm": 1000 * _bone_errors(lifted, view).mean(),
            "root_error_percent": 100 * jnp.minimum(root_error, 1).mean(),
            "depth_bias_percent": 100 * jnp.median(log_size),
            "within_90": jnp.mean(jnp.abs(log_size) < 1.645 * lifted.log_size_sd),
        }

    def export(self, model: Lifter) -> dict[str, Part]:
        tensors = {name: np.asarray(value) for name, value in named_tensors(model).items()}
        data = ", ".join(map(repr, (self.motion, *self.more_motion)))
        training: dict[str, Any] = {"data": data, "held-out subjects": self.held_out_subjects}
        if self.photos:
            training["2D labels"] = repr(self.photos)
        if self.posture_share:
            training["share of synthetic postures"] = self.posture_share
        return {"lifter": Part("lifter", dataclasses.asdict(self.network), None, training, tensors)}

    def _film(self, batch: Batch, key: Array) -> View:
        def one(body: Array, donor: Array, key: Array) -> View:
            draws = Draws(key)
            return observe(vary(body, donor, draws), self.views, draws)

        bodies = batch["joints_world_m"]
        views = jax.vmap(one)(
            bodies, jnp.roll(bodies, 1, axis=0), jax.random.split(key, len(bodies))
        )
        # Otherwise XLA fuses this into each of its readers, and works it out several times.
        return jax.lax.optimization_barrier(views)


def with_evidence_of(tensors: dict[str, np.ndarray], lifter: Lifter) -> dict[str, np.ndarray]:
    """Another lifter's tensors, reading posture and gravity or not, as `lifter` does."""
    fresh, optional = jax.device_get(named_tensors(lifter)), {"from_posture", "from_gravity"}
    kept = {name: x for name, x in tensors.items() if name in fresh or name not in optional}
    return {name: fresh[name] for name in optional & set(fresh)} | kept


def _evidence(view: View) -> tuple[Array, Array]:
    return view.posture_log_odds, weighted_up(view.up, view.up_sd)


def _joint_errors(lifted: Lifted, view: View) -> Float[Array, "batch joint"]:
    truth = view.joints_camera_m - view.joints_camera_m[:, _PELVIS, None]
    return jnp.sqrt(jnp.sum((lifted.joints_root_m - truth) ** 2, axis=-1) + 1e-6)


def _bone_errors(lifted: Lifted, view: View) -> Float[Array, "batch bone"]:
    ours, theirs = (
        jnp.sqrt(jnp.sum((joints[:, _BONES[0]] - joints[:, _BONES[1]]) ** 2, axis=-1) + 1e-6)
        for joints in (lifted.joints_root_m, view.joints_camera_m)
    )
    return jnp.abs(ours - theirs)


def _root_errors(
    lifted: Lifted, view: View, through_solver: bool
) -> tuple[Float[Array, " batch"], Float[Array, " batch"]]:
    """With the true lens: how far off each is placed, as a share, and ln(depth / true depth)."""
    placed = lift_and_place(
        lambda *_: jax.tree.map(lambda x: x[:, None], lifted),
        _FOCAL_PX * view.true_rays[:, None],
        view.confidence[:, None],
        (_FOCAL_PX, _FOCAL_PX),
        _FOCAL_PX,
        principal_point=(0.0, 0.0),
        through_solver=through_solver,
        max_iterations=6,
    )
    root, truth = placed.placement.translation[:, 0], view.joints_camera_m[:, _PELVIS]
    share = jnp.sqrt(jnp.sum((root - truth) ** 2, axis=-1) / jnp.sum(truth**2, axis=-1) + 1e-8)
    return share, jnp.log(jnp.clip(root[:, 2] / truth[:, 2], 0.5, 2))


def _misfit(
    lifted: Lifted, view: View, weight: Float[Array, "batch joint"]
) -> tuple[Float[Array, "batch joint"], Float[Array, " batch"]]:
    """At the true depth: each joint's distance from its ray, and the log of the size that fits."""
    joints = lifted.joints_root_m + view.joints_camera_m[:, _PELVIS, None]
    weight = (weight / weight.sum(axis=-1, keepdims=True))[..., None]
    projected = joints[..., :2] / jnp.maximum(joints[..., 2:], 0.2)
    ours, theirs = (
        xy - jnp.sum(weight * xy, 1, keepdims=True) for xy in (projected, view.true_rays)
    )
    size = jnp.sum(weight * ours * theirs, (1, 2)) / (jnp.sum(weight * ours**2, (1, 2)) + 1e-12)
    off_ray = jnp.abs(size[:, None, None] * ours - theirs).mean(axis=-1) * joints[..., 2]
    return off_ray, jnp.log(jnp.clip(size, 0.5, 2))


def _bounded(error: Array, scale: float) -> Array:
    """Large errors pull less, or those who show hardly any joints would rule the gradient."""
    return scale * jnp.log1p(error / scale)


def _laplace_loss(error: Array, sd: Array) -> Array:
    return 2**0.5 * jnp.abs(error) / sd + jnp.log(sd)
