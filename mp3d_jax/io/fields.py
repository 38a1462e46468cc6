"""Values from users' text files, with errors that say where they stand."""

import contextlib
import json
import math
import os
import re
import reprlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.files import file_error, reading

MAX_PX = 10_000_000


def read_text(path: str | os.PathLike[str], errors: str = "strict") -> str:
    """UTF-8, or UTF-16 as Windows saves it."""
    with reading(path):
        data = Path(path).read_bytes()
    try:
        return data.decode(json.detect_encoding(data), errors)
    except UnicodeDecodeError as error:
        raise file_error(path, "is not UTF-8 text. Save it as UTF-8.") from error


@contextlib.contextmanager
def about(place: str | os.PathLike[str]) -> Iterator[None]:
    """Errors start with `place`: a file, or a line or an entry in one."""
    try:
        yield
    except Mp3dError as error:
        raise file_error(place, str(error)) from error


def squeezed(name: str) -> str:
    """Equal for `Left Hip`, `leftHip` and `left_hip`."""
    return re.sub(r"[\W_]", "", name.casefold())


def table(document: Any, name: str) -> list[dict[str, Any]]:
    rows = document.get(name) if isinstance(document, dict) else None
    if not isinstance(rows, list):
        raise Mp3dError(
            f'has no "{name}" list. Use the layout of COCO\'s annotation files: an object with '
            '"images", "annotations" and "categories".'
        )
    for i, row in enumerate(rows):
        if not isinstance(row, dict):
            raise unexpected(f"{name}[{i}]", row, "an object")
    return rows


def identifier(row: dict[str, Any], field: str) -> int | str:
    """Compare them as text, so that 7, 7.0 and "7" are one."""
    value = row.get(field)
    if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
        return int(value)
    if not isinstance(value, str):
        raise unexpected(field, value, "a whole number or text")
    return value


def side(image: dict[str, Any], field: str) -> int:
    value = number(image, field, math.nan)
    if not (1 <= value <= MAX_PX and value.is_integer()):
        raise unexpected(field, image.get(field), "the image's size in whole pixels")
    return int(value)


def number(row: dict[str, Any], field: str, default: float) -> float:
    if row.get(field) is None:
        return default
    value = numbers(row, field)
    if value.size != 1 or not np.isfinite(value).all():
        raise unexpected(field, row[field], "a number")
    return value.item()


def numbers(row: dict[str, Any], field: str) -> Float[np.ndarray, "..."]:
    """NaN stands for null, and for a missing field."""
    try:
        return np.array(row.get(field), dtype=float, ndmin=1)
    except (ValueError, TypeError, OverflowError) as error:
        raise unexpected(field, row[field], "numbers only") from error


def unexpected(field: str, value: Any, expected: str) -> Mp3dError:
    shown = reprlib.Repr()
    shown.maxlist, shown.maxlevel = 9, 2
    found = "missing" if value is None else shown.repr(value)
    return Mp3dError(f'"{field}" is {found}. Give {expected}.')
