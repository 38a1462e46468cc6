"""Where arrays live: a batch's rows are split over all devices, and weights copied or split."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool

from mp3d_jax.errors import Mp3dError
from mp3d_jax.training.recipe import Batch, Run

_AXIS = "devices"


def row_count(batch: Batch) -> int:
    return next((len(array) for array in jax.tree.leaves(batch) if np.ndim(array)), 1)


def rebatched(batches: list[Batch], size: int | None) -> list[Batch]:
    """The same rows in batches of `size`, of which the last may be smaller."""
    if not (batches and size):
        return batches
    rows = jax.tree.map(lambda *arrays: np.concatenate(arrays), *batches)
    parts = [slice(first, first + size) for first in range(0, row_count(rows), size)]
    return [jax.tree.map(operator.itemgetter(part), rows) for part in parts]


class Layout:
    def __init__(self, run: Run, devices: Sequence[Any]) -> None:
        if run.batch_size % (len(devices) * run.micro_batches):
            raise Mp3dError(
                f"A batch of {run.batch_size} does not split over {len(devices)} device(s) and "
                f"{run.micro_batches} micro-batch(es). "
                f"Make --run.batch-size a multiple of {len(devices) * run.micro_batches}."
            )
        self._run = run
        # In the order of the processes, so that each one's devices hold its `Run.local_rows`.
        ordered = sorted(devices, key=lambda device: (device.process_index, device.id))
        self._mesh = Mesh(np.array(ordered), (_AXIS,), axis_types=(AxisType.Auto,))
        self.everywhere = NamedSharding(self._mesh, PartitionSpec())
        self.by_row = self._split(0)
        self.replicate = jax.jit(lambda tree: tree, out_shardings=self.everywhere)
        """Puts the whole of each array on every device. All processes must call it together."""

    def for_state(self, state: Any) -> Any:
        """A sharding for each array of the weights and the optimiser's moments."""

        def choose(array: Any) -> NamedSharding:
            axes = [i for i, size in enumerate(array.shape) if size % self._mesh.size == 0]
            # Vectors are too small to be worth a transfer each.
            if self._run.shard_parameters and array.ndim > 1 and axes:
                return self._split(max(axes, key=lambda i: array.shape[i]))
            return self.everywhere

        return jax.tree.map(choose, state)

    def from_local_rows(self, batch: Batch) -> Batch:
        """The global batch, of which this process gives its own rows."""
        rows = len(self._run.local_rows)
        for path, array in jax.tree.leaves_with_path(batch):
            if np.shape(array)[:1] != (rows,):
                raise Mp3dError(
                    f"batch{jax.tree_util.keystr(path)} has shape {np.shape(array)}. "
                    f"Task.batches must give the {rows} rows of run.local_rows in every array."
                )
        return jax.make_array_from_process_local_data(self.by_row, batch)

    def from_whole(self, batch: Batch) -> Batch:
        """A batch that every process holds in full: split if it divides evenly, else copied."""

        def place(array: np.ndarray) -> Array:
            even = array.ndim > 0 and len(array) % self._mesh.size == 0
            sharding = self.by_row if even else self.everywhere
            return jax.make_array_from_callback(array.shape, sharding, lambda part: array[part])

        return jax.tree.map(lambda array: place(np.asarray(array)), batch)

    def votes(self, mine: bool) -> Bool[Array, " device"]:
        """Every process's flag, once for each of its devices."""
        flags = np.full(len(self._mesh.local_devices), mine)
        return jax.make_array_from_process_local_data(self.by_row, flags)

    def local_copy(self, tree: Any) -> Any:
        """Whole arrays on one device of this process. All processes must call it together."""
        return jax.tree.map(lambda array: array.addressable_data(0), self.replicate(tree))

    def _split(self, axis: int) -> NamedSharding:
        return NamedSharding(self._mesh, PartitionSpec(*[None] * axis, _AXIS))
