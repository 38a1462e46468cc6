"""Tables that give the people in some photos a class, such as their age or their posture."""

import collections
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.boxes import pairwise_iou
from mp3d_jax.io.fields import Csv, about, unexpected
from mp3d_jax.io.files import read_text

_COLUMNS = "imageid", "x", "y", "width", "height"


class PersonLabels:
    """One column of a CSV file, which is blank where nothing is known.

    An `image_id` is a photo's name without its extension and leading zeros.
    """

    def __init__(self, path: Path, column: str, classes: int) -> None:
        self._rows = collections.defaultdict(list)
        text = read_text(path)
        with about(path):
            if (table := Csv.parse(text, set(_COLUMNS).issubset)) is None:
                raise Mp3dError("has no header. Start it with image_id,x,y,width,height.")
            for place, row in table.rows():
                with about(place):
                    x, y, width, height = (table.number(row, name) for name in _COLUMNS[1:])
                    if (kind := table.number(row, column, -1.0)) not in range(-1, classes):
                        raise unexpected(column, row[column], f"a number from 0 to {classes - 1}")
                if kind >= 0:
                    name = row.get("imageid", "").lstrip("0")
                    self._rows[name].append((x, y, x + width, y + height, int(kind)))

    @property
    def everyone(self) -> list[int]:
        return [row[4] for rows in self._rows.values() for row in rows]

    def of(
        self, name: str, boxes_xyxy_px: Float[np.ndarray, "person 4"], least_iou: float
    ) -> Int[np.ndarray, " person"]:
        """The class of each person in a photo, or -1. A label goes to one box at most."""
        rows = np.reshape(self._rows.get(Path(name).stem.lstrip("0"), []), (-1, 5))
        kinds = np.full(len(boxes_xyxy_px), -1)
        iou = np.array(pairwise_iou(boxes_xyxy_px, rows[:, :4]))
        while iou.max(initial=0) >= least_iou:
            person, row = np.unravel_index(iou.argmax(), iou.shape)
            kinds[person], iou[person], iou[:, row] = rows[row, 4], 0, 0
        return kinds
