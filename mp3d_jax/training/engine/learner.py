"""A task's network and optimiser on the devices, with the compiled programs that move them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Bool

from mp3d_jax.training.engine.rematerialise import rematerialise
from mp3d_jax.training.engine.sharding import Layout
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
            return {"weights": weights, "moments": self._optimiser.init(weights)}

        weights = nnx.to_pure_dict(params)
        shardings = layout.for_state(jax.eval_shape(start, weights))
        self.state: State = jax.jit(start, out_shardings=shardings)(weights)
        """All that training changes."""
        self._compiled_update = jax.jit(
            self._update, donate_argnums=0, out_shardings=(shardings, layout.everywhere)
        )
        self._compiled_score = jax.jit(self._score, out_shardings=layout.everywhere)

    def step(self, local_batch: Batch, step: int, wants_to_stop: bool) -> dict[str, Array]:
        """Start a step. Its figures come with `stop`: whether any process wanted to."""
        batch = self._layout.from_local_rows(local_batch)
        votes = self._layout.votes(wants_to_stop)
        self.state, figures = self._compiled_update(self.state, self._frozen, batch, step, votes)
        return figures

    def evaluate(self, batches: list[Batch]) -> dict[str, float]:
        scores: list[Metrics] = []
        for index, batch in enumerate(batches):
            # The previous batch may still be running, but no more than that fill the device.
            jax.block_until_ready(scores[-2:-1])
            placed = self._layout.from_whole(batch)
            scores.append(self._compiled_score(self.state["weights"], self._frozen, placed, index))
        return mean_figures(jax.device_get(scores))

    def local_model(self) -> nnx.Module:
        """The network on one device, until the next step. All processes must ask together."""
        return self._model(*self._layout.local_copy((self.state["weights"], self._frozen)))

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
        grads, figures = self._gradients(self._gathered(state["weights"]), frozen, batch, key)
        grads = jax.lax.with_sharding_constraint(grads, self._layout.for_state(grads))
        change, moments = self._optimiser.update(grads, state["moments"], state["weights"])
        weights = optax.apply_updates(state["weights"], change)
        return {"weights": weights, "moments": moments}, figures | {
            "gradient_norm": optax.tree.norm(grads),
            "weight_norm": optax.tree.norm(weights),
            "learning_rate": self._recipe.optimiser.rate(step - 1, run.steps),
            "stop": votes.any(),
        }

    def _gradients(
        self, weights: Any, frozen: Any, batch: Batch, key: Array
    ) -> tuple[Any, Metrics]:
        """The mean gradient and figures of the micro-batches."""
        run, count = self._recipe.run, self._recipe.run.micro_batches

        def loss(weights: Any, batch: Batch, key: Array) -> tuple[Array, Metrics]:
            model = self._model(weights, frozen)
            if run.rematerialise:
                rematerialise(model)
            value, figures = self._recipe.task.loss(model, batch, key)
            return value, {"loss": value, **figures}

        gradient = jax.grad(loss, has_aux=True)
        if count == 1:
            return gradient(weights, batch, key)

        def add(total: Any, part: tuple[Batch, Array]) -> tuple[Any, Metrics]:
            rows = jax.lax.with_sharding_constraint(part[0], self._layout.by_row)
            grads, figures = gradient(weights, rows, part[1])
            return jax.tree.map(lambda t, g: t + g / count, total, grads), figures

        # Micro-batch i is rows i, i + count, ..., so that no row has to leave its device.
        parts = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batch)
        zero = jax.tree.map(jnp.zeros_like, weights)
        grads, figures = jax.lax.scan(add, zero, (parts, jax.random.split(key, count)))
        return grads, jax.tree.map(jnp.mean, figures)

    def _score(self, weights: Any, frozen: Any, batch: Batch, index: Array) -> Metrics:
        model = self._model(self._gathered(weights), frozen)
        return self._recipe.task.score(model, batch, jax.random.key(index))

    def _gathered(self, weights: Any) -> Any:
        # Left to itself, XLA may keep the weights split and send the far larger activations.
        return jax.lax.with_sharding_constraint(weights, self._layout.everywhere)

    def _model(self, weights: Any, frozen: Any) -> nnx.Module:
        return nnx.merge(self._graph, nnx.State(weights), frozen)


def mean_figures(figures: list[dict[str, Any]]) -> dict[str, float]:
    """Of no steps or batches, there are no figures."""
    names = figures[0] if figures else ()
    return {name: float(np.mean([float(f[name]) for f in figures])) for name in names}
