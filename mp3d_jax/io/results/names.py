"""Names for output files."""

import contextlib
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from mp3d_jax.io.files import file_error
from mp3d_jax.scene import Frame

_MAX_STEM_BYTES = 200


class Names:
    """Output paths that differ from each other and from every input."""

    def __init__(self, folder: Path, sources: Iterable[str]) -> None:
        self._folder = folder
        self._taken = set(map(identity, sources))
        self._uses: dict[str, int] = {}
        self._last_shot: tuple[str, int, Path | None] = "", 0, None

    def of_shot(self, first: Frame, extension: str) -> Path:
        """Given the shots in order, a video's later ones add their number to its name."""
        source, shot, path = self._last_shot
        if not (path and first.source == source and first.shot > shot):
            self._last_shot = (
                first.source,
                first.shot,
                (path := self.claim(first.source, extension)),
            )
            return path
        self._last_shot = source, first.shot, path
        return path.with_stem(f"{path.stem}.shot_{first.shot}")

    def claim(self, source: str, extension: str) -> Path:
        # Keypoint files name images with either kind of slash, and with any characters.
        stem = PureWindowsPath(source).stem.lstrip(".")
        stem = "".join(c if c.isprintable() and c not in '<>:"|?*' else "_" for c in stem)
        stem = stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore") or "image"
        name = f"{stem}.{extension}"
        while True:
            self._uses[name] = use = self._uses.get(name, 0) + 1
            path = self._folder / f"{stem}{f'-{use}' if use > 1 else ''}.poses.{extension}"
            if (key := identity(path)) not in self._taken:
                self._taken.add(key)
                return path


def spare_inputs(outputs: Iterable[Path], inputs: Iterable[str | os.PathLike[str]]) -> None:
    taken = set(map(identity, inputs))
    for path in outputs:
        if identity(path) in taken:
            raise file_error(path, "is an input and would be lost. Choose another folder.")


def identity(path: str | os.PathLike[str]) -> str:
    """Equal for paths that are one file on any common file system."""
    with contextlib.suppress(ValueError):  # A source need not be a possible path.
        path = os.path.realpath(path)
    return unicodedata.normalize("NFC", os.fspath(path)).casefold()
