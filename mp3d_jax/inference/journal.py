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
import itertools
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
from mp3d_jax.io.files import replacing, stamp, writing
from mp3d_jax.io.media.reading import Done
from mp3d_jax.io.results.pictures import DRAWN, PIECE
from mp3d_jax.io.stored import stored
from mp3d_jax.tracking.cuts import Cuts, Thumbnail
from mp3d_jax.tracking.stillness import Background
from mp3d_jax.tracking.zoom import Zoom

_LINES, _MEMORY = "found.jsonl", ".memory.json"
_EVERY_S, _BURST_S = 0.25, 2.0
"""A memory is large, so it is saved only this often on average. Runs of frames end in bursts."""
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
        self.counts: collections.Counter[int] = collections.Counter()
        """How many images are on file, of each shot that `done` was asked about."""
        self.memories: dict[int, Memory] = {}
        self._keys: dict[int, str] = {}
        self._places: dict[str, dict[int, int]] = collections.defaultdict(dict)
        """In `_earlier`, by key and index."""
        self._earlier = stored(self._read())
        self._resumed: dict[int, list[int]] = {}
        self._due_s = -np.inf

    def _read(self) -> Iterator[tuple[Origin, People]]:
        if not self._folder:
            return
        places = itertools.count()
        with contextlib.suppress(OSError), (self._folder / _LINES).open("rb") as lines:
            for line in lines:
                with contextlib.suppress(*_DAMAGED, AttributeError):
                    key, origin, people = _loads(line)
                    own, index = self._places[key], int(origin.index)
                    own[index] = next(places)
                    yield origin, people

    def done(self, shot: int, files: list[str]) -> Done:
        """The images of a photo, a video or a sequence that need not be read again."""
        if not self._folder:
            return {}
        text = self._options + repr(list(map(stamp, files)))
        self._keys[shot] = key = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
        places = self._places.get(key, {})
        indices = sorted(places)
        if indices and self._earlier[places[indices[0]]][0].colours is not None:
            try:
                last, count, memory = _loads((self._folder / (key + _MEMORY)).read_bytes())
                indices = [index for index in indices if index <= last]
            except _DAMAGED:
                return {}
            if len(indices) != count:
                return {}
            self.memories[shot] = memory
        if indices:
            self._resumed[shot], self.counts[shot] = [places[i] for i in indices], len(indices)
        return {index: self._earlier[places[index]][0].time for index in indices}

    def resumed(self) -> Iterator[tuple[Origin, People]]:
        """What an earlier run found, of the shots that `done` was asked about."""
        self._places.clear()
        for shot, places in self._resumed.items():
            for place in places:
                origin, people = self._earlier[place]
                yield dataclasses.replace(origin, shot=shot), people

    def kept(
        self, found: Iterable[tuple[Origin, People, Memory | None]]
    ) -> Iterator[tuple[Origin, People]]:
        """Writes each image as it passes. A clip can go on from any that comes with a memory."""
        unsaved: tuple[Origin, int, Memory] | None = None
        for origin, people, memory in found:
            if unsaved and unsaved[0].shot != origin.shot:
                unsaved = self._save(*unsaved)
            if self._folder and (key := self._keys.get(origin.shot)):
                self.counts[origin.shot] += 1
                with self._writing(), writing(path := self._folder / _LINES):
                    self._folder.mkdir(parents=True, exist_ok=True)
                    # The line end comes first, in case the last line was cut short.
                    with path.open("a", encoding="ascii") as lines:
                        lines.write("\n" + _dumps([key, origin, people]))
                unsaved = (origin, self.counts[origin.shot], memory) if memory else unsaved
                if unsaved and time.monotonic() >= self._due_s:
                    unsaved = self._save(*unsaved)
            yield origin, people
        if unsaved:
            self._save(*unsaved)

    def _save(self, origin: Origin, count: int, memory: Memory) -> Any:
        if self._folder:
            path = self._folder / (self._keys[origin.shot] + _MEMORY)
            with self._writing(), replacing(path) as partial:
                partial.write_text(_dumps([origin.index, count, memory]), "ascii")
        self._due_s = max(self._due_s, time.monotonic() - _BURST_S) + _EVERY_S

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
            for pattern in (_LINES, f"*{_MEMORY}", DRAWN, f"*{PIECE}", ".*.partial"):
                for path in folder.glob(pattern):
                    path.unlink()
            folder.rmdir()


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
