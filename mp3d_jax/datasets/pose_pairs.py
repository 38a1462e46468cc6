"""2D poses paired with 3D labels: the true joints, or what a model found, from a cache.

A cache is a folder with `source.json`, and one NumPy archive for each take.
"""

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.datasets.footage import Footage, Take
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.files import file_error, read_json, replacing

_COMMAND = "python -m mp3d_jax.training.cache CONFIG"


class Pairs(NamedTuple):
    numbers: Int[np.ndarray, " pose"]
    """Of each pose's frame in its video."""
    boxes_xyxy_px: Float[np.ndarray, "pose 4"]
    xy_px: Float[np.ndarray, "pose found 2"]
    confidence: Float[np.ndarray, "pose found"]
    joints_camera_m: Float[np.ndarray, "pose joint 3"]


@dataclasses.dataclass(frozen=True)
class Cache:
    folder: Path

    def claim(self, model: str, settings: dict[str, Any]) -> None:
        """Start a cache for a model, whose `settings` hold its "joints", or go on with its own."""
        path = self.folder / "source.json"
        if not path.exists():
            with replacing(path) as partial:
                partial.write_text(json.dumps({"model": model} | settings, indent=1) + "\n")
        saved = self.source()
        if changed := [key for key, value in settings.items() if saved.get(key) != value]:
            raise file_error(
                self.folder,
                f"was made by {saved['model']} with other {' and '.join(changed)}. "
                "Delete it, or name another folder as the task's detections.",
            )

    def source(self) -> dict[str, Any]:
        path = self.folder / "source.json"
        if not path.exists():
            raise file_error(self.folder, f"holds no detections. Make them with: {_COMMAND}")
        saved = read_json(path)
        if not (isinstance(saved, dict) and {"model", "joints"} <= set(saved)):
            raise file_error(path, f"is damaged. Delete its folder, and run: {_COMMAND}")
        return saved

    def path(self, footage: Footage, take: Take) -> Path:
        """The same for any choice of subjects, so that configs share their takes."""
        return self.folder / f"{type(footage).__name__.lower()}_{footage.stride}/{take.name}.npz"

    def write(self, footage: Footage, take: Take, pairs: Pairs) -> None:
        with replacing(self.path(footage, take)) as partial, partial.open("wb") as file:
            np.savez(file, **pairs._asdict())

    def read(self, footage: Footage, take: Take) -> Pairs:
        path = self.path(footage, take)
        if not path.exists():
            raise file_error(path, f"is missing. Finish the cache with: {_COMMAND}")
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                return Pairs(*(archive[name] for name in Pairs._fields))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise file_error(path, f"is damaged. Delete it, and run: {_COMMAND}") from error


@dataclasses.dataclass(frozen=True)
class PosePairs:
    footage: Footage
    detections: str | None = None
    """A cache of a model's 2D joints, within the data folder. None takes the true ones."""

    def load(self, root: Path, inputs: Skeleton) -> Pairs:
        """All takes end to end, with the 2D joints of `inputs` and the dataset's own in 3D."""
        cache = Cache(root / self.detections) if self.detections else None
        found = Skeleton(tuple(cache.source()["joints"])) if cache else self.footage.JOINTS
        if missing := [name for name in inputs.joints if name not in found.joints]:
            raise Mp3dError(
                f"The lifter reads {', '.join(missing)}, which {self.detections or self.footage} "
                f"lacks. Set --task.network.inputs to some of: {' '.join(found.joints)}"
            )
        takes = self.footage.takes(root)
        parts = [cache.read(self.footage, take) if cache else _true(take) for take in takes]
        if not any(len(part.numbers) for part in parts):
            raise Mp3dError(f"{self} has nobody in any frame. Check its files and its model.")
        pairs = Pairs(*map(np.concatenate, zip(*parts, strict=True)))
        order = found.indices(*inputs.joints)
        return pairs._replace(xy_px=pairs.xy_px[:, order], confidence=pairs.confidence[:, order])


def _true(take: Take) -> Pairs:
    boxes, confidence = take.boxes_xyxy_px().astype("f4"), take.in_image().astype("f4")
    return Pairs(take.numbers, boxes, take.joints_px, confidence, take.joints_camera_m)
