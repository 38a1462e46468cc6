"""Running programs of fixed shapes on ragged input, on every device."""

import collections
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx

Item = TypeVar("Item")
Result = TypeVar("Result")

_IN_FLIGHT = 2
"""Tasks for each device, so that it has work while the host handles another's results."""
_worker = threading.local()


def compiled(
    module: nnx.Module, method: str | Callable[..., Any], **jit_options: Hashable
) -> Callable[..., Any]:
    """A jitted method, or function of the module, that runs on the calling worker's device.

    The weights are arguments, so that they stay out of the cached program.
    """
    graph, state = nnx.split(module)
    weights, structure = jax.tree.flatten(state)
    function = getattr(type(module), method) if isinstance(method, str) else method
    copies: dict[Any, list[jax.Array]] = {None: weights}
    try:
        program = _program(graph, structure, function, **jit_options)
    except TypeError:  # A user's network may hold settings that cannot be hashed.
        program = _program.__wrapped__(graph, structure, function, **jit_options)

    def call(*inputs: Any, **options: Any) -> Any:
        if (device := getattr(_worker, "device", None)) not in copies:
            copies[device] = jax.device_put(weights, device)
        return program(copies[device], *inputs, **options)

    return call


@functools.lru_cache(64)
def _program(graph: Any, structure: Any, function: Callable, **jit_options: Any) -> Callable:
    """Models that differ only in their weights are traced and compiled once."""

    def run(weights: list[jax.Array], *inputs: Any, **options: Any) -> Any:
        module = nnx.merge(graph, jax.tree.unflatten(structure, weights))
        return function(module, *inputs, **options)

    run.__name__ = getattr(function, "__name__", run.__name__)  # As profiles will show it.
    return jax.jit(run, **jit_options)


def on_devices(work: Callable[[Item], Result], tasks: Iterable[Item]) -> Iterator[Result]:
    """`work` of each task, in order. Threads take turns on every local device.

    `tasks` is read on the caller's thread, only as far ahead as keeps the devices busy.
    """
    free: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in (devices := jax.local_devices() * _IN_FLIGHT):
        free.put(device if len(devices) > _IN_FLIGHT else None)

    def run(task: Item) -> Result:
        _worker.device = device = free.get()
        try:
            with jax.default_device(device):
                return work(task)
        finally:
            free.put(device)

    pending: collections.deque[Future[Result]] = collections.deque()
    threads = ThreadPoolExecutor(len(devices))
    try:
        for task in tasks:
            pending.append(threads.submit(run, task))
            while pending and (len(pending) > len(devices) or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)


def in_chunks(program: Callable[..., Any], size: int, *inputs: Any) -> Any:
    """`program` of the inputs' rows, `size` at a time, as NumPy arrays. Inputs may be pytrees."""
    rows = len(jax.tree.leaves(inputs)[0])
    chunks = [
        program(*jax.tree.map(lambda x, i=i: padded(x[i : i + size], size), inputs))
        for i in range(0, max(rows, 1), size)
    ]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:rows], *jax.device_get(chunks))


def chunks_alike(
    items: Sequence[Item], key: Callable[[Item], Hashable], size: int
) -> Iterator[list[int]]:
    """Indices of items with equal keys, such as their shapes, in chunks of exactly `size`.

    The last chunk of each kind is filled up with repeats.
    """
    alike = collections.defaultdict(list)
    for i, item in enumerate(items):
        alike[key(item)].append(i)
    for members in alike.values():
        for start in range(0, len(members), size):
            yield list(itertools.islice(itertools.cycle(members[start : start + size]), size))


def padded(rows: np.ndarray | Sequence[np.ndarray], length: int) -> np.ndarray:
    """`rows`, followed by zeros up to `length`."""
    rows = np.asarray(rows)
    return np.concatenate([rows, np.zeros((length - len(rows), *rows.shape[1:]), rows.dtype)])


def bucket(count: int, smallest: int) -> int:
    """The first of `smallest`, 4 × `smallest`, 16 × `smallest`... that holds `count`."""
    return smallest if count <= smallest else bucket(count, 4 * smallest)
