"""Running networks on ragged input without compiling again."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx

Item = TypeVar("Item")


def compiled(module: nnx.Module, method: str) -> Callable[..., Any]:
    """A jitted method whose weights are arguments, so that they stay out of the cached program."""
    graph, state = nnx.split(module)
    weights, structure = jax.tree.flatten(state)

    @jax.jit
    def run(weights: list[jax.Array], *inputs: Any) -> Any:
        return getattr(nnx.merge(graph, jax.tree.unflatten(structure, weights)), method)(*inputs)

    return lambda *inputs: run(weights, *inputs)


def padded(rows: np.ndarray | Sequence[np.ndarray], length: int) -> np.ndarray:
    """`rows`, followed by zeros up to `length`."""
    rows = np.asarray(rows)
    return np.concatenate([rows, np.zeros((length - len(rows), *rows.shape[1:]), rows.dtype)])


def bucket(count: int, smallest: int) -> int:
    """The first of `smallest`, 4 × `smallest`, 16 × `smallest`... that holds `count`."""
    return smallest if count <= smallest else bucket(count, 4 * smallest)


def one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """`items`, with the next one being made in a thread while the caller works on this one."""
    with ThreadPoolExecutor(1) as thread:
        coming: Future[list[Item]] = thread.submit(list, itertools.islice(items, 1))
        while ready := coming.result():
            coming = thread.submit(list, itertools.islice(items, 1))
            yield ready[0]
