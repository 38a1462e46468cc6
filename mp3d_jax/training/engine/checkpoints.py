"""Orbax checkpoints of the parameters, the optimiser and the position in the data."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from mp3d_jax.errors import Mp3dError


class Checkpoints:
    """Saves in the background and keeps the last two. A save counts only once it is whole.

    All processes call every method together, and each writes its own part of the arrays.
    """

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        """Refuses a folder whose run had other `settings`."""
        self._folder = folder
        self._settings = json.loads(json.dumps(settings, default=str))
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Mp3dError(
                f"{folder} cannot be made ({error.strerror}). Choose another --workdir."
            ) from error
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)
        self._step = self._manager.latest_step() or 0
        self._run = self._read("run", ocp.args.JsonRestore()) if self._step else {"settings": {}}
        if changed := _differences(self._run["settings"], self._settings):
            self.close()
            raise Mp3dError(
                f"{folder} holds a run with other settings ({', '.join(changed)}). "
                "Use those to resume it, or choose a new --workdir."
            )

    def restore(self, state: Any, batches: Iterator) -> tuple[int, Any]:
        """The last saved step and state, with `batches` moved to there; else step 0 and `state`.

        The arrays come back on the devices of `state`, whichever they were saved from.
        """
        if not self._step:
            return 0, state
        if hasattr(batches, "set_state"):
            batches.set_state(self._run["position"])
        else:
            for _ in range(self._step):
                next(batches)
        return self._step, self._read("state", ocp.args.StandardRestore(state))

    def save(self, step: int, state: Any, batches: Iterator) -> None:
        """Returns once `state` has left the devices."""
        position = batches.get_state() if hasattr(batches, "get_state") else None
        run = ocp.args.JsonSave({"settings": self._settings, "position": position})
        self._manager.save(
            step, args=ocp.args.Composite(state=ocp.args.StandardSave(state), run=run)
        )

    def wait(self) -> None:
        self._manager.wait_until_finished()

    def close(self) -> None:
        self._manager.close()

    def _read(self, item: str, how: Any) -> Any:
        try:
            return self._manager.restore(self._step, args=ocp.args.Composite(**{item: how}))[item]
        except (OSError, ValueError, KeyError) as error:
            raise Mp3dError(
                f"{self._folder / str(self._step)} is damaged, or is of another network "
                f"({type(error).__name__}). Delete it to resume from the checkpoint before."
            ) from error


def _differences(saved: Any, now: Any, name: str = "") -> list[str]:
    """Each saved setting that has another value now, by its dotted name, with its old value."""
    if isinstance(saved, list) and isinstance(now, list) and len(saved) == len(now):
        saved, now = dict(enumerate(saved)), dict(enumerate(now))
    if isinstance(saved, dict) and isinstance(now, dict):
        shared = [key for key in saved if key in now]
        return [d for key in shared for d in _differences(saved[key], now[key], f"{name}.{key}")]
    return [] if saved == now else [f"{name[1:]} was {saved!r}"]
