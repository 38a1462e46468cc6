"""What a config file defines: a task to learn, and how long and how fast to learn it."""

import abc
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float

from mp3d_jax.weights.folder import Part

Model = TypeVar("Model", bound=nnx.Module)
Batch = dict[str, Any]
Metrics = dict[str, Float[Array, ""]]


@dataclasses.dataclass(frozen=True)
class Run:
    """The settings that all tasks share."""

    steps: int
    batch_size: int
    seed: int = 0
    log_every: int = 50
    save_every: int = 500
    evaluate_every: int = 1000

    @property
    def local_rows(self) -> range:
        """The rows of each global batch that this process loads."""
        share = self.batch_size // jax.process_count()
        return range(share * jax.process_index(), share * (jax.process_index() + 1))


@dataclasses.dataclass(frozen=True)
class Optimiser:
    """AdamW with a linear warm-up, a plateau, and a linear decay to zero."""

    learning_rate: float
    weight_decay: float = 0.0
    warmup_share: float = 0.02
    decay_share: float = 0.7
    clip_norm: float = 1.0

    def build(self, steps: int) -> optax.GradientTransformation:
        def rate(step: Any) -> Array:
            rising = (step + 1) / (self.warmup_share * steps + 1)
            falling = (steps - step) / (self.decay_share * steps + 1)
            return self.learning_rate * jnp.minimum(1, jnp.minimum(rising, falling))

        update = optax.adamw(
            rate,
            b2=0.99,
            weight_decay=self.weight_decay,
            mask=lambda params: jax.tree.map(lambda p: p.ndim > 1, params),
        )
        return optax.chain(optax.clip_by_global_norm(self.clip_norm), update)


class Task(abc.ABC, Generic[Model]):
    """A network, its data and its loss. The network's `nnx.Param`s are what is trained."""

    kind: ClassVar[str | None] = None
    """The exported model's kind, if this task decides it; otherwise the base model's."""

    @abc.abstractmethod
    def build(self, rngs: nnx.Rngs) -> Model: ...

    @abc.abstractmethod
    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        """Training batches. Grain's iterators can be saved, so a resumed run sees the same ones."""

    @abc.abstractmethod
    def validation(self, data: Path) -> list[Batch]:
        """Held-out batches of equal size."""

    @abc.abstractmethod
    def loss(self, model: Model, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]: ...

    @abc.abstractmethod
    def score(self, model: Model, batch: Batch, key: Array) -> Metrics:
        """Figures for one validation batch."""

    @abc.abstractmethod
    def export(self, model: Model) -> dict[str, Part]:
        """The parts of a model folder that this task makes."""


@dataclasses.dataclass(frozen=True)
class Recipe:
    task: Task
    run: Run
    optimiser: Optimiser
    data: Path = Path("data")
    """The folder that holds the datasets."""
    base: str | None = "default"
    """The model that gives the exported folder the parts that this task does not train."""
