"""COCO's person keypoints, or anyone's photos labelled in that format."""

import collections
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mp3d_jax.datasets.examples import Photo, upright_size
from mp3d_jax.datasets.published import require
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.boxes import BODY_SHARE
from mp3d_jax.geometry.skeletons import MP3D, Skeleton
from mp3d_jax.io.fields import about, identifier, squeezed, table, unexpected
from mp3d_jax.io.files import file_error, read_json, reading

_SOURCE = "cocodataset.org"
_OURS = {
    squeezed(spelling): name
    for name in MP3D.joints
    for side, _, part in [name.partition("_")]
    for short in ([side, side[0]] if side in ("left", "right") else [side])
    for spelling in (short + part, part + short)
}


@dataclasses.dataclass(frozen=True)
class Coco:
    """For 3D, an image adds `intrinsics` and its annotations add `keypoints_3d`."""

    annotations: str
    """The JSON file, within the data folder."""
    images: str
    """The folder that its `file_name`s are in."""

    def index_files(self, root: Path) -> list[Path]:
        return [require(root / self.annotations, _SOURCE)]

    def skeleton(self, root: Path) -> Skeleton:
        (path,) = self.index_files(root)
        names = [_OURS.get(squeezed(n), n) for n in people_category(read_labels(path))["keypoints"]]
        if len(set(names)) < len(names):
            raise file_error(path, "names a joint twice. Give each keypoint its own name.")
        return Skeleton(tuple(names))

    def read(self, root: Path) -> Iterator[Photo]:
        """Every photo, with crowd regions and people without keypoints, or with nobody."""
        (path,) = self.index_files(root)
        labels = read_labels(path)
        if not labels["images"]:
            raise file_error(path, "lists no images. Give a file that does.")
        category = people_category(labels)
        joints, by_image = len(category["keypoints"]), collections.defaultdict(list)
        try:
            for person in labels["annotations"]:
                if person["category_id"] == category["id"]:
                    by_image[person["image_id"]].append(_person(person, joints))
            photos = [_photo(image, by_image[image["id"]]) for image in labels["images"]]
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise file_error(
                path,
                f"has a faulty entry ({error!r}). An image needs id and file_name; an annotation "
                f"needs image_id, category_id, a bbox and {3 * joints} numbers as keypoints. "
                f"In 3D, intrinsics has 4 numbers and keypoints_3d has {3 * joints}.",
            ) from error
        counts = collections.Counter(name for name, *_ in photos)
        if twice := [name for name, count in counts.items() if count > 1]:
            raise file_error(path, f"lists {twice[0]} twice. Give each photo one entry.")
        for name, size, intrinsics_px, people in photos:
            # COCO's boxes count from the image's corner, and its keypoints from pixel centres.
            boxes = np.array([p.box_xywh for p in people], np.float32).reshape(-1, 4)
            corner = boxes[:, :2] - 0.5
            xyv = np.array([p.joints_xyv for p in people], np.float32).reshape(-1, joints, 3)
            in_3d = np.array([p.joints_camera_m for p in people], np.float32).reshape(-1, joints, 3)
            if intrinsics_px is None and np.isfinite(in_3d).any():
                problem = f"has 3D labels for {name}, but no camera. Give that image `intrinsics`."
                raise file_error(path, problem)
            yield Photo(
                name=name,
                encoded=_checked_bytes(root / self.images / name, size),
                boxes_xyxy_px=np.concatenate([corner, corner + boxes[:, 2:]], axis=1),
                joints_px=xyv[..., :2],
                labelled=xyv[..., 2] > 0,
                area_px=np.array([p.area for p in people], np.float32),
                crowd=np.array([p.crowd for p in people], bool),
                joints_camera_m=None if intrinsics_px is None else in_3d,
                intrinsics_px=intrinsics_px,
            )


class _Person(NamedTuple):
    box_xywh: np.ndarray
    joints_xyv: np.ndarray
    area: float
    crowd: bool
    joints_camera_m: np.ndarray


def _photo(entry: dict, people: list[_Person]) -> tuple:
    """Its name; its width and height, which are 0 where not stated; its camera; its people."""
    if not isinstance(name := entry["file_name"], str):
        raise TypeError(f"file_name is {name!r}")
    size, intrinsics_px = [float(entry.get(side) or 0) for side in ("width", "height")], None
    if entry.get("intrinsics") is not None:
        intrinsics_px = np.asarray_chkfinite(entry["intrinsics"], np.float32).reshape(4)
        if min(intrinsics_px[:2]) <= 0:
            raise ValueError(f"a focal length of {name} is not above 0")
    return name, size, intrinsics_px, people


def _person(entry: dict, joints: int) -> _Person:
    box = np.array(entry["bbox"], np.float32).reshape(4)
    xyv = np.array(entry.get("keypoints") or [0] * 3 * joints, np.float32).reshape(joints, 3)
    area = float(entry.get("area") or BODY_SHARE * box[2] * box[3])
    if not (np.isfinite(box).all() and np.isfinite(xyv).all() and np.isfinite(area)):
        raise ValueError(f"a number in image {entry['image_id']} is not finite")
    xyz = np.array(entry.get("keypoints_3d") or [None] * 3 * joints, np.float32).reshape(joints, 3)
    # A depth of 0 or less marks a missing joint, as null does.
    known = np.isfinite(xyz).all(axis=-1, keepdims=True) & (xyz[:, 2:] > 0)
    return _Person(box, xyv, area, bool(entry.get("iscrowd")), np.where(known, xyz, np.nan))


def _checked_bytes(path: Path, size: list[float]) -> bytes:
    """Labels made on a resized or turned copy would otherwise be trained on in silence."""
    with reading(require(path, _SOURCE)):
        encoded = path.read_bytes()
    try:
        width, height = upright_size(encoded)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise file_error(path, "is not an image. Mend it, or remove it from the labels.") from error
    stated = size[0] or width, size[1] or height
    if stated != (width, height):
        raise file_error(
            path,
            f"is {width}x{height} when upright, but its labels are for {stated[0]:g}x{stated[1]:g}."
            " Give the photo that was labelled.",
        )
    return encoded


def read_labels(path: Path) -> dict:
    labels = read_json(path)
    tables = ("images", "annotations", "categories")
    if not isinstance(labels, dict) or not all(isinstance(labels.get(t), list) for t in tables):
        raise file_error(path, f"is not in COCO's layout, which has {', '.join(tables)}.")
    with about(path):
        images, _, categories = (table(labels, name) for name in tables)
        if not any(category.get("keypoints") for category in categories):
            raise Mp3dError("has no category with keypoints. Give a person_keypoints file.")
        names = people_category(labels)["keypoints"]
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise unexpected("keypoints", names, "a list of joint names")
        for i, image in enumerate(images):
            with about(f"images[{i}]"):
                identifier(image, "id")
    return labels


def people_category(labels: dict) -> dict:
    return next(category for category in labels["categories"] if category.get("keypoints"))


def first_photos(labels: dict, count: int) -> dict:
    """The labels of the first `count` photos in which someone has keypoints."""
    posed = {p["image_id"] for p in labels["annotations"] if any(p.get("keypoints") or ())}
    images = [image for image in labels["images"] if image["id"] in posed]
    if not 1 <= count <= len(images):
        raise Mp3dError(
            f"{len(images)} photos have keypoints. Ask for 1 to that many, not {count}."
        )
    chosen = {image["id"] for image in images[:count]}
    people = [person for person in labels["annotations"] if person["image_id"] in chosen]
    return labels | {"images": images[:count], "annotations": people}
