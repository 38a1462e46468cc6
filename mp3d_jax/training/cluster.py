"""A run's place on a cluster: the other processes, its GPUs, and the scheduler's signals.

Only environment variables and local files are read: nothing is probed.
"""

import contextlib
import os
import re
import signal
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

from mp3d_jax.errors import Mp3dError

_BY_HAND = ("MP3D_COORDINATOR", "MP3D_PROCESS_COUNT", "MP3D_PROCESS_ID")
_ROOT = Path("/")
_NVIDIA_FILES = ("dev/nvidia[0-9]*", "usr/lib/wsl/lib/libcuda.so*")
_NO_GPU = ("", "-1", "NoDevFiles")
"""Values of CUDA_VISIBLE_DEVICES. The last is SLURM's, in a job that asked for no GPU."""


class Preempted(Mp3dError):
    """The run was told to stop, and has saved a checkpoint."""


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
    return {"cluster_detection_method": "slurm", "local_device_ids": _own_gpus(environment, tasks)}


def refuse_idle_gpu() -> None:
    """JAX falls back to the CPU when its CUDA plugin is missing or does not suit the driver."""
    asked = jax.config.values["jax_platforms"] or jax.config.values["jax_platform_name"]
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in _NO_GPU
    if jax.default_backend() != "cpu" or (asked or "").startswith("cpu") or hidden:
        return
    if any(any(_ROOT.glob(pattern)) for pattern in _NVIDIA_FILES):
        raise Mp3dError(
            "This machine has an NVIDIA GPU, but JAX would train on the CPU. Install the extra "
            "`cuda` (driver 580 or later) or `cuda12` (driver 525 or later), or ask for the CPU "
            "with JAX_PLATFORMS=cpu."
        )


def share_compilation_cache(folder: str) -> None:
    """Give all processes of a run one cache, in a folder that they all see.

    Only process 0 writes to a cache. With one on each node's disk, it alone would skip compiling
    after a restart, and the others would wait for its share of the GPU autotuning forever.
    """
    if jax.process_count() > 1:
        compilation_cache.reset_cache()
        compilation_cache.set_cache_dir(folder)


@contextlib.contextmanager
def deferred_sigterm() -> Iterator[threading.Event]:
    """Within this, SIGTERM only sets the event. Python allows that on the main thread alone."""
    received = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield received
    finally:
        # None stands for a handler that Python did not install, and cannot put back.
        signal.signal(signal.SIGTERM, signal.SIG_DFL if previous is None else previous)


def _own_gpus(environment: Mapping[str, str], tasks: int) -> list[int] | None:
    """A SLURM task's share of the GPUs that it sees. An empty list is all; None is JAX's choice.

    JAX gives a node's nth task its nth GPU. That would idle the rest of a task's GPUs, and find
    none where SLURM shows each task only its own.
    """
    if "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    nodes = int(environment.get("SLURM_STEP_NUM_NODES", 1))
    # Such as "2(x3),1", for three nodes of two tasks and a node of one.
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(count) for count, times in runs for _ in range(int(times or 1))]
    here = counts[int(environment.get("SLURM_NODEID", 0))] if counts else tasks // nodes
    if "CUDA_VISIBLE_DEVICES" not in environment:
        return [] if here == 1 else None
    seen = len(environment["CUDA_VISIBLE_DEVICES"].split(","))
    only_its_own = seen < max(
        here, int(environment.get("SLURM_GPUS_ON_NODE", 0))
    ) or environment.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2] == str(seen)
    if here == 1 or only_its_own:
        return []
    if seen % here:
        raise Mp3dError(
            f"The {seen} GPUs of this node do not split over its {here} tasks. "
            "Start one task for each GPU, or one for each node."
        )
    first = int(environment.get("SLURM_LOCALID", 0)) * seen // here
    return list(range(first, first + seen // here))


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
