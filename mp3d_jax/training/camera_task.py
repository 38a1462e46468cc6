"""Training the camera network on motion capture, staged as random shots."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import grain
import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.datasets.builders import Reader
from mp3d_jax.datasets.motion.poses import Poses
from mp3d_jax.datasets.synthetic.bodies import vary
from mp3d_jax.datasets.synthetic.scenes import Sighting, film
from mp3d_jax.datasets.transforms.draws import Draws, block
from mp3d_jax.models.camera.from_joints import CameraNetwork, CameraNetworkConfig, Sighted
from mp3d_jax.runtime import compute_dtype
from mp3d_jax.training.recipe import Batch, Metrics, Run, Task
from mp3d_jax.weights.folder import Part
from mp3d_jax.weights.tables import named_tensors

_POSES_EACH = 16
_CAST_CHUNK = 64
_VALIDATION_ROWS = 512
# People and frames of a shot. A row of a batch is filled with shots of one such kind.
_PHOTOS = [(1, 1), (2, 1), (4, 1), (8, 1), (16, 1)]
_SHOTS = np.array([*_PHOTOS, (1, 8), (2, 4), (1, 32), (2, 16), (2, 16), (4, 8), (8, 4)])


@dataclasses.dataclass(frozen=True)
class CameraTask(Task[CameraNetwork]):
    motion: Reader
    held_out_subjects: tuple[str, ...]
    network: CameraNetworkConfig = dataclasses.field(default_factory=CameraNetworkConfig)
    cast: int = 16_384
    """How many people are made up beforehand, which costs more than filming them."""

    def build(self, rngs: nnx.Rngs) -> CameraNetwork:
        return CameraNetwork(self.network, dtype=compute_dtype(), rngs=rngs)

    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        cast = self._cast(data, self.cast, held_out=False)
        steps = grain.MapDataset.range(run.steps).seed(run.seed)
        batches = steps.random_map(lambda _, rng: self._rows(cast, run.batch_size, rng))
        local = batches.map(lambda batch: {k: v[run.local_rows] for k, v in batch.items()})
        return iter(local.to_iter_dataset(grain.ReadOptions(1, prefetch_buffer_size=4)))

    def validation(self, data: Path) -> list[Batch]:
        cast = self._cast(data, self.cast // 16, held_out=True)
        return [self._rows(cast, _VALIDATION_ROWS, np.random.default_rng(0))]

    def loss(
        self, model: CameraNetwork, batch: Batch, key: Array
    ) -> tuple[Float[Array, ""], Metrics]:
        seen, truth = _film(batch, key)
        guess = model(seen)
        filled = jnp.any(seen.confidence > 0, axis=-1)
        # Between counting shots and counting detections, so that neither photos nor clips rule.
        weight = filled / jnp.sqrt(batch["shot_size"])
        focal = _surprise(guess.log_focal - jnp.log(truth.focal), guess.log_focal_sd, axes=1)
        tilt = jnp.sqrt(jnp.sum((guess.up - truth.up) ** 2, axis=-1) + 1e-9)
        relief_m = truth.depth_m - truth.depth_m.mean(axis=-1, keepdims=True)
        terms = {
            "focal": _mean(focal, weight * (seen.focal == 0)),
            "up": _mean(_surprise(tilt, guess.up_sd, axes=2), weight),
            "relief": _mean(jnp.abs(guess.relief_m - relief_m).mean(axis=-1), filled),
        }
        loss = terms["focal"] + 0.15 * terms["up"] + 6 * terms["relief"]
        return self.with_extra_losses(loss, terms, model, batch, guess=guess, truth=truth)

    def score(self, model: CameraNetwork, batch: Batch, key: Array) -> Metrics:
        seen, truth = _film(batch, key)
        guess = model.symmetric(seen)
        unknown = jnp.any(seen.confidence > 0, axis=-1) & (seen.focal == 0)
        error = jnp.abs(guess.log_focal - jnp.log(truth.focal))
        tilt = jnp.linalg.norm(guess.up - truth.up, axis=-1)

        def median(values: Array, where: Array) -> Array:
            return jnp.nan_to_num(jnp.nanmedian(jnp.where(where, values, jnp.nan)))

        return {
            "photo_log_focal_error": median(error, unknown & (batch["shot_size"] <= 4)),
            "clip_log_focal_error": median(error, unknown & (batch["shot_size"] > 16)),
            "up_error_deg": jnp.degrees(median(tilt, unknown)),
            "within_90": _mean(error < 1.645 * guess.log_focal_sd, unknown),
        }

    def export(self, model: CameraNetwork) -> dict[str, Part]:
        tensors = jax.device_get(named_tensors(model))
        training = {"data": repr(self.motion), "held-out subjects": self.held_out_subjects}
        config = dataclasses.asdict(self.network)
        return {"camera": Part("camera_network", config, None, training, tensors)}

    def _cast(self, data: Path, count: int, *, held_out: bool) -> np.ndarray:
        """[person, pose, joint, 3]. A person keeps their proportions through their poses."""
        poses = Poses.of((self.motion,), data, self.held_out_subjects, held_out)
        rng = np.random.default_rng(0)
        return np.concatenate(
            [
                _made_up(poses.excerpts(_CAST_CHUNK, _POSES_EACH, rng), jax.random.key(seed))
                for seed in range(max(count // _CAST_CHUNK, 1))
            ]
        )

    def _rows(self, cast: np.ndarray, rows: int, rng: np.random.Generator) -> Batch:
        slot = np.arange(self.network.slots)
        people, frames = _SHOTS[rng.integers(len(_SHOTS), size=rows)].T[..., None]
        person, frame, shot = slot // frames, slot % frames, slot // (people * frames)
        actor = np.take_along_axis(rng.integers(len(cast), size=person.shape), person, axis=-1)
        return {
            "body": cast[actor, (frame + rng.integers(_POSES_EACH, size=(rows, 1))) % _POSES_EACH],
            "shot": shot,
            "person": person,
            "frame": shot * frames + frame,
            "shot_size": np.broadcast_to(people * frames, shot.shape),
        }


@jax.jit
def _made_up(
    poses: Float[Array, "person pose 22 3"], key: Array
) -> Float[Array, "person pose 22 3"]:
    def person(own: Array, donor: Array, key: Array) -> Array:
        return jax.vmap(lambda body, arms: vary(body, arms, Draws(key)))(own, donor)

    keys = jax.random.split(key, len(poses))
    return jax.vmap(person)(poses, jnp.roll(poses, 1, axis=0), keys)


def _film(batch: Batch, key: Array) -> tuple[Sighted, Sighting]:
    def one(body: Array, shot: Array, person: Array, frame: Array, own: Array) -> tuple:
        shot_draws = Draws(shot)
        known = shot_draws.chance(0.2)
        return film(body, shot_draws, *map(Draws, (person, frame, own))), known

    rows, slots = batch["shot"].shape
    sizes = {"shot": 96, "person": 16, "frame": 3, "own": 256}
    numbers = block(key, (rows, slots, sum(sizes.values())))
    tables = jnp.split(numbers, np.cumsum(list(sizes.values()))[:-1], axis=-1)
    shot, person, frame = (
        jnp.take_along_axis(table, batch[name][..., None], axis=1)
        for name, table in zip(("shot", "person", "frame"), tables, strict=False)
    )
    filmed = jax.vmap(jax.vmap(one))(batch["body"], shot, person, frame, tables[-1])
    # Otherwise XLA fuses this into each of its readers, and works it out several times.
    truth, known = jax.lax.optimization_barrier(filmed)
    seen = Sighted(truth.xy, truth.confidence, batch["shot"], batch["person"], truth.focal * known)
    return seen, truth


def _surprise(error: Array, sd: Array, axes: int) -> Array:
    """Student's t with that standard deviation, less a constant. Some shots deceive."""
    freedom = 8
    return (freedom + axes) / 2 * jnp.log1p((error / sd) ** 2 / (freedom - 2)) + axes * jnp.log(sd)


def _mean(values: Array, weight: Array) -> Array:
    return jnp.sum(values * weight) / jnp.maximum(weight.sum(), 1e-6)
