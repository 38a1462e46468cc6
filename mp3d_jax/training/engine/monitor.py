"""Watching the steps as they run: their metrics, their speed, and a profiler's trace."""

import collections
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from mp3d_jax.errors import Mp3dError
from mp3d_jax.training.engine.learner import mean_metrics

_MUST_BE_FINITE = {"loss": "loss", "gradient_norm": "gradient", "weight_norm": "update"}


class Monitor:
    """Reads each step's metrics one step late: the devices stay busy, and the host stays close.

    Every process reads the same metrics at the same step, so all decide alike.
    """

    def __init__(self, batch_size: int) -> None:
        self.stop_agreed = False
        self._batch_size = batch_size
        self._running: collections.deque[tuple[int, dict[str, Array]]] = collections.deque()
        self._finished: list[dict[str, np.ndarray]] = []
        self.start_clock()

    def add(self, step: int, metrics: dict[str, Array]) -> None:
        """Take a step that has just started, and wait for the one before it."""
        self._running.append((step, metrics))
        self._check(leave=1)

    def start_clock(self) -> None:
        self._since = time.perf_counter()

    def summary(self) -> dict[str, float]:
        """Wait for all steps, and give their means since the last summary."""
        self._check(leave=0)
        finished, self._finished = self._finished, []
        rate = len(finished) * self._batch_size / (time.perf_counter() - self._since)
        self.start_clock()
        return mean_metrics(finished) | {"examples_per_s": rate}

    def _check(self, leave: int) -> None:
        while len(self._running) > leave:
            step, metrics = self._running.popleft()
            on_host = jax.device_get(metrics)
            for name, what in _MUST_BE_FINITE.items():
                if not np.isfinite(on_host[name]):
                    raise Mp3dError(
                        f"The {what} is not finite at step {step}. Earlier checkpoints are kept; "
                        "check the data, or start again with a lower learning rate."
                    )
            self.stop_agreed |= bool(on_host.pop("stop"))
            self._finished.append(on_host)


class Profiler:
    """A trace of a few steps of process 0, for XProf or Perfetto."""

    def __init__(self, folder: Path, steps: tuple[int, int] | None) -> None:
        self._folder = folder
        self._steps = range(steps[0], steps[1] + 1) if steps and jax.process_index() == 0 else ()
        self._tracing = False

    def before(self, step: int, state: Any) -> None:
        """Start or stop, once the earlier steps, which make `state`, have left the devices."""
        if (step in self._steps) == self._tracing:
            return
        jax.block_until_ready(state)
        if self._tracing:
            self.close()
        else:
            jax.profiler.start_trace(self._folder)
            self._tracing = True

    def close(self) -> None:
        if self._tracing:
            self._tracing = False
            jax.profiler.stop_trace()
