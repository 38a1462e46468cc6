"""Sharing the clips among processes, and handing everyone's predictions to all."""

import io
from collections.abc import Callable, Iterable, Sequence

import jax
import numpy as np
from jax.experimental import multihost_utils

from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation.clips import Clip
from mp3d_jax.evaluation.pose_table import FIELDS, PoseTable
from mp3d_jax.geometry.skeletons import Skeleton


def find_together(
    find: Callable[[Sequence[Clip]], Iterable[PoseTable]], clips: Sequence[Clip]
) -> list[PoseTable]:
    """`list(find(clips))`, of which each process does a part."""
    if jax.process_count() == 1:
        return list(find(clips))
    # The first exchange waits only briefly for the others, so it must come before the work.
    multihost_utils.sync_global_devices("evaluation")
    longest_first = sorted(range(len(clips)), key=lambda i: -len(clips[i]))
    mine = longest_first[jax.process_index() :: jax.process_count()]
    arrays = {}
    try:
        for i, people in zip(mine, find([clips[i] for i in mine]), strict=True):
            arrays[f"{i}.joints"] = np.array(people.skeleton.joints)
            arrays |= {f"{i}.{name}": getattr(people, name) for name in FIELDS}
    except Mp3dError as error:  # If this process left now, the others would wait for it.
        arrays = {"error": np.array(str(error))}
    arrays = _gathered(arrays)
    if "error" in arrays:
        raise Mp3dError(str(arrays["error"]))
    return [
        PoseTable(
            Skeleton(tuple(map(str, arrays[f"{i}.joints"]))), *(arrays[f"{i}.{n}"] for n in FIELDS)
        )
        for i in range(len(clips))
    ]


def _gathered(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """They travel as bytes, which may differ in length and keep float64."""
    np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
    mine = np.frombuffer(file.getvalue(), np.uint8)
    lengths = multihost_utils.process_allgather(np.array(len(mine)))
    rows = multihost_utils.process_allgather(np.pad(mine, (0, lengths.max() - len(mine))))
    files = (io.BytesIO(row[:length].tobytes()) for row, length in zip(rows, lengths, strict=True))
    return {name: array for file in files for name, array in np.load(file).items()}
