"""Ultralytics' pose labels, and what its `save_txt` writes: a text file for each image."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, Skeleton
from mp3d_jax.io.annotations.image_lists import Listed
from mp3d_jax.io.annotations.keypoints import Files, Found, Images, person_of
from mp3d_jax.io.fields import about

_BOX_END = 5
_ROW = re.compile(r"\s*[0-9]+(\.0*)?([ \t]+[-+.,0-9eE]+){4}")


def is_ultralytics(text: Any) -> bool:
    return isinstance(text, str) and bool(_ROW.match(text))


def read_ultralytics(files: Files, skeleton: Skeleton) -> Images:
    images: Images = []
    for path, text in files:
        people = []
        for i, line in enumerate(str(text).splitlines(), 1):
            with about(path), about(f"line {i}"):
                if cells := line.split():
                    people.append(_person(cells, skeleton))
        # A video's frames are NAME_1, NAME_2 and so on, and those with nobody have no file.
        frame = re.search(r"_([1-9][0-9]{0,8})$", name := Path(path).stem)
        images.append((Listed(name, index=int(frame[1]) - 1 if frame else None), people))
    indices = [image.index for image, _ in images]
    if None in indices or len(set(indices)) < len(indices):
        return [(Listed(image.source), people) for image, people in images]
    return images


def _person(cells: list[str], skeleton: Skeleton) -> Found:
    """A class, a box, the joints, and then a score, a track's id, both or neither."""
    try:
        values = np.array([cell.replace(",", ".") for cell in cells], float)
    except ValueError as error:
        raise Mp3dError(f"holds more than numbers ({error}). Mend it.") from error
    columns, extra = divmod(len(values) - _BOX_END, len(COCO))
    if columns not in (2, 3) or extra > 2 or not np.isfinite(values).all():
        raise Mp3dError(
            f"has {len(values)} numbers, which are not a class, a box and COCO's 17 joints. "
            "Use a pose model for people, or COCO labels that name the joints."
        )
    end = len(values) - extra
    xyv = np.ones((len(COCO), 3))
    xyv[:, :columns] = values[_BOX_END:end].reshape(-1, columns)
    # It writes a doubtful joint as (0, 0), and moves one that is outside onto the border.
    xyv[np.isin(xyv[:, :2], (0, 1)).any(axis=1), 2] = 0
    score = values[end] if extra and values[end] <= 1 else None
    centre, size = values[1:_BOX_END].reshape(2, 2)
    box = [*(centre - size / 2), *size]
    return person_of(xyv, COCO, skeleton, bbox=box, score=score)
