"""Orbax checkpoints of the parameters, the optimiser and the position in the data."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp

from mp3d_jax.errors import Mp3dError


class Checkpoints:
    """Saves in the background and keeps the last two. A save counts only once it is whole."""

    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self._folder = folder
        self._settings = json.loads(json.dumps(settings, default=str))
        options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    def save(self, step: int, state: Any, batches: Iterator) -> None:
        position = batches.get_state() if hasattr(batches, "get_state") else None
        run = ocp.args.JsonSave({"settings": self._settings, "position": position})
        self._manager.save(
            step, args=ocp.args.Composite(state=ocp.args.StandardSave(state), run=run)
        )

    def restore(self, state: Any, batches: Iterator) -> tuple[int, Any]:
        """The last saved step and state, with `batches` moved to there; else step 0 and `state`."""
        step = self._manager.latest_step()
        if step is None:
            return 0, state
        run = self._manager.restore(step, args=ocp.args.Composite(run=ocp.args.JsonRestore()))[
            "run"
        ]
        if changed := _differences(run["settings"], self._settings):
            raise Mp3dError(
                f"{self._folder} holds a run with other settings ({', '.join(changed)}). "
                "Use those to resume it, or choose a new --workdir."
            )
        if hasattr(batches, "set_state"):
            batches.set_state(run["position"])
        else:
            for _ in range(step):
                next(batches)
        wanted = ocp.args.Composite(state=ocp.args.StandardRestore(state))
        return step, self._manager.restore(step, args=wanted)["state"]

    def close(self) -> None:
        self._manager.close()


def _differences(saved: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Dotted names of the saved settings that have another value now."""
    found = []
    for name in sorted(saved.keys() & now.keys()):
        if isinstance(saved[name], dict) and isinstance(now[name], dict):
            found += [f"{name}.{inner}" for inner in _differences(saved[name], now[name])]
        elif saved[name] != now[name]:
            found.append(name)
    return found
