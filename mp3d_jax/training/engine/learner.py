"""A task's network and optimiser on the devices, with the compiled programs that move them."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Bool

from mp3d_jax.errors import Mp3dError
from mp3d_jax.training.engine.sharding import Layout, row_count
from mp3d_jax.training.recipe import Batch, Metrics, Recipe

State = dict[str, Any]


class Learner:
    """The programs are written for the global batch, and XLA splits them over the devices."""

    def __init__(self, recipe: Recipe, layout: Layout) -> None:
        self._recipe, self._layout = recipe, layout
        self._optimiser = recipe.optimiser.build(recipe.run.steps)
        model = recipe.task.build(nnx.Rngs(recipe.run.seed))
        self._graph: Any = nnx.graphdef(model)
        params, frozen = nnx.state(model, nnx.Param, ...)
        self._frozen = layout.replicate(frozen)

        def start(weights: Any) -> State:
            ema = {"ema": jax.tree.map(jnp.copy, weights)} if recipe.optimiser.ema_decay else {}
            return {"weights": weights, "moments": self._optimiser.init(weights)} | ema

        weights = nnx.to_pure_dict(params)
        shardings = layout.for_state(jax.eval_shape(start, weights))
        self.state: State = jax.jit(start, out_shardings=shardings)(weights)
        """All that training changes."""
        self._compiled_update = jax.jit(
            self._update, donate_argnums=0, out_shardings=(shardings, layout.everywhere)
        )
        self._compiled_score = jax.jit(self._score, out_shardings=layout.everywhere)

    def step(self, local_batch: Batch, step: int, wants_to_stop: bool) -> dict[str, Array]:
        """Start a step. Its metrics come with `stop`: whether any process wanted to."""
        arguments = self._arguments(local_batch, step, wants_to_stop)
        self.state, metrics = self._compiled_update(*arguments)
        return metrics

    def trace(self, local_batch: Batch) -> jax.stages.Traced:
        """The program of a step, to count its arithmetic or read what its devices exchange."""
        return self._compiled_update.trace(*self._arguments(local_batch, 1, False))

    def evaluate(self, batches: list[Batch]) -> dict[str, float]:
        scores: list[Metrics] = []
        for index, batch in enumerate(batches):
            # The previous batch may still be running, but no more than that fill the device.
            jax.block_until_ready(scores[-2:-1])
            placed = self._layout.from_whole(batch)
            scores.append(self._compiled_score(_evaluated(self.state), self._frozen, placed, index))
        return mean_metrics(jax.device_get(scores), list(map(row_count, batches)))

    def local_model(self) -> nnx.Module:
        """The network on one device, until the next step. All processes must ask together."""
        return self._model(*self._layout.local_copy((_evaluated(self.state), self._frozen)))

    def _arguments(self, local_batch: Batch, step: int, wants_to_stop: bool) -> tuple:
        batch, votes = self._layout.from_local_rows(local_batch), self._layout.votes(wants_to_stop)
        return self.state, self._frozen, batch, step, votes

    def _update(
        self,
        state: State,
        frozen: Any,
        batch: Batch,
        step: Array,
        votes: Bool[Array, " device"],
    ) -> tuple[State, dict[str, Array]]:
        run = self._recipe.run
        key = jax.random.fold_in(jax.random.key(run.seed), step)
        grads, metrics = self._gradients(self._gathered(state["weights"]), frozen, batch, key)
        grads = jax.lax.with_sharding_constraint(grads, self._layout.for_state(grads))
        change, moments = self._optimiser.update(grads, state["moments"], state["weights"])
        weights = optax.apply_updates(state["weights"], change)
        updated = {"weights": weights, "moments": moments}
        if decay := self._recipe.optimiser.ema_decay:
            # It starts lower, so that the first weights are soon forgotten.
            share = 1 - jnp.minimum(decay, step / (step + 9))
            updated["ema"] = optax.incremental_update(weights, state["ema"], share)
        return updated, metrics | {
            "gradient_norm": optax.tree.norm(grads),
            "weight_norm": optax.tree.norm(weights),
            "learning_rate": self._recipe.optimiser.rate(step - 1, run.steps),
            "stop": votes.any(),
        }

    def _gradients(
        self, weights: Any, frozen: Any, batch: Batch, key: Array
    ) -> tuple[Any, Metrics]:
        """The mean gradient and metrics of the micro-batches."""
        run, count = self._recipe.run, self._recipe.run.micro_batches

        def loss(weights: Any, batch: Batch, key: Array) -> tuple[Array, Metrics]:
            model = self._model(weights, frozen)
            if run.rematerialise:
                rematerialise(model)
            value, metrics = self._recipe.task.loss(model, batch, key)
            if self._recipe.task.has_extra_losses and "extra_losses" not in metrics:
                raise Mp3dError(
                    "This task's loss never calls extra_losses. Override `loss` in its place, "
                    "or return `self.with_extra_losses(...)` from it."
                )
            return value, {"loss": value, **metrics}

        gradient = jax.grad(loss, has_aux=True)
        if count == 1:
            return gradient(weights, batch, key)

        def add(total: Any, part: tuple[Batch, Array]) -> tuple[Any, Metrics]:
            rows = jax.lax.with_sharding_constraint(part[0], self._layout.by_row)
            grads, metrics = gradient(weights, rows, part[1])
            return jax.tree.map(lambda t, g: t + g / count, total, grads), metrics

        # Micro-batch i is rows i, i + count, ..., so that no row has to leave its device.
        parts = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batch)
        zero = jax.tree.map(jnp.zeros_like, weights)
        grads, metrics = jax.lax.scan(add, zero, (parts, jax.random.split(key, count)))
        return grads, jax.tree.map(jnp.mean, metrics)

    def _score(self, weights: Any, frozen: Any, batch: Batch, index: Array) -> Metrics:
        model = self._model(self._gathered(weights), frozen)
        return self._recipe.task.score(model, batch, jax.random.key(index))

    def _gathered(self, weights: Any) -> Any:
        # Left to itself, XLA may keep the weights split and send the far larger activations.
        return jax.lax.with_sharding_constraint(weights, self._layout.everywhere)

    def _model(self, weights: Any, frozen: Any) -> nnx.Module:
        return nnx.merge(self._graph, nnx.State(weights), frozen)


def mean_metrics(rows: list[dict[str, Any]], weights: list[int] | None = None) -> dict[str, float]:
    """Of no steps or batches, there are no metrics."""
    names = rows[0] if rows else ()
    return {n: float(np.average([float(row[n]) for row in rows], weights=weights)) for n in names}


def _evaluated(state: State) -> Any:
    """The weights that are validated and exported."""
    return state.get("ema", state["weights"])


def rematerialise(model: nnx.Module) -> None:
    """Make every block in an `nnx.List` of `model` keep only its inputs for the backward pass.

    One `jax.checkpoint` around the whole loss would save nothing: the backward pass would start
    by making all activations again, and hold them all at once.
    """
    for key, child in list(nnx.iter_children(model)):
        if isinstance(model, nnx.List) and callable(child):
            # Not the blocks within it too, which would then run a third time.
            model[cast(int, key)] = _Recomputed(child)
        elif isinstance(child, nnx.Module):
            rematerialise(child)


class _Recomputed(nnx.Module):
    def __init__(self, block: Any) -> None:
        self.block = block

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Closed over, so that arguments which are not arrays stay as they are.
        return jax.checkpoint(lambda: self.block(*args, **kwargs))()
