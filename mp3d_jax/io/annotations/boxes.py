"""The user's own person boxes, in place of the detector's."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.annotations import image_lists
from mp3d_jax.io.annotations.box_tables import Row, coco_rows, csv_rows
from mp3d_jax.io.annotations.image_lists import Listed, listed_images, name_parts, short_name
from mp3d_jax.io.fields import about, score_scale, table, unit_score
from mp3d_jax.io.files import as_path, file_error, read_json_or_text
from mp3d_jax.io.media.video import is_video, stretch

_OVERSHOOT = 1.05
_Parts = tuple[str, ...]


@dataclasses.dataclass
class _Entry:
    """One photo of the file, or one frame of a video."""

    image: Listed
    rows: list[Row]


def read_boxes(
    path: str | os.PathLike[str], *, images: str | os.PathLike[str] | None = None
) -> "UserBoxes":
    """From COCO labels, a COCO detector's results, or a CSV file whose header names its columns.

    `images` says what the file's names or ids mean: COCO labels, a folder of photos, or a video.
    """
    where = None if images is None else as_path(images, "images")
    labels = where if image_lists.is_labels(where) else None
    content = read_json_or_text(path)
    if not isinstance(content, str):
        entries = _coco(path, content, labels)
    elif labels:
        raise file_error(path, "names its own images. Give --images their folder, or nothing.")
    else:
        with about(path):
            grouped: dict[tuple[str, int | None], list[Row]] = {}
            for row in csv_rows(content):
                grouped.setdefault((row.image, row.frame), []).append(row)
        entries = [_Entry(Listed(name, index=i), rows) for (name, i), rows in grouped.items()]
    if where is not None and not labels:
        _locate(entries, where)
    return UserBoxes(path, entries)


class UserBoxes:
    """A name in the file means the input whose path ends with it. The longest such name wins."""

    def __init__(self, path: str | os.PathLike[str], entries: Sequence[_Entry]) -> None:
        self._path = path
        self._named: dict[_Parts, dict[int | None, _Entry]] = {}
        for entry in entries:
            name = entry.image.source
            frames = self._named.setdefault(self._parts(name), {})
            frame = entry.image.index if is_video(name) else None
            if is_video(name) and frame is None:
                raise file_error(path, f'gives no frame of {name}. Add a column "frame", from 0.')
            if (first := frames.setdefault(frame, entry)) is not entry:
                if first.image.image_id != entry.image.image_id:
                    raise file_error(path, f"lists {name} twice. Give each image its own name.")
                first.rows += entry.rows
        self._owners: dict[_Parts, str] = {}
        self._asked = False

        rows = [row for frames in self._named.values() for e in frames.values() for row in e.rows]
        boxes = _corners(rows)
        if rows and np.abs(boxes).max() <= 2:
            raise file_error(
                path,
                "all boxes lie within 2 px of the corner, like fractions of the image. "
                "Multiply x by the width and y by the height.",
            )
        with about(path):
            self._scale = score_scale([row.score for row in rows])
        self._stretch = functools.cache(stretch)
        self._could_be_corners = all(row.from_extents for row in rows) and bool(
            np.all(boxes[:, 2:] > 2 * boxes[:, :2])
        )

    def of(
        self, source: str, index: int, size_px: tuple[int, int]
    ) -> tuple[Float[np.ndarray, "person 4"], Float[np.ndarray, " person"], int | str | None]:
        """The boxes as corners, their scores and the image's COCO id; nobody if it is not listed.

        Raises if they cannot be this image's.
        """
        self._asked = True
        with about(self._path):
            entry = self._frames(source).get(index if is_video(source) else None)
            if entry is None:
                return np.zeros((0, 4)), np.zeros(0), None
            image, boxes = dataclasses.replace(entry.image, source=source), _corners(entry.rows)
            zoom = self._stretch(source) if is_video(source) else (1.0, 1.0)
            if image.in_stored_pixels(size_px, zoom):
                boxes = boxes * np.tile(zoom, 2)
            for row, box in zip(entry.rows, boxes, strict=True):
                with about(row.place):
                    self._require_fit(box, source, size_px)
        scores = np.array([unit_score(row.score, self._scale) for row in entry.rows])
        return boxes, scores, entry.image.image_id

    def unused(self) -> Mp3dError | None:
        """Says so if some boxes' name fits no image that was read, and no file beside one.

        Those beside were left out on purpose, as by a stride, or were reported as unreadable.
        """
        folders = {Path(source).parent for source in self._owners.values()}
        used = {self._name(str(path)) for folder in folders for path in folder.glob("*")}
        used |= self._owners.keys()
        names = [
            next(iter(frames.values())).image.source
            for parts, frames in self._named.items()
            if parts not in used and any(entry.rows for entry in frames.values())
        ]
        if not (names and self._asked):
            return None
        more = f" and {len(names) - 1} more" if len(names) > 1 else ""
        return file_error(
            self._path,
            f"no input matches {names[0]}{more}. Correct the names, or give --images the folder, "
            "the video or the COCO labels that they belong to.",
        )

    def _parts(self, name: str) -> _Parts:
        parts = name_parts(name)
        if ".." in parts:
            return _absolute(str(Path(self._path).parent.joinpath(*parts)))
        # A number is compared with the inputs' short names, whose leading zeros are gone.
        bare = len(parts) == 1 and name.isdecimal()
        return (short_name(name),) if bare else parts

    def _name(self, source: str) -> _Parts | None:
        whole = _absolute(source)
        names = [whole[start:] for start in range(len(whole))]
        return next((n for n in (*names, (short_name(whole[-1]),)) if n in self._named), None)

    def _frames(self, source: str) -> dict[int | None, _Entry]:
        if (name := self._name(source)) is None:
            return {}
        if _absolute(owner := self._owners.setdefault(name, source)) != _absolute(source):
            raise Mp3dError(
                f"{'/'.join(name)} could be {owner} or {source}. Put its folder in the name."
            )
        return self._named[name]

    def _require_fit(self, box: np.ndarray, source: str, size_px: tuple[int, int]) -> None:
        limit = _OVERSHOOT * np.array(size_px)
        if self._could_be_corners and any(box[2:] > limit) and all(box[2:] - box[:2] <= limit):
            raise Mp3dError(
                f"as x, y, width, height the box runs out of {source}, but as two corners it "
                "would fit. Convert the corners, or cut the box off at the image's edge."
            )
        if np.any(np.minimum(box[2:], size_px) <= np.maximum(box[:2], 0)):
            raise Mp3dError(
                "the box covers nothing of {}, which is {}x{}. Remove it, or give it in that "
                "image's pixels.".format(source, *size_px)
            )


def _coco(path: str | os.PathLike[str], document: Any, labels: str | None) -> list[_Entry]:
    name = "results" if isinstance(document, list) else "annotations"
    if labels and name != "results":
        raise file_error(path, "lists its own images. Give --images their folder or their video.")
    listing = image_lists.read_labels(labels) if labels else document
    listed, categories = None, []
    if not isinstance(listing, list):
        with about(labels or path):
            listed = listed_images(listing, sized=False)
            categories = table({"categories": []} | listing, "categories")
    with about(path):
        annotations = table({name: document} if name == "results" else document, name)
        listed = image_lists.images_of_results(annotations) if listed is None else listed
        entries = {key: _Entry(image, []) for key, image in listed.items()}
        for row in coco_rows(annotations, name, categories):
            if row.image not in entries:
                raise Mp3dError(f'{row.place}: image_id {row.image} is not in "images". Add it.')
            entries[row.image].rows.append(row)
    return list(entries.values())


def _locate(entries: list[_Entry], images: str) -> None:
    """Names each entry by the path of its photo or video."""
    photos = [entry for entry in entries if not is_video(entry.image.source)]
    listed = [entry.image for entry in photos]
    if image_lists.is_folder(images):
        paths = image_lists.find_photos([image.source for image in listed], images)
        for entry, path in zip(photos, paths, strict=True):
            if path:
                entry.image = dataclasses.replace(entry.image, source=os.path.abspath(path))  # noqa: PTH100
    else:
        video = os.path.abspath(images)  # noqa: PTH100
        for entry, index in zip(photos, image_lists.frame_numbers(listed, images), strict=True):
            entry.image = dataclasses.replace(entry.image, source=video, index=index)


def _absolute(path: str) -> _Parts:
    # Links stay as they are: a data set's files are often links to others of any name.
    return name_parts(os.path.abspath(path)) or ("",)  # noqa: PTH100


def _corners(rows: list[Row]) -> Float[np.ndarray, "person 4"]:
    return np.array([row.xyxy_px for row in rows], float).reshape(-1, 4)
