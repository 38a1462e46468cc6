"""Joining the other processes of a run. Only environment variables are read: nothing is probed."""

import os
from collections.abc import Mapping
from typing import Any

import jax

from mp3d_jax.errors import Mp3dError

_BY_HAND = ("MP3D_COORDINATOR", "MP3D_PROCESS_COUNT", "MP3D_PROCESS_ID")


def join_cluster() -> None:
    """Start `jax.distributed` if there are several processes. Call it before JAX makes an array."""
    if arguments := cluster_arguments(os.environ):
        # That service swallows SIGTERM, even while there is nothing to save yet.
        jax.config.update("jax_enable_preemption_service", False)
        jax.distributed.initialize(**arguments)


def cluster_arguments(environment: Mapping[str, str]) -> dict[str, Any]:
    """For `jax.distributed.initialize`; empty for a process that is on its own."""
    if any(environment.get(name) for name in _BY_HAND):
        return _by_hand(*(environment.get(name, "") for name in _BY_HAND))
    # Not SLURM_NTASKS, which is also set for a lone `python` in a batch script, without `srun`.
    tasks = int(environment.get("SLURM_STEP_NUM_TASKS", 1))
    if tasks == 1:
        return {}
    # JAX gives a node's nth task its nth GPU. That would idle the rest of a lone task's GPUs,
    # and find none where SLURM shows each task only its own. An empty list means all in sight.
    alone = tasks == int(environment.get("SLURM_STEP_NUM_NODES", 1))
    bound = len(environment.get("CUDA_VISIBLE_DEVICES", ",").split(",")) == 1
    everything = (alone or bound) and "JAX_LOCAL_DEVICE_IDS" not in environment
    return {"cluster_detection_method": "slurm", "local_device_ids": [] if everything else None}


def _by_hand(coordinator: str, count: str, index: str) -> dict[str, Any]:
    host, _, port = coordinator.rpartition(":")
    if not (host and all(map(str.isdecimal, (port, count, index))) and int(index) < int(count)):
        raise Mp3dError(
            f"{', '.join(_BY_HAND)} are {coordinator!r}, {count!r}, {index!r}. "
            "Set them to HOST:PORT, a count and an index below it, or unset all three."
        )
    return {
        "coordinator_address": coordinator,
        "num_processes": int(count),
        "process_id": int(index),
        "cluster_detection_method": "deactivate",
    }
