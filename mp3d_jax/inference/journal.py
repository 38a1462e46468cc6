"""A run's finished 2D work on disk, from which the same run goes on after it was killed.

`found.jsonl` gets a line for each image. A clip also has a file with its `Memory` at some frame,
and only its lines up to that frame count. Both are filed under a digest of the options and of the
input files' names, sizes and times, so that work on anything else is never found.
"""

import base64
import collections
import contextlib
import dataclasses
import hashlib
import json
import os
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mp3d_jax import scene
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.cameras import Camera
from mp3d_jax.geometry.people import People
from mp3d_jax.inference.appearance import Memory
from mp3d_jax.inference.origins import Origin
from mp3d_jax.io.files import replacing, writing
from mp3d_jax.io.media.reading import Done
from mp3d_jax.tracking.cuts import Cuts, Thumbnail
from mp3d_jax.tracking.stillness import Background
from mp3d_jax.tracking.zoom import Zoom

_LINES, _MEMORY = "found.jsonl", ".memory.json"
_EVERY_S = 0.25
_TYPES: dict[str, Any] = {
    f"{kind.__module__}.{kind.__name__}": kind
    for kind in (Origin, People, Camera, scene.Camera, Memory, Cuts, Thumbnail, Background, Zoom)
}
"""Nothing else is ever built from a file."""
_DAMAGED = (OSError, ValueError, TypeError, KeyError, RecursionError)


class Journal:
    """Without a folder, it keeps nothing."""

    def __init__(self, folder: str | os.PathLike[str] | None = None, options: object = ()) -> None:
        self._folder, self._options = None if folder is None else Path(folder), repr(options)
        self.resumed: list[tuple[Origin, People]] = []
        """What an earlier run found, of the shots that `done` was asked about."""
        self.memories: dict[int, Memory] = {}
        self._keys: dict[int, str] = {}
        self._earlier: dict[str, dict[int, tuple[Origin, People]]] = collections.defaultdict(dict)
        self._saved_at = -np.inf
        if self._folder:
            with contextlib.suppress(OSError), (self._folder / _LINES).open("rb") as lines:
                for line in lines:
                    with contextlib.suppress(*_DAMAGED, AttributeError):
                        key, origin, people = _loads(line)
                        self._earlier[key][origin.index] = origin, people

    def done(self, shot: int, files: list[str]) -> Done:
        """The images of a photo, a video or a sequence that need not be read again."""
        if not self._folder:
            return {}
        text = self._options + repr(list(map(stamp, files)))
        self._keys[shot] = key = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
        found = [image for _, image in sorted(self._earlier.get(key, {}).items())]
        if found and found[0][0].colours is not None:
            try:
                last, count, memory = _loads((self._folder / (key + _MEMORY)).read_bytes())
                found = [image for image in found if image[0].index <= last]
            except _DAMAGED:
                return {}
            if len(found) != count:
                return {}
            self.memories[shot] = memory
        self.resumed += [(dataclasses.replace(o, shot=shot), people) for o, people in found]
        return {origin.index: origin.time for origin, _ in found}

    def kept(
        self, found: Iterable[tuple[Origin, People, Memory | None]]
    ) -> Iterator[tuple[Origin, People]]:
        """Writes each image as it passes. A clip can go on from any that comes with a memory."""
        counts = collections.Counter(origin.shot for origin, _ in self.resumed)
        unsaved: tuple[Origin, int, Memory] | None = None
        for origin, people, memory in found:
            if unsaved and unsaved[0].shot != origin.shot:
                unsaved = self._save(*unsaved)
            if self._folder and (key := self._keys.get(origin.shot)):
                counts[origin.shot] += 1
                with self._writing(), writing(path := self._folder / _LINES):
                    self._folder.mkdir(parents=True, exist_ok=True)
                    # The line end comes first, in case the last line was cut short.
                    with path.open("a", encoding="ascii") as lines:
                        lines.write("\n" + _dumps([key, origin, people]))
                unsaved = (origin, counts[origin.shot], memory) if memory else unsaved
                if unsaved and time.monotonic() - self._saved_at > _EVERY_S:
                    unsaved = self._save(*unsaved)
            yield origin, people
        if unsaved:
            self._save(*unsaved)

    def _save(self, origin: Origin, count: int, memory: Memory) -> Any:
        if self._folder:
            path = self._folder / (self._keys[origin.shot] + _MEMORY)
            with self._writing(), replacing(path) as partial:
                partial.write_text(_dumps([origin.index, count, memory]), "ascii")
        self._saved_at = time.monotonic()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """The run itself does not depend on the journal."""
        try:
            yield
        except Mp3dError as error:
            self._folder = None
            warnings.warn(f"{error} If this run is killed, its work is lost.", stacklevel=1)


def remove_journal(folder: Path) -> None:
    with contextlib.suppress(OSError):
        if not folder.is_symlink():
            for pattern in (_LINES, f"*{_MEMORY}", ".*.partial"):
                for path in folder.glob(pattern):
                    path.unlink()
            folder.rmdir()


def stamp(path: str | os.PathLike[str]) -> tuple:
    """Changes with the file. The last time is that of its inode, which no copy can keep."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return (os.fspath(path),)
    return os.fspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _dumps(value: object) -> str:
    def plain(value: Any) -> Any:
        if dataclasses.is_dataclass(value):
            fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
            return {"type": f"{type(value).__module__}.{type(value).__name__}", **fields}
        array = np.asarray(value)
        data = base64.b64encode(array.tobytes()).decode()
        return {"type": array.dtype.str, "shape": array.shape, "data": data}

    return json.dumps(value, default=plain, separators=(",", ":"))


def _loads(text: bytes) -> Any:
    def built(fields: dict[str, Any]) -> Any:
        if (kind := fields.pop("type")) in _TYPES:
            return _TYPES[kind](
                **{k: tuple(v) if type(v) is list else v for k, v in fields.items()}
            )
        array = np.frombuffer(base64.b64decode(fields["data"]), kind)
        return array.reshape(fields["shape"]).copy()

    return json.loads(text, object_hook=built)
