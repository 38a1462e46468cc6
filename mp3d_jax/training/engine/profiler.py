"""A trace of a few steps of process 0, for XProf or Perfetto."""

from pathlib import Path
from typing import Any

import jax


class Profiler:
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
