"""Orbax checkpoints of the parameters, the optimiser and the position in the data."""

import dataclasses
import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath

from mp3d_jax.errors import Mp3dError
from mp3d_jax.training.recipe import Optimiser, Recipe


class Checkpoints:
    """Saves in the background, and keeps the latest and the best. Only whole saves count.

    All processes call every method together, and each writes its own part of the arrays.
    """

    def __init__(self, folder: epath.Path, recipe: Recipe, *, read_only: bool = False) -> None:
        """Refuses a folder whose run had other settings. `read_only` spares a run in progress."""
        self._folder, self._settings = folder, _settings(recipe)
        self._keep = recipe.run.keep_checkpoints
        self.goal = recipe.run.keep_best or recipe.task.goal
        self._best_file = folder / "best.json"
        self._best = json.loads(self._best_file.read_text()) if self._best_file.exists() else {}
        writing: dict[str, Any] = {"preservation_policy": self, "cleanup_tmp_directories": True}
        reading = {"read_only": True, "create": False, "save_interval_steps": 0}
        options = reading if read_only else writing
        self._manager = ocp.CheckpointManager(
            folder, options=ocp.CheckpointManagerOptions(**options)
        )
        self.latest: int = self._manager.latest_step() or 0
        if not self.latest:
            return
        self._run = self._read(self.latest, "run", ocp.args.JsonRestore())
        saved = self._run["settings"]
        # An optimiser's setting that is newer than the checkpoint had its default.
        saved["optimiser"] = _plain(Optimiser(1.0)) | saved["optimiser"]
        if changed := _differences(saved, self._settings):
            self.close()
            raise Mp3dError(
                f"{folder} holds a run with other settings ({', '.join(changed)}). "
                "Use those, or choose a new --workdir."
            )

    def find(self, name: str) -> int:
        """The step of a checkpoint, from `best`, `latest` or its number."""
        steps = {str(step): step for step in sorted(self._manager.all_steps())}
        if not steps:
            raise Mp3dError(f"{self._folder} holds no checkpoint. Give the --workdir of a run.")
        steps["latest"] = self.latest
        if self._best:
            steps["best"] = self._best["step"]
        if name not in steps:
            hint = "A best one needs held-out data, and a task's goal or --run.keep-best. " * (
                name == "best"
            )
            raise Mp3dError(
                f"{self._folder} has no checkpoint {name}. {hint}Give one of: {' '.join(steps)}"
            )
        return steps[name]

    def restore(self, step: int, state: Any) -> Any:
        """The arrays come back on the devices of `state`, whichever they were saved from."""
        return self._read(step, "state", ocp.args.StandardRestore(state))

    def resume(self, state: Any, batches: Iterator) -> Any:
        """The latest state, with `batches` moved to there; or `state`, if nothing is saved."""
        if not self.latest:
            return state
        if hasattr(batches, "set_state"):
            batches.set_state(self._run["position"])
        else:
            for _ in range(self.latest):
                next(batches)
        return self.restore(self.latest, state)

    def save(self, step: int, state: Any, batches: Iterator) -> None:
        """Returns once `state` has left the devices."""
        position = batches.get_state() if hasattr(batches, "get_state") else None
        run = ocp.args.JsonSave({"settings": self._settings, "position": position})
        self._manager.save(
            step, args=ocp.args.Composite(state=ocp.args.StandardSave(state), run=run)
        )

    def rank(self, step: int, metrics: dict[str, float]) -> None:
        """Note a saved step as the best, if its validation metrics are."""
        if not (self.goal and metrics):
            return
        name, mode = self.goal
        if name not in metrics:
            raise Mp3dError(f"--run.keep-best is {name}. Give one of: {' '.join(metrics)}")
        value, comparable = metrics[name], self._best.get("goal") == [name, mode]
        sign = 1 if mode == "max" else -1
        if math.isfinite(value) and (not comparable or sign * (value - self._best["value"]) > 0):
            self.wait()  # The file must never name a checkpoint that is not whole.
            self._best = {"step": step, "goal": [name, mode], "value": value}
            if jax.process_index() == 0:
                partial = self._folder / "best.partial"
                partial.write_text(json.dumps(self._best) + "\n")
                partial.replace(self._best_file)

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        """Orbax asks this at each save, with the oldest checkpoint first."""
        steps = [checkpoint.step for checkpoint in checkpoints]
        kept = {*steps[-(self._keep or len(steps)) :], self._best.get("step")}
        return [step in kept for step in steps]

    def wait(self) -> None:
        self._manager.wait_until_finished()

    def close(self) -> None:
        self._manager.close()

    def _read(self, step: int, item: str, how: Any) -> Any:
        try:
            return self._manager.restore(step, args=ocp.args.Composite(**{item: how}))[item]
        except (OSError, ValueError, KeyError) as error:
            raise Mp3dError(
                f"{self._folder / str(step)} is damaged, or is of another network "
                f"({type(error).__name__}). Delete it to resume from the checkpoint before."
            ) from error


def _settings(recipe: Recipe) -> dict[str, Any]:
    """What defines the experiment, and so may not change when a run resumes."""
    return {
        "the task's class": type(recipe.task).__name__,
        "task": _plain(recipe.task),
        "optimiser": _plain(recipe.optimiser),
        "run": {"batch_size": recipe.run.batch_size, "seed": recipe.run.seed},
    }


def _plain(settings: Any) -> Any:
    def described(value: Any) -> Any:
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.compare}
        # The address of a function or an object is another in each process.
        return re.sub(r" at 0x\w+", "", str(value))

    return json.loads(json.dumps(settings, default=described))


def _differences(saved: Any, now: Any, name: str = "") -> list[str]:
    """Each saved setting that has another value now, by its dotted name, with its old value."""
    if isinstance(saved, list) and isinstance(now, list) and len(saved) == len(now):
        saved, now = dict(enumerate(saved)), dict(enumerate(now))
    if isinstance(saved, dict) and isinstance(now, dict):
        shared = [key for key in saved if key in now]
        return [d for key in shared for d in _differences(saved[key], now[key], f"{name}.{key}")]
    return [] if saved == now else [f"{name[1:]} was {saved!r}"]
