"""Running networks on ragged input without compiling again."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx


def compiled(module: nnx.Module, method: str) -> Callable[..., Any]:
    """A jitted method whose weights are arguments, so that they stay out of the cached program."""
    graph, state = nnx.split(module)
    weights, structure = jax.tree.flatten(state)

    @jax.jit
    def run(weights: list[jax.Array], *inputs: jax.Array) -> Any:
        return getattr(nnx.merge(graph, jax.tree.unflatten(structure, weights)), method)(*inputs)

    return lambda *inputs: run(weights, *inputs)


def padded(rows: np.ndarray | Sequence[np.ndarray], length: int) -> np.ndarray:
    """`rows`, followed by zeros up to `length`."""
    rows = np.asarray(rows)
    return np.concatenate([rows, np.zeros((length - len(rows), *rows.shape[1:]), rows.dtype)])


def bucket(count: int, smallest: int) -> int:
    """The first of `smallest`, 4 × `smallest`, 16 × `smallest`... that holds `count`."""
    return smallest if count <= smallest else bucket(count, 4 * smallest)
