"""Values from users' text files, with errors that say where they stand."""

import contextlib
import csv
import dataclasses
import io
import math
import os
import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.files import file_error

MAX_PX = 10_000_000
_MOST_TITLE_LINES = 20
_PERCENT_ABOVE = 10  # AlphaPose's scores reach about 6.


@contextlib.contextmanager
def about(place: str | os.PathLike[str]) -> Iterator[None]:
    """Errors start with `place`: a file, or a line or an entry in one."""
    try:
        yield
    except Mp3dError as error:
        raise file_error(place, str(error)) from error


def squeezed(name: str) -> str:
    """Equal for `Left Hip`, `leftHip` and `left_hip`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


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


def frame_index(row: dict[str, Any], field: str) -> int:
    value = number(row, field, math.nan)
    if not 0 <= value < 10**15 or value % 1:
        raise unexpected(field, row.get(field), "a whole number from 0")
    return int(value)


def score_scale(scores: Sequence[float]) -> float:
    """What brings a file's scores to 1 at most, and keeps their ranking. NaN is passed over."""
    top = max([1.0, *(score for score in scores if score > 1)])
    if top > _PERCENT_ABOVE and (low := [score for score in scores if 0 < score <= 1]):
        raise Mp3dError(
            f"has scores of {max(low):g} and {top:g}, which may be fractions and percentages. "
            "Give them all from 0 to 1."
        )
    return top


def unit_score(score: float, scale: float) -> float:
    """NaN stands for a score that was left out."""
    return 1.0 if math.isnan(score) else max(score, 0.0) / scale


@dataclasses.dataclass(frozen=True)
class Csv:
    header: list[str]
    """Squeezed."""
    lines: list[tuple[int, list[str]]]
    decimal_commas: bool

    @staticmethod
    def parse(text: str, is_header: Callable[[list[str]], Any]) -> "Csv | None":
        """Separated by commas, semicolons or tabs. A title above the header is passed over."""
        try:
            for delimiter in ",;\t":
                reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
                for cells in reader:
                    if is_header(header := [*map(squeezed, cells)]):
                        lines = [(reader.line_num, row) for row in reader if row != cells]
                        return Csv(header, lines, delimiter != ",")
                    if reader.line_num >= _MOST_TITLE_LINES:
                        break
        except csv.Error as error:
            raise Mp3dError(f"is not a CSV file ({error}). Save it as one.") from error
        return None

    def column(self, *spellings: str) -> str:
        """The first of them that the header has, or ""."""
        name = next((name for name in spellings if name in self.header), "")
        if name and self.header.count(name) > 1:
            raise Mp3dError(f'has two columns "{name}". Keep one.')
        return name

    def rows(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Where each stands, and its cells by column. Blank lines and totals are left out."""
        for line, cells in self.lines:
            cells = [cell.strip() for cell in cells]
            if any(cells[len(self.header) :]):
                advice = "Quote those that hold a comma."
                raise Mp3dError(f"line {line}: has more cells than the header. {advice}")
            if any(cells) and squeezed(next(filter(None, cells))) not in ("total", "sum"):
                pairs = zip(self.header, cells, strict=False)
                yield f"line {line}", {name: cell for name, cell in pairs if name}

    def number(self, row: dict[str, str], name: str, default: float | None = None) -> float:
        """`default` stands for a cell that is empty or says so."""
        text = row.get(name, "")
        if default is not None and squeezed(text) in ("", "nan", "na", "none", "null"):
            return default
        with contextlib.suppress(ValueError):
            if math.isfinite(
                value := float(text.replace(",", ".") if self.decimal_commas else text)
            ):
                return value
        raise unexpected(name, text or None, "a plain number, such as 1234.5")

    def frame(self, row: dict[str, str], name: str) -> int | None:
        return frame_index({name: self.number(row, name)}, name) if row.get(name) else None


def unexpected(field: str, value: Any, expected: str) -> Mp3dError:
    shown = reprlib.Repr()
    shown.maxlist, shown.maxlevel = 9, 2
    found = "missing" if value is None else shown.repr(value)
    return Mp3dError(f'"{field}" is {found}. Give {expected}.')
