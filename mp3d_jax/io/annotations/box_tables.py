"""The boxes in a COCO or CSV file, before they are matched with any image."""

import csv
import io
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.fields import MAX_PX, about, identifier, number, numbers, squeezed, unexpected

_PERSON = {"person", "persons", "people", "pedestrian", "human"}
_CORNERS = ("x0 y0 x1 y1", "x1 y1 x2 y2", "xmin ymin xmax ymax", "left top right bottom")
_EXTENTS = ("x y width height", "x y w h", "left top width height", "xmin ymin width height")
_COLUMNS = {
    "source": ("source", "file", "filename", "path", "image", "video"),
    "frame": ("frame", "frameindex", "framenumber", "frameid"),
    "score": ("score", "confidence", "conf"),
    "class": ("classname", "name", "class", "label", "category", "cls", "classid", "categoryid"),
}


class Row(NamedTuple):
    image: str
    """A file's name, or a COCO id."""
    frame: int | None
    xyxy_px: tuple[float, ...]
    score: float
    from_extents: bool
    """It was written as x, y, width, height."""
    place: str


def coco_rows(annotations: list[dict[str, Any]], name: str, categories: list[dict]) -> list[Row]:
    """Of people, without crowd regions."""
    names, kinds, rows = {}, [], []
    for i, category in enumerate(categories):
        with about(f"categories[{i}]"):
            names[str(identifier(category, "id"))] = str(category.get("name"))
    for i, annotation in enumerate(annotations):
        with about(place := f"{name}[{i}]"):
            if number(annotation, "iscrowd", 0.0):
                continue
            if (values := numbers(annotation, "bbox")).shape != (4,):
                raise unexpected("bbox", annotation.get("bbox"), "[x, y, width, height] in pixels")
            image, score = str(identifier(annotation, "image_id")), number(annotation, "score", 1.0)
            rows.append(Row(image, None, _corners(values.tolist(), True), score, True, place))
            stated = annotation.get("category_id") is not None
            kind = str(identifier(annotation, "category_id")) if stated else "person"
            kinds.append(names.get(kind, kind))
    return _people(rows, kinds, "Give --images the COCO labels that name the categories.")


def csv_rows(text: str) -> list[Row]:
    """Of people. Lines above the header, such as a title, are passed over."""
    try:
        for delimiter in ",;\t":
            reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
            lines = ((reader.line_num, cells) for cells in reader)
            for _, cells in lines:
                header = [squeezed(cell) for cell in cells]
                for names in (*_CORNERS, *_EXTENTS):
                    if set(names.split()) <= set(header):
                        return _csv_body(header, names, lines, decimal_commas=delimiter != ",")
                if reader.line_num >= 20:
                    break
    except csv.Error as error:
        raise Mp3dError(f"is not a CSV file ({error}). Save it as one.") from error
    raise Mp3dError(
        "has no header that names a box's columns. Start it with source,x0,y0,x1,y1 or with "
        "source,x,y,width,height."
    )


def _csv_body(
    header: list[str], names: str, lines: Iterator[tuple[int, list[str]]], *, decimal_commas: bool
) -> list[Row]:
    column = {
        role: next((name for name in spellings if name in header), "")
        for role, spellings in _COLUMNS.items()
    }
    if column["class"] == "name" and not column["source"]:
        column["source"], column["class"] = "name", "class" if "class" in header else ""
    if not column["source"]:
        raise Mp3dError('has no column "source". Add one with the name of the photo or video.')
    for name in filter(None, [*column.values(), *names.split()]):
        if header.count(name) > 1:
            raise Mp3dError(f'has two columns "{name}". Keep one.')
    rows, kinds = [], []
    for line, cells in lines:
        row = {name: cell.strip() for name, cell in zip(header, cells, strict=False) if name}
        if not any(row.get(name) for name in names.split()) or list(map(squeezed, cells)) == header:
            continue
        with about(place := f"line {line}"):
            if any(cell.strip() for cell in cells[len(header) :]):
                raise Mp3dError("has more cells than the header. Quote those that hold a comma.")
            if not (source := row.get(column["source"])):
                raise unexpected(column["source"], None, "the name of the photo or video")
            values = [_cell(row, name, decimal_commas) for name in names.split()]
            frame, score = (
                _cell(row, column[role], decimal_commas) if row.get(column[role]) else None
                for role in ("frame", "score")
            )
            if frame is not None and (frame < 0 or frame % 1):
                raise unexpected(column["frame"], frame, "a whole number from 0")
            corners = _corners(values, names in _EXTENTS)
            index, score = None if frame is None else int(frame), 1.0 if score is None else score
            rows.append(Row(source, index, corners, score, names in _EXTENTS, place))
            # A detector's array of boxes holds its classes as floats too.
            kinds.append(re.sub(r"[.,]0+$", "", row.get(column["class"]) or "person"))
    return _people(rows, kinds, "Name them, or keep only the rows of people.")


def _cell(row: dict[str, str], name: str, decimal_commas: bool) -> float:
    text = row.get(name, "")
    try:
        value = float(text.replace(",", ".") if decimal_commas else text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise unexpected(name, text or None, "a plain number, such as 1234.5")
    return value


def _corners(values: list[float], are_extents: bool) -> tuple[float, ...]:
    x, y, a, b = values
    if not (np.abs(values) <= MAX_PX).all():
        raise Mp3dError(f"the box {values} is impossible. Give four numbers in pixels.")
    if are_extents and min(a, b) < 0:
        raise Mp3dError(f"the box {values} has a negative size. Give x, y, width, height.")
    if not are_extents and (a < x or b < y):
        raise Mp3dError(
            f"the box {values} ends before it starts. If these are x, y, width, height, name the "
            "columns so."
        )
    return (x, y, x + a, y + b) if are_extents else (x, y, a, b)


def _people(rows: list[Row], kinds: list[str], remedy: str) -> list[Row]:
    """By name, or else by number: a person is 1 in COCO, but 0 where classes count from 0."""
    found = set(kinds)
    people = {kind for kind in found if squeezed(kind) in _PERSON}
    numbered = {kind for kind in found if re.fullmatch(r"[0-9]+", kind)}
    if not people and {"0", "1"} <= numbered:
        raise Mp3dError(f"has the classes 0 and 1, and either could be people. {remedy}")
    people = people or numbered & {"0", "1"}
    if found and not people:
        listing = ", ".join(sorted(found)[:5])
        raise Mp3dError(f'has no class "person", only {listing}. Rename the one that is people.')
    return [row for row, kind in zip(rows, kinds, strict=True) if kind in people]
