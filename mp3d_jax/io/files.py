"""File access whose failures are one line."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mp3d_jax.errors import Mp3dError

MOST_JSON_BYTES = 4 * 10**9
"""Some two million sightings of people. Parsed, a file takes several times its size."""


def file_error(path: str | os.PathLike[str], problem: str) -> Mp3dError:
    """An error that stays on one printable line, whatever is in the name."""
    return Mp3dError(printable(f"{os.fspath(path)}: {problem}"))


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
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def read_json(path: str | os.PathLike[str]) -> Any:
    with reading(path):
        if (size := Path(path).stat().st_size) > MOST_JSON_BYTES:
            limit = f"the limit for JSON is {MOST_JSON_BYTES / 1e9:g} GB"
            raise file_error(path, f"has {size / 1e9:.1f} GB, and {limit}. Split it.")
        data = Path(path).read_bytes()
    try:
        return json.loads(data)
    except UnicodeDecodeError as error:
        raise file_error(path, "is not UTF-8 text. Give a JSON file saved as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise file_error(path, f"is not valid JSON ({error}). Mend or export it again.") from error
