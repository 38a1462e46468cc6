"""The boxes in a COCO or CSV file, before they are matched with any image."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.annotations.image_lists import FRAME_COLUMNS, SOURCE_COLUMNS
from mp3d_jax.io.fields import MAX_PX, Csv, about, identifier, number, numbers, squeezed, unexpected

_PERSON = {"person", "persons", "people", "pedestrian", "human"}
_CORNERS = ("x0 y0 x1 y1", "x1 y1 x2 y2", "xmin ymin xmax ymax", "left top right bottom")
_EXTENTS = ("x y width height", "x y w h", "left top width height", "xmin ymin width height")
_COLUMNS = {
    "source": SOURCE_COLUMNS,
    "frame": FRAME_COLUMNS,
    "score": ("score", "confidence", "conf"),
    "class": ("classname", "name", "class", "label", "category", "cls", "classid", "categoryid"),
}


class Row(NamedTuple):
    image: str
    """A file's name, or a COCO id."""
    frame: int | None
    xyxy_px: tuple[float, ...]
    score: float
    """NaN if it is not given."""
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
            image, score = (
                str(identifier(annotation, "image_id")),
                number(annotation, "score", math.nan),
            )
            rows.append(Row(image, None, _corners(values.tolist(), True), score, True, place))
            stated = annotation.get("category_id") is not None
            kind = str(identifier(annotation, "category_id")) if stated else "person"
            kinds.append(names.get(kind, kind))
    return _people(rows, kinds, "Give --images the COCO labels that name the categories.")


def csv_rows(text: str) -> list[Row]:
    """Of people."""
    if (table := Csv.parse(text, _box_columns)) is None:
        raise Mp3dError(
            "has no header that names a box's columns. Start it with source,x0,y0,x1,y1 or with "
            "source,x,y,width,height."
        )
    names = _box_columns(table.header)
    sides, are_extents = [*map(table.column, names.split())], names in _EXTENTS
    column = {role: table.column(*spellings) for role, spellings in _COLUMNS.items()}
    if column["class"] == "name" and not column["source"]:
        column["source"], column["class"] = "name", table.column("class")
    if not column["source"]:
        raise Mp3dError('has no column "source". Add one with the name of the photo or video.')
    rows, kinds = [], []
    for place, row in table.rows():
        if not any(row.get(name) for name in sides):
            continue
        with about(place):
            if not (source := row.get(column["source"])):
                raise unexpected(column["source"], None, "the name of the photo or video")
            corners = _corners([table.number(row, name) for name in sides], are_extents)
            frame = table.frame(row, column["frame"])
            score = table.number(row, column["score"], math.nan)
            rows.append(Row(source, frame, corners, score, are_extents, place))
            # A detector's array of boxes holds its classes as floats too.
            kinds.append(re.sub(r"[.,]0+$", "", row.get(column["class"]) or "person"))
    return _people(rows, kinds, "Name them, or keep only the rows of people.")


def _box_columns(header: list[str]) -> str:
    return next((names for names in (*_CORNERS, *_EXTENTS) if {*names.split()} <= {*header}), "")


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
