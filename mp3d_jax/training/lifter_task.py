"""Training the lifter on motion capture, seen by random cameras."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import grain
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.datasets.bodies import vary
from mp3d_jax.datasets.builders import Reader, open_motions
from mp3d_jax.datasets.draws import Draws
from mp3d_jax.datasets.examples import Motion
from mp3d_jax.datasets.views import View, ViewAugmentation, observe
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import MP3D, MUPOTS
from mp3d_jax.models.lifter import Lifted, Lifter, LifterConfig
from mp3d_jax.runtime import compute_dtype
from mp3d_jax.training.recipe import Batch, Metrics, Run, Task
from mp3d_jax.weights.folder import Part
from mp3d_jax.weights.tables import named_tensors

_SCORED = MP3D.indices(*MUPOTS.joints[:14])
_PELVIS = MP3D.joints.index("pelvis")
_VALIDATION_POSES = 8192


@dataclasses.dataclass(frozen=True)
class LifterTask(Task[Lifter]):
    motion: Reader
    held_out_subjects: tuple[str, ...]
    network: LifterConfig = dataclasses.field(default_factory=LifterConfig)
    views: ViewAugmentation = dataclasses.field(default_factory=ViewAugmentation)

    def build(self, rngs: nnx.Rngs) -> Lifter:
        return Lifter(self.network, dtype=compute_dtype(), rngs=rngs)

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        poses = _Poses(self._clips(data, held_out=False))
        steps = grain.MapDataset.range(run.steps).seed(run.seed)
        rows = run.local_rows
        batches = steps.random_map(lambda _, rng: poses.sample(rows, rng))
        return iter(batches.to_iter_dataset(grain.ReadOptions(1, prefetch_buffer_size=4)))

    def validation(self, data: Path) -> list[Batch]:
        poses = _Poses(self._clips(data, held_out=True))
        return [poses.sample(range(_VALIDATION_POSES), np.random.default_rng(0))]

    def loss(self, model: Lifter, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]:
        view = self._film(batch, key)
        lifted = model(view.rays, view.confidence)
        error_m = _joint_errors(lifted, view).mean()
        off_ray_m, log_size = _misfit(jax.lax.stop_gradient(lifted), view)
        given = view.confidence > 0
        lateral = jnp.mean(given * _laplace_loss(off_ray_m, lifted.lateral_sd_m))
        size = jnp.mean(_laplace_loss(log_size, lifted.log_size_sd))
        return error_m + 0.003 * (lateral + size), {"error_mm": 1000 * error_m}

    def score(self, model: Lifter, batch: Batch, key: Array) -> Metrics:
        view = self._film(batch, key)
        errors = _joint_errors(model.symmetric(view.rays, view.confidence), view)[:, _SCORED]
        return {"mpjpe_mm": 1000 * errors.mean(), "pck": 100 * jnp.mean(errors < 0.15)}

    def export(self, model: Lifter) -> dict[str, Part]:
        tensors = {name: np.asarray(value) for name, value in named_tensors(model).items()}
        training = {"data": repr(self.motion), "held-out subjects": self.held_out_subjects}
        return {"lifter": Part("lifter", dataclasses.asdict(self.network), None, training, tensors)}

    def _clips(self, data: Path, *, held_out: bool) -> list[Motion]:
        motions = open_motions(self.motion, data)
        clips = [m for m in motions if (m.subject in self.held_out_subjects) == held_out]
        if not clips:
            raise Mp3dError(
                f"--task.held-out-subjects must name some subjects of {self.motion}, but not all."
            )
        return clips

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


class _Poses:
    """All frames in memory. A long clip counts for more than a short one, but not in proportion."""

    def __init__(self, clips: list[Motion]) -> None:
        self._joints = np.concatenate([clip.joints_world_m for clip in clips])
        lengths = np.array([len(clip.joints_world_m) for clip in clips])
        self._cumulative = np.cumsum(np.repeat(lengths**-0.25, lengths))

    def sample(self, rows: range, rng: np.random.Generator) -> Batch:
        # Row n takes the step's nth number: a generator for each row would cost more than the step.
        draws = rng.uniform(0, self._cumulative[-1], rows.stop)[rows.start :]
        return {"joints_world_m": self._joints[np.searchsorted(self._cumulative, draws)]}


def _joint_errors(lifted: Lifted, view: View) -> Float[Array, "batch joint"]:
    truth = view.joints_camera_m - view.joints_camera_m[:, _PELVIS, None]
    return jnp.sqrt(jnp.sum((lifted.joints_root_m - truth) ** 2, axis=-1) + 1e-6)


def _misfit(
    lifted: Lifted, view: View
) -> tuple[Float[Array, "batch joint"], Float[Array, " batch"]]:
    """At the true depth: each joint's distance from its ray, and the log of the size that fits."""
    joints = lifted.joints_root_m + view.joints_camera_m[:, _PELVIS, None]
    weight = (view.confidence / view.confidence.sum(axis=-1, keepdims=True))[..., None]
    projected = joints[..., :2] / jnp.maximum(joints[..., 2:], 0.2)
    ours, theirs = (
        xy - jnp.sum(weight * xy, 1, keepdims=True) for xy in (projected, view.true_rays)
    )
    size = jnp.sum(weight * ours * theirs, (1, 2)) / (jnp.sum(weight * ours**2, (1, 2)) + 1e-12)
    off_ray = jnp.abs(size[:, None, None] * ours - theirs).mean(axis=-1) * joints[..., 2]
    return off_ray, jnp.log(jnp.clip(size, 0.5, 2))


def _laplace_loss(error: Array, sd: Array) -> Array:
    return 2**0.5 * jnp.abs(error) / sd + jnp.log(sd)
