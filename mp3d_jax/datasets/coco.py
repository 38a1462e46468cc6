"""COCO's person keypoints, or anyone's photos labelled in that format."""

import collections
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.files import file_error, read_json


@dataclasses.dataclass(frozen=True)
class Coco:
    annotations: str
    """The JSON file, within the data folder."""
    images: str
    """The folder that its `file_name`s are in."""

    def index_files(self, root: Path) -> list[Path]:
        return [root / self.annotations]

    def skeleton(self, root: Path) -> Skeleton:
        return Skeleton(tuple(people_category(read_labels(root / self.annotations))["keypoints"]))

    def read(self, root: Path) -> Iterator[Photo]:
        labels = read_labels(root / self.annotations)
        category = people_category(labels)
        by_image = collections.defaultdict(list)
        for person in labels["annotations"]:
            if person["category_id"] == category["id"]:
                by_image[person["image_id"]].append(person)
        for image in labels["images"]:
            people = by_image[image["id"]]
            boxes = np.array([p["bbox"] for p in people], np.float32).reshape(-1, 4)
            joints = np.array([p["keypoints"] for p in people], np.float32)
            joints = joints.reshape(len(people), len(category["keypoints"]), 3)
            # COCO's boxes count from the image's corner, and its keypoints from pixel centres.
            corner = boxes[:, :2] - 0.5
            yield Photo(
                name=image["file_name"],
                encoded=(root / self.images / image["file_name"]).read_bytes(),
                boxes_xyxy_px=np.concatenate([corner, corner + boxes[:, 2:]], axis=1),
                joints_px=joints[..., :2],
                labelled=joints[..., 2] > 0,
                area_px=np.array([p["area"] for p in people], np.float32),
                crowd=np.array([p.get("iscrowd", 0) for p in people], bool),
            )


def read_labels(path: Path) -> dict:
    labels = read_json(path)
    tables = ("images", "annotations", "categories")
    if not isinstance(labels, dict) or not all(isinstance(labels.get(t), list) for t in tables):
        raise file_error(path, f"is not in COCO's layout, which has {', '.join(tables)}.")
    if not any(category.get("keypoints") for category in labels["categories"]):
        raise file_error(path, "has no category with keypoints. Give a person_keypoints file.")
    return labels


def people_category(labels: dict) -> dict:
    return next(category for category in labels["categories"] if category.get("keypoints"))
