"""A protocol over all frames: padded batches, under `jit` and `vmap`, split over the devices."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int

from mp3d_jax.evaluation.benchmarks.protocols import Comparison, Protocol
from mp3d_jax.evaluation.matching import Slots
from mp3d_jax.evaluation.pose_table import PoseTable


class Scores(NamedTuple):
    totals: dict[str, Float[np.ndarray, "row ..."]]
    counts: dict[str, Float[np.ndarray, "row ..."]]
    match: Int[np.ndarray, " person"]
    """For each labelled person, the index of their prediction among all, or −1."""
    error: Float[np.ndarray, " person"]
    """The mean of their joints' errors."""


def score(
    protocol: Protocol,
    true: PoseTable,
    found: PoseTable,
    rows: Int[np.ndarray, " frame"],
    *,
    batch_size: int = 512,
    fewest_slots: int = 1,
) -> Scores:
    """`rows` gives each frame's row of the table. All processes must call this together."""
    mesh = Mesh(np.array(jax.devices()), ("frames",), axis_types=(AxisType.Auto,))
    by_frame = NamedSharding(mesh, PartitionSpec("frames"))
    size = mesh.size * math.ceil(batch_size / mesh.size)
    sides = [(people, max(people.slots, fewest_slots)) for people in (true, found)]

    def compared(start: int) -> Any:
        batch = (
            _slots(people.within(start, start + size), protocol, (size, slots), by_frame)
            for people, slots in sides
        )
        return _program(protocol.compare, mesh)(*batch)

    batches = jax.device_get([compared(start) for start in range(0, len(rows), size)])
    tallies, slot, error = jax.tree.map(lambda *x: np.concatenate(x)[: len(rows)], *batches)
    members = [np.flatnonzero(rows == row) for row in range(rows.max() + 1)]

    def by_row(values: np.ndarray) -> np.ndarray:
        # Summed here, frame by frame in float64, so that no split of the work changes a digit.
        return np.stack([values[frames].sum(axis=0, dtype=float) for frames in members])

    places = true.frame, true.places
    first = np.searchsorted(found.frame, true.frame)
    return Scores(
        {name: by_row(tally.total) for name, tally in tallies.items()},
        {name: by_row(tally.counted) for name, tally in tallies.items()},
        np.where(slot[places] >= 0, first + slot[places], -1),
        error[places],
    )


@functools.cache
def _program(compare: Callable[[Slots, Slots], Comparison], mesh: Mesh) -> Callable[..., Any]:
    @jax.default_matmul_precision("highest")  # A GPU's default would cost a millimetre.
    def one_frame(true: Slots, found: Slots) -> Any:
        tallies, match, errors = compare(true, found)
        return tallies, match, jnp.mean(errors, axis=-1, where=true.scored)

    return jax.jit(jax.vmap(one_frame), out_shardings=NamedSharding(mesh, PartitionSpec()))


def _slots(
    people: PoseTable, protocol: Protocol, shape: tuple[int, int], by_frame: NamedSharding
) -> Slots:
    people, joints = people.renamed(protocol.skeleton), protocol.skeleton.joints
    labels = people.joints_mm if 3 in protocol.spaces else people.joints_px

    def pad(values: np.ndarray) -> Array:
        # Every process holds all frames, and hands its own devices their parts.
        whole = people.padded(values, shape)
        return jax.make_array_from_callback(whole.shape, by_frame, lambda part: whole[part])

    return Slots(
        present=pad(np.ones(len(people), bool)),
        scored=pad(np.isin(joints, protocol.scored) & ~np.isnan(labels[..., 0])),
        joints_px=pad(people.joints_px),
        joints_mm=pad(people.joints_mm),
        root_mm=pad(people.joints_mm[:, [joints.index("pelvis") if "pelvis" in joints else 0]]),
        occluded=pad(people.occluded > 0),
        size_px=pad(people.size_px),
        focal_px=pad(people.focal_px),
    )
