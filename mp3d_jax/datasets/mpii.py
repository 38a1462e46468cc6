"""MPII Human Pose (Andriluka et al., 2014), from the official `.mat` or from HRNet's JSON."""

import collections
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
from jaxtyping import Bool, Float

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.labelling import photo_of, read_image
from mp3d_jax.datasets.published import parsing, require
from mp3d_jax.geometry.skeletons import MPII, Skeleton
from mp3d_jax.io.files import file_error, read_json

SOURCE = "human-pose.mpi-inf.mpg.de"
_HRNET = "github.com/leoxiaobin/deep-high-resolution-net.pytorch"
_HEAD_SHARE_OF_DIAGONAL = 0.6
_SCALE_PX, _HEADS_TALL = 200, 8
_NEVER_PUBLISHED = ("002878268.jpg", "013401523.jpg", "040348287.jpg")


class People(NamedTuple):
    """In the file's order, with pixels counted from 0 and not from 1 as there."""

    images: tuple[str, ...]
    joints_px: Float[np.ndarray, "person 16 2"]
    """In the order of `skeletons.MPII`."""
    labelled: Bool[np.ndarray, "person 16"]
    """Hidden joints are labelled too."""
    head_size_px: Float[np.ndarray, " person"]
    """0.6 of the head box's diagonal. PCKh accepts errors of up to half of this."""
    centre_px: Float[np.ndarray, "person 2"]
    height_px: Float[np.ndarray, " person"]
    """With the centre, the rough place that the benchmark gives to a method. NaN if absent."""


def read_people(path: Path) -> People:
    """Everyone who has joints. It opens no image."""
    is_json = path.suffix.lower() == ".json"
    rows = _hrnet_rows(path) if is_json else _official_rows(path)
    if not rows:
        raise file_error(path, "has nobody with joints. Give labels for training or validation.")
    images, *columns = zip(*rows, strict=True)
    joints, labelled, head, centre, scale = map(np.array, columns)
    if not np.isfinite(joints[labelled]).all():
        raise file_error(path, "has a joint that is not a number. Mend it, or get it again.")
    return People(images, joints - 1, labelled, head, centre - 1, _SCALE_PX * scale)


@dataclasses.dataclass(frozen=True)
class Mpii:
    annotations: str
    """`mpii_human_pose_v1_u12_1.mat`, or a JSON file of HRNet's, within the data folder."""
    images: str
    """The folder of photos."""
    leave_out: str | None = None
    """Labels of photos not to train on, such as HRNet's `valid.json`, which the `.mat` includes."""

    def index_files(self, root: Path) -> list[Path]:
        paths = [root / name for name in (self.annotations, self.leave_out) if name]
        return [require(p, _HRNET if p.suffix.lower() == ".json" else SOURCE) for p in paths]

    def skeleton(self, root: Path) -> Skeleton:
        return MPII

    def read(self, root: Path) -> Iterator[Photo]:
        people, *others = map(read_people, self.index_files(root))
        left_out = {*_NEVER_PUBLISHED, *(name for other in others for name in other.images)}
        by_image = collections.defaultdict(list)
        for row, name in enumerate(people.images):
            if name not in left_out:
                by_image[name].append(row)
        for name, rows in by_image.items():
            encoded, size = read_image(root / self.images / name, SOURCE)
            yield photo_of(name, encoded, size, people.joints_px[rows], people.labelled[rows])


def _hrnet_rows(path: Path) -> list[tuple]:
    entries = read_json(require(path, _HRNET))
    with parsing(path, _HRNET):
        rows = [
            (
                str(entry["image"]),
                np.array(entry["joints"], float).reshape(len(MPII), 2),
                np.array(entry["joints_vis"], float).reshape(len(MPII)) > 0,
                # MPII's scale is itself made from the head box.
                float(entry["scale"]) * _SCALE_PX / _HEADS_TALL,
                np.array(entry["center"], float).reshape(2),
                float(entry["scale"]),
            )
            for entry in entries
        ]
    heads = path.with_name(f"gt_{path.stem}.mat")
    if not heads.exists():
        return rows
    with parsing(heads, _HRNET):
        low, high = scipy.io.loadmat(heads)["headboxes_src"]
        sizes = _HEAD_SHARE_OF_DIAGONAL * np.linalg.norm(high - low, axis=0)
    if len(sizes) != len(rows):
        problem = f"has {len(sizes)} people, but {path.name} has {len(rows)}. Give a matching pair."
        raise file_error(heads, problem)
    return [(*row[:3], size, *row[4:]) for row, size in zip(rows, sizes, strict=True)]


def _official_rows(path: Path) -> list[tuple]:
    with parsing(path, SOURCE):
        release = scipy.io.loadmat(path, struct_as_record=False, squeeze_me=True)["RELEASE"]
        return [
            (str(photo.image.name), *_official_person(rect))
            for photo in _items(release, "annolist")
            for rect in _items(photo, "annorect")
            if any(_items(points, "point") for points in _items(rect, "annopoints"))
        ]


def _official_person(rect: Any) -> tuple:
    joints, labelled = np.zeros((len(MPII), 2)), np.zeros(len(MPII), bool)
    for point in _items(rect.annopoints, "point"):
        joints[int(point.id)], labelled[int(point.id)] = (point.x, point.y), True
    # As floats: MATLAB stores small whole numbers unsigned.
    diagonal = np.hypot(float(rect.x2) - float(rect.x1), float(rect.y2) - float(rect.y1))
    centre = next(((at.x, at.y) for at in _items(rect, "objpos")), (np.nan, np.nan))
    scale = float(next(iter(_items(rect, "scale")), np.nan))
    return joints, labelled, _HEAD_SHARE_OF_DIAGONAL * diagonal, np.array(centre, float), scale


def _items(struct: Any, field: str) -> list[Any]:
    """A MATLAB field may be absent, empty, one item or several."""
    return list(np.ravel(getattr(struct, field, [])))
