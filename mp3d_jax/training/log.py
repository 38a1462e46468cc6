"""A run's figures, on the terminal and in `metrics.jsonl`."""

import json
from pathlib import Path

from rich.progress import Progress


class Log:
    def __init__(self, workdir: Path, steps: int) -> None:
        self._path = workdir / "metrics.jsonl"
        self._progress = Progress()
        self._bar = self._progress.add_task("Training", total=steps)

    def __enter__(self) -> "Log":
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def advance(self, step: int) -> None:
        self._progress.update(self._bar, completed=step)

    def write(self, step: int, split: str, figures: dict[str, float]) -> None:
        with self._path.open("a") as file:
            print(json.dumps({"step": step, "split": split, **figures}), file=file)
        text = "  ".join(f"{name} {value:.4g}" for name, value in figures.items())
        self._progress.console.print(f"{split} {step}: {text}", soft_wrap=True, highlight=False)
