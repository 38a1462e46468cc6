"""Look into Person (Gong et al., 2017): crops of one person each, with 16 joints."""

import csv
import dataclasses
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.labelling import photo_of, read_image
from mp3d_jax.datasets.published import parsing, require
from mp3d_jax.geometry.skeletons import LIP, Skeleton

_SOURCE = "sysu-hcp.net/lip"
_VALUES = 3 * len(LIP)


@dataclasses.dataclass(frozen=True)
class Lip:
    annotations: str
    """`lip_train_set.csv` or `lip_val_set.csv`, within the data folder."""
    images: str
    """The folder of their photos."""

    def index_files(self, root: Path) -> list[Path]:
        return [require(root / self.annotations, _SOURCE)]

    def skeleton(self, root: Path) -> Skeleton:
        return LIP

    def read(self, root: Path) -> Iterator[Photo]:
        path = root / self.annotations
        with parsing(path, _SOURCE):
            people = _people(path.read_text("utf-8-sig"))
        for name, joints_px in people.items():
            encoded, size = read_image(root / self.images / name, _SOURCE)
            known = np.isfinite(joints_px).all(axis=-1)
            photo = photo_of(name, encoded, size, joints_px[None], known[None])
            if photo.labelled.any():
                yield photo


def _people(text: str) -> dict[str, Float[np.ndarray, "joint 2"]]:
    """A joint's third value says if it is hidden. Those are trained on too, as in COCO."""
    people = {}
    separator = max(",;\t", key=text.count)
    for line, row in enumerate(csv.reader(io.StringIO(text), delimiter=separator), start=1):
        if not any(cells := [cell.strip() for cell in row]):
            continue
        try:
            stored, rest = cells[1 : 1 + _VALUES], cells[1 + _VALUES :]
            values = np.array([cell or "nan" for cell in stored] + [*filter(None, rest)], float)
            values = values.reshape(len(LIP), 3)
        except ValueError:
            raise ValueError(f"line {line} is not a photo's name and {_VALUES} numbers") from None
        if cells[0] in people:
            raise ValueError(f"line {line} has {cells[0]} a second time")
        people[cells[0]] = values[:, :2]
    if not people:
        raise ValueError("it is empty")
    return people
