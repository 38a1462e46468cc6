"""The list of what was written into an output folder, so that a new result can clear it away."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.files import collecting, read_json, replacing, writing
from mp3d_jax.io.results.names import identity

MANIFEST = ".mp3d-files.json"
POSES = "poses.json"
"""Every result replaces it, so it is not listed."""


@contextlib.contextmanager
def recording(folder: str | os.PathLike[str]) -> Iterator[list[Path]]:
    """Adds the files that are written meanwhile to the list, also if that work is cut short."""
    try:
        with collecting() as paths:
            yield paths
    finally:
        # Without the list a later run removes less, which is no reason to fail.
        with contextlib.suppress(Mp3dError):
            own = [path for path in paths if path.is_relative_to(folder) and path.name != POSES]
            if new := {path.relative_to(folder).as_posix(): file_digest(path) for path in own}:
                _write(Path(folder), _read(Path(folder)) | new)


def remove_earlier(folder: str | os.PathLike[str], keep: Iterable[str | os.PathLike[str]]) -> None:
    """Remove the listed files, apart from those in `keep` and those that the user changed."""
    folder, kept = Path(folder), set(map(identity, keep))
    listed, remaining = _read(folder), {}
    for name, digest in listed.items():
        path = folder / name
        if identity(path) in kept:
            remaining[name] = digest
        elif digest and _is_inside(folder, name) and file_digest(path) == digest:
            with writing(path):
                path.unlink()
            with contextlib.suppress(OSError):  # Only folders that are now empty go.
                for parent in Path(name).parents[:-1]:
                    (folder / parent).rmdir()
    if remaining:
        _write(folder, remaining)
    elif listed:
        with writing(folder / MANIFEST):
            (folder / MANIFEST).unlink()


def _is_inside(folder: Path, name: str) -> bool:
    """A folder may come from someone else, with any list and any links."""
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        plain = not Path(name).anchor and ".." not in Path(name).parts
        return plain and (folder / name).resolve() == folder.resolve() / name
    return False


def file_digest(path: Path) -> str | None:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _read(folder: Path) -> dict[str, str | None]:
    with contextlib.suppress(Mp3dError):
        if isinstance(listed := read_json(folder / MANIFEST), dict):
            return listed
    return {}


def _write(folder: Path, listed: dict[str, str | None]) -> None:
    with replacing(folder / MANIFEST) as partial:
        partial.write_text(json.dumps(listed, indent=1), "ascii")
