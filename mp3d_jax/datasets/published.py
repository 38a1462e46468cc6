"""A dataset's published files. A missing or damaged one is named, with where to get it."""

import contextlib
import csv
import lzma
import os
import struct
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from scipy.io.matlab import MatReadError

from mp3d_jax.io.files import file_error, reading

_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, SyntaxError, EOFError, OSError)
_FORMAT_ERRORS = (MatReadError, NotImplementedError, csv.Error, struct.error, tarfile.TarError)
_PACKING_ERRORS = (lzma.LZMAError, zlib.error)


def require(path: Path, source: str) -> Path:
    # Unlike Path.exists, this does not raise for a name in the labels that is too long.
    if not os.path.exists(path):  # noqa: PTH110
        raise file_error(path, f"is missing. Set --data, or get it from {source}.")
    return path


def files_under(folder: Path, suffixes: tuple[str, ...], source: str) -> list[Path]:
    """At any depth, sorted. Hidden ones, such as macOS leaves in archives, are passed over."""
    found = [p for p in require(folder, source).rglob("[!.]*") if p.suffix.lower() in suffixes]
    if not found:
        raise file_error(folder, f"holds no {' or '.join(suffixes)} files. Get them from {source}.")
    return sorted(found)


@contextlib.contextmanager
def parsing(path: Path, source: str) -> Iterator[None]:
    with reading(require(path, source)):
        path.open("rb").close()
    try:
        yield
    except (*_DAMAGE, *_FORMAT_ERRORS, ArithmeticError, RecursionError, *_PACKING_ERRORS) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        problem = f"is damaged, or not as published ({cause}). Get it again from {source}."
        raise file_error(path, problem) from error
