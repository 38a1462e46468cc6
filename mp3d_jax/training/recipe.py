"""What a config file defines: a task to learn, and how long and how fast to learn it."""

import abc
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, ArrayLike, Float, UInt8

from mp3d_jax.errors import Mp3dError
from mp3d_jax.models.backbones.resnet import Frozen
from mp3d_jax.weights.folder import Part

Model = TypeVar("Model", bound=nnx.Module)
Batch = dict[str, Any]
Metrics = dict[str, Float[Array, ""]]
Pictures = dict[str, UInt8[np.ndarray, "_ _ 3"]]
Goal = tuple[str, Literal["min", "max"]]
"""A validation metric, and whether less or more of it is better."""
Logger = Callable[[int, dict[str, float]], Any]
"""Takes a step and its metrics, under names such as `train/loss`."""


@dataclasses.dataclass(frozen=True)
class Run:
    """The settings that all tasks share."""

    steps: int
    """Raise it to go on with a finished run. The learning rate then follows the longer schedule."""
    batch_size: int
    """Examples in a step, over all devices and micro-batches."""
    seed: int = 0
    log_every: int = 50
    save_every: int = 500
    evaluate_every: int = 1000
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """Of the large products; weights stay float32. auto is bfloat16 where the device has it."""
    micro_batches: int = 1
    """Accumulate each step's gradient over this many parts of its batch, to save memory."""
    rematerialise: bool = False
    """Work out each block's activations again in the backward pass, to save memory."""
    shard_parameters: bool = False
    """Split the weights and the optimiser's moments over the devices, to save memory."""
    profile_steps: tuple[int, int] | None = None
    """The first and the last step of a profiler trace."""
    validation_batch_size: int | None = None
    """Examples in a validation batch, over all devices. None leaves that to the task."""
    keep_checkpoints: int | None = 2
    """How many of the latest checkpoints are kept beside the best. None keeps all."""
    keep_best: Goal | None = None
    """The validation metric that picks the best checkpoint. None leaves that to the task."""

    def __post_init__(self) -> None:
        counts = "steps", "batch_size", "log_every", "save_every", "evaluate_every", "micro_batches"
        for name in (*counts, "validation_batch_size", "keep_checkpoints"):
            if getattr(self, name) is not None and getattr(self, name) < 1:
                flag = f"--run.{name.replace('_', '-')}"
                raise Mp3dError(f"{flag} is {getattr(self, name)}. Make it 1 or more.")
        if self.seed < 0:
            raise Mp3dError(f"--run.seed is {self.seed}. Make it 0 or more.")
        if self.profile_steps and not 1 <= self.profile_steps[0] <= self.profile_steps[1]:
            raise Mp3dError("--run.profile-steps is out of order. Give FIRST LAST, from 1.")

    @property
    def local_rows(self) -> range:
        """The rows of each global batch that this process loads."""
        share = self.batch_size // jax.process_count()
        return range(share * jax.process_index(), share * (jax.process_index() + 1))


@dataclasses.dataclass(frozen=True)
class Optimiser:
    """An update rule, with a linear warm-up, a plateau, and then a decay or steps down."""

    learning_rate: float
    weight_decay: float = 0.0
    """Of kernels, not of biases or scales. Decoupled for AdamW; an L2 penalty for the others."""
    warmup_share: float = 0.02
    decay_share: float = 0.7
    """The last part of the run, in which the rate falls to zero. Not used with `drop_shares`."""
    clip_norm: float = 1.0
    """The largest norm of the whole gradient; inf turns clipping off."""
    method: Literal["adamw", "rmsprop", "sgd"] = "adamw"
    momentum: float = 0.9
    """For SGD, and AdamW's first moment. RMSProp has none."""
    drop_shares: tuple[float, ...] = ()
    """Divide the rate by 10 at each of these shares of the run."""
    schedule: Literal["linear", "cosine"] = "linear"
    """The shape of the decay. The usual cosine schedule also has a `decay_share` of 1."""
    ema_decay: float = 0.0
    """Above 0, an exponential moving average of the weights is validated and exported."""

    def __post_init__(self) -> None:
        shares = (self.warmup_share, self.decay_share, *self.drop_shares)
        if not all(0 <= share <= 1 for share in shares):
            raise Mp3dError(f"The optimiser's shares of the run are {shares}. Keep them in [0, 1].")
        if not (self.learning_rate > 0 and self.clip_norm > 0):
            raise Mp3dError("--optimiser.learning-rate and --optimiser.clip-norm must be above 0.")
        if not 0 <= self.ema_decay < 1:
            raise Mp3dError(f"--optimiser.ema-decay is {self.ema_decay}. Keep it in [0, 1).")

    def rate(self, done: ArrayLike, steps: int) -> Float[Array, ""]:
        """The learning rate once `done` of the run's `steps` have been taken."""
        done = jnp.asarray(done)
        rising = jnp.minimum(1, (done + 1) / (self.warmup_share * steps + 1))
        if self.drop_shares:
            drops = sum(done >= round(share * steps) for share in self.drop_shares)
            return self.learning_rate * rising * jnp.power(0.1, drops)
        falling = (steps - done) / (self.decay_share * steps + 1)
        if self.schedule == "cosine":
            falling = jnp.sin(jnp.pi / 2 * jnp.minimum(falling, 1)) ** 2
        return self.learning_rate * jnp.minimum(rising, falling)

    def build(self, steps: int) -> optax.GradientTransformation:
        def kernels(weights: Any) -> Any:
            return jax.tree.map(lambda weight: weight.ndim > 1, weights)

        rate = functools.partial(self.rate, steps=steps)
        clip = optax.clip_by_global_norm(self.clip_norm)
        if self.method == "adamw":
            decay = self.weight_decay
            return optax.chain(
                clip, optax.adamw(rate, self.momentum, 0.99, weight_decay=decay, mask=kernels)
            )
        penalty = optax.add_decayed_weights(self.weight_decay, kernels)
        if self.method == "sgd":
            return optax.chain(clip, penalty, optax.sgd(rate, self.momentum))
        # PyTorch's constants, so that published learning rates carry over.
        return optax.chain(clip, penalty, optax.rmsprop(rate, 0.99, eps_in_sqrt=False))


