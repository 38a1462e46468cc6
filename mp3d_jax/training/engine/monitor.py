"""Reads each step's figures one step late: the devices stay busy, and the host stays close."""

import collections
import time

import jax
import numpy as np
from jaxtyping import Array

from mp3d_jax.errors import Mp3dError
from mp3d_jax.training.engine.learner import mean_figures

_MUST_BE_FINITE = {"loss": "loss", "gradient_norm": "gradient", "weight_norm": "update"}


class Monitor:
    """Every process reads the same figures at the same step, so all decide alike."""

    def __init__(self, batch_size: int) -> None:
        self.stop_agreed = False
        self._batch_size = batch_size
        self._running: collections.deque[tuple[int, dict[str, Array]]] = collections.deque()
        self._finished: list[dict[str, np.ndarray]] = []
        self.start_clock()

    def add(self, step: int, figures: dict[str, Array]) -> None:
        """Take a step that has just started, and wait for the one before it."""
        self._running.append((step, figures))
        self._check(leave=1)

    def start_clock(self) -> None:
        self._since = time.perf_counter()

    def summary(self) -> dict[str, float]:
        """Wait for all steps, and give their means since the last summary."""
        self._check(leave=0)
        finished, self._finished = self._finished, []
        rate = len(finished) * self._batch_size / (time.perf_counter() - self._since)
        self.start_clock()
        return mean_figures(finished) | {"examples_per_s": rate}

    def _check(self, leave: int) -> None:
        while len(self._running) > leave:
            step, figures = self._running.popleft()
            on_host = jax.device_get(figures)
            for name, what in _MUST_BE_FINITE.items():
                if not np.isfinite(on_host[name]):
                    raise Mp3dError(
                        f"The {what} is not finite at step {step}. Earlier checkpoints are kept; "
                        "check the data, or start again with a lower learning rate."
                    )
            self.stop_agreed |= bool(on_host.pop("stop"))
            self._finished.append(on_host)
