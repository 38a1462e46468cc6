"""A run's metrics: on the terminal, in `metrics.jsonl` and for TensorBoard. Process 0 writes."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from rich.progress import Progress

from mp3d_jax.training.recipe import Logger, Pictures

METRICS_FILE = "metrics.jsonl"


class Log:
    def __init__(self, workdir: Path, steps: int, done: int, loggers: Sequence[Logger]) -> None:
        """What an earlier try logged after step `done` is dropped, since those steps run again."""
        self._writes = jax.process_index() == 0
        self._path, self._loggers = workdir / METRICS_FILE, loggers
        self._progress = Progress()
        self._bar = self._progress.add_task("Training", total=steps, completed=done)
        self._board = None
        if self._writes:
            _keep_until(self._path, done)
            self._board = self._open_board(workdir / "tensorboard", done)
            self._progress.start()

    @property
    def takes_pictures(self) -> bool:
        return self._board is not None

    def say(self, text: str) -> None:
        if self._writes:
            self._progress.console.print(text, soft_wrap=True, highlight=False, markup=False)

    def advance(self, step: int) -> None:
        self._progress.update(self._bar, completed=step)

    def write(self, step: int, split: str, metrics: dict[str, float]) -> None:
        if not (self._writes and metrics):
            return
        finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        with self._path.open("a") as file:
            print(json.dumps({"step": step, "split": split, **finite}), file=file)
        self.say(f"{split} {step}: " + "  ".join(f"{k} {v:.4g}" for k, v in metrics.items()))
        named = {f"{split}/{name}": value for name, value in metrics.items()}
        if self._board:
            for name, value in named.items():
                self._board.add_scalar(name, value, step)
        for logger in self._loggers:
            logger(step, named)

    def show(self, step: int, pictures: Pictures) -> None:
        if self._board:
            for name, pixels in pictures.items():
                self._board.add_image(f"validation/{name}", pixels, step, dataformats="HWC")

    def close(self) -> None:
        if self._writes:
            self._progress.stop()
        if self._board:
            self._board.close()

    def _open_board(self, folder: Path, done: int) -> Any:
        try:
            from tensorboardX import SummaryWriter
        except ImportError:
            self.say("tensorboardX is not installed, so metrics go only to metrics.jsonl.")
            return None
        return SummaryWriter(str(folder), purge_step=done + 1, flush_secs=10)


def _keep_until(path: Path, step: int) -> None:
    if path.exists():
        with path.open("r+b") as file:
            size = 0
            for line in file:
                # A kill can leave half a line.
                if not line.endswith(b"\n") or json.loads(line)["step"] > step:
                    break
                size += len(line)
            file.truncate(size)