class Task(abc.ABC, Generic[Model]):
    """A network, its data and its loss. The network's `nnx.Param`s are what is trained."""

    kind: ClassVar[str | None] = None
    """The exported model's kind, if this task decides it; otherwise the base model's."""
    goal: ClassVar[Goal | None] = None
    """Which of `score`'s metrics picks the best checkpoint."""

    def resolved(self, data: Path) -> Any:
        """The task with the settings that come from files, such as the joints of its labels."""
        return self

    @abc.abstractmethod
    def build(self, rngs: nnx.Rngs) -> Model: ...

    @abc.abstractmethod
    def batches(self, data: Path, run: Run) -> Iterator[Batch]:
        """The rows `run.local_rows` of each global batch, as NumPy arrays.

        A row may depend on the seed, the step and its index, but not on the process. A Grain
        iterator's position is saved; any other iterator is run forward when a run resumes.
        """

    @abc.abstractmethod
    def validation(self, data: Path) -> list[Batch]:
        """Held-out batches, whole and the same on every process; maybe none."""

    @abc.abstractmethod
    def loss(self, model: Model, batch: Batch, key: Array) -> tuple[Float[Array, ""], Metrics]: ...

    def extra_losses(self, model: Model, outputs: dict[str, Any], batch: Batch) -> Metrics:
        """Override this to add named, weighted terms to a shipped task's loss. They are logged."""
        return {}

    def with_extra_losses(
        self, loss: Array, metrics: Metrics, model: Model, batch: Batch, **outputs: Any
    ) -> tuple[Float[Array, ""], Metrics]:
        """What a `loss` returns, if it lets subclasses add terms that read its `outputs`."""
        if not self.has_extra_losses:
            return loss, metrics
        extra = self.extra_losses(model, outputs, batch)
        for name, term in extra.items():
            if jnp.ndim(term):
                raise Mp3dError(f"The loss {name!r} has shape {term.shape}. Give its mean.")
        total = sum(extra.values(), jnp.zeros(()))
        return loss + total, metrics | extra | {"extra_losses": total}

    @property
    def has_extra_losses(self) -> bool:
        return type(self).extra_losses is not Task.extra_losses

    @abc.abstractmethod
    def score(self, model: Model, batch: Batch, key: Array) -> Metrics:
        """Metrics for one validation batch."""

    def pictures(self, model: Model, batch: Batch, key: Array) -> Pictures:
        """RGB pictures of the first validation batch, for TensorBoard. Runs outside `jit`."""
        return {}

    @abc.abstractmethod
    def export(self, model: Model) -> dict[str, Part]:
        """The parts of a model folder that this task makes."""

    def carried(self) -> dict[str, Part]:
        """Parts that go into the exported folder as they are, in place of the base model's."""
        return {}


def freeze(module: Model) -> Model:
    """Keep a module's weights out of training, in place."""
    for _, layer in list(nnx.iter_modules(module)):
        for name, variable in list(vars(layer).items()):
            if isinstance(variable, nnx.Param):
                setattr(layer, name, Frozen(variable.get_value()))
    return module


@dataclasses.dataclass(frozen=True)
class Recipe:
    task: Task
    run: Run
    optimiser: Optimiser
    data: Path = Path("data")
    """The folder that holds the datasets."""
    base: str | None = "default"
    """The model that gives the exported folder the parts that this task does not train."""
    loggers: tuple[Logger, ...] = ()
    """Called in process 0 with every line of metrics, such as to send it to Weights & Biases."""

    def __post_init__(self) -> None:
        if re.match(r"\w\w+:/", str(self.data)):
            raise Mp3dError("--data is a URL. Copy the datasets to a disk, or mount their bucket.")
