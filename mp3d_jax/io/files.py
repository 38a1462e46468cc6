"""File access whose failures are one line."""

import contextlib
import contextvars
import json
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mp3d_jax.errors import Mp3dError

MOST_JSON_BYTES = 4 * 10**9
"""Some two million detections of people. Parsed, a file takes several times its size."""
_WRITTEN: contextvars.ContextVar[list[Path]] = contextvars.ContextVar("written")


def file_error(path: str | os.PathLike[str], problem: str) -> Mp3dError:
    """An error that stays on one printable line, whatever is in the name."""
    return Mp3dError(printable(f"{os.fspath(path)}: {problem}"))


def as_path(value: Any, name: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise Mp3dError(f"{name} is of type {type(value).__name__}; give a path.")
    return os.fspath(value)


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@contextlib.contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise file_error(path, "no such file or folder. Check the path.") from error
    except OSError as error:
        problem = f"cannot be read ({error.strerror}). Check the path and its permissions."
        raise file_error(path, problem) from error


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot be written ({error.strerror}). Choose a writable folder with free space."
        raise file_error(path, problem) from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write, which takes the place of `path` only once it is whole."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            note_written(path)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def collecting() -> Iterator[list[Path]]:
    """A list that gets every file which `replacing` writes meanwhile."""
    token = _WRITTEN.set(paths := list[Path]())
    try:
        yield paths
    finally:
        _WRITTEN.reset(token)


def note_written(path: Path) -> None:
    _WRITTEN.get([]).append(path)


def stamp(path: str | os.PathLike[str]) -> tuple:
    """Changes with the file. The last time is that of its inode, which no copy can keep."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return (os.fspath(path),)
    return os.fspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_text(path: str | os.PathLike[str], errors: str = "strict") -> str:
    """UTF-8, or UTF-16 as Windows saves it."""
    with reading(path := as_path(path, "A file's name")):
        if (size := Path(path).stat().st_size) > MOST_JSON_BYTES:
            limit = f"the limit for JSON and other text is {MOST_JSON_BYTES / 1e9:g} GB"
            raise file_error(path, f"has {size / 1e9:.1f} GB, and {limit}. Split it.")
        data = Path(path).read_bytes()
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        raise file_error(path, "is not UTF-8 text. Give a text file saved as UTF-8.") from error


def read_json(path: str | os.PathLike[str]) -> Any:
    return _parse_json(read_text(path), path)


def read_json_or_text(path: str | os.PathLike[str]) -> Any:
    """What JSON holds, or else the text."""
    text = read_text(path)
    is_json = re.match(r"\s*[{[]", text) or Path(path).suffix.lower() == ".json"
    return _parse_json(text, path) if is_json else text


def _parse_json(text: str, path: str | os.PathLike[str]) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise file_error(path, f"is not valid JSON ({error}). Mend or export it again.") from error
