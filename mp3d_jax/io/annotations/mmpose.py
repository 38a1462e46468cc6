"""The JSON of MMPose's inferencer and of its demo scripts, for an image or for a video."""

from pathlib import Path
from typing import Any

import numpy as np

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.annotations.image_lists import Listed
from mp3d_jax.io.annotations.keypoints import (
    BY_COUNT,
    THREE_D,
    Files,
    Found,
    Images,
    person_of,
    respelled,
)
from mp3d_jax.io.fields import about, frame_index, numbers, table, unexpected
from mp3d_jax.io.files import file_error


def is_mmpose(document: Any) -> bool:
    if isinstance(document, dict):
        return "instance_info" in document
    first = document[0] if isinstance(document, list) and document else None
    return (
        isinstance(first, dict)
        and "image_id" not in first
        and ("instances" in first or "keypoint_scores" in first)
    )


def read_mmpose(files: Files, skeleton: Skeleton) -> Images:
    images: Images = []
    for path, document in files:
        with about(path):
            own = _read(Path(path).stem, document, skeleton)
        if images and (own[0][0].one_shot or images[0][0].one_shot):
            raise file_error(Path(path).parent, "holds a video's results. Give one file at a time.")
        images += own
    return images


def _read(name: str, document: Any, skeleton: Skeleton) -> Images:
    layout, demo = None, isinstance(document, dict)
    if demo:
        name, layout = name.removeprefix("results_"), _layout(document.get("meta_info"), skeleton)
    entries = table(document if demo else {"instance_info": document}, "instance_info")
    if not any("instances" in entry for entry in entries):
        return [(Listed(name), _people(entries, layout, skeleton))]
    frames: dict[int, list[Found]] = {}
    for i, entry in enumerate(entries):
        with about(f"frames[{i}]"):
            people = _people(table(entry, "instances"), layout, skeleton)
            frames.setdefault(frame_index(entry, "frame_id"), []).extend(people)
    first = int(demo and 0 not in frames)  # The demo scripts count from 1.
    return [
        (Listed(f"{name}_{n - first:06d}", index=n - first, one_shot=True), frames[n])
        for n in sorted(frames)
    ]


def _layout(meta: Any, skeleton: Skeleton) -> Skeleton | None:
    if not isinstance(meta, dict) or (names := meta.get("keypoint_id2name")) is None:
        return None
    if not isinstance(names, dict) or not names:
        raise unexpected("keypoint_id2name", names, "each joint's name by its number")
    layout = respelled([str(names.get(str(i), "")) for i in range(len(names))], skeleton)
    if not any(layout.joints):
        raise Mp3dError("names no joint of a human body. Use a model for bodies.")
    return layout


def _people(instances: list[dict], layout: Skeleton | None, skeleton: Skeleton) -> list[Found]:
    people = []
    for i, instance in enumerate(instances):
        xy = numbers(instance, "keypoints")
        if xy.shape[1:] == (3,):
            raise Mp3dError(THREE_D)
        with about(f"instances[{i}]"):
            if xy.shape[1:] != (2,):
                raise unexpected("keypoints", instance.get("keypoints"), "[x, y] for each joint")
            if (scores := numbers(instance, "keypoint_scores")).shape != (len(xy),):
                raise unexpected("keypoint_scores", scores.tolist(), "one for each joint")
            if (own := layout or BY_COUNT.get(len(xy))) is None:
                raise Mp3dError(
                    f"has {len(xy)} joints, in no order that is known. Use a model for COCO or "
                    "Halpe, or a demo script's --save-predictions, which names them."
                )
            # Its boxes are corners, in a list of one.
            box = numbers(instance, "bbox").ravel()[:4].tolist()
            xywh = [*box[:2], box[2] - box[0], box[3] - box[1]] if len(box) == 4 else None
            score = instance.get("bbox_score")
            people.append(person_of(np.c_[xy, scores], own, skeleton, bbox=xywh, score=score))
    return people
