"""COCO's keypoint and box AP, computed by pycocotools, and its results files."""

import collections
import contextlib
import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mp3d_jax.datasets.coco import people_category
from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation.clips import Clip
from mp3d_jax.evaluation.pose_table import PoseTable
from mp3d_jax.evaluation.sources.core import Source
from mp3d_jax.geometry.skeletons import Skeleton, oks_sigmas
from mp3d_jax.io.files import file_error, read_json

_STATISTICS = {
    "keypoints": {"ap": 0, "ap50": 1, "ap75": 2, "ap_medium": 3, "ap_large": 4, "ar": 5},
    "bbox": {"ap": 0, "ap50": 1, "ap75": 2, "ap_small": 3, "ap_medium": 4, "ap_large": 5, "ar": 8},
}
"""Places in pycocotools' summary."""


def average_precisions(labels: dict, found: PoseTable) -> dict[str, float]:
    """Of keypoints and of boxes, as far as `found` has them."""
    if not np.isfinite(found.score).all():
        raise Mp3dError("A person's score is not a finite number. AP ranks by it, so give one.")
    metrics: dict[str, float] = {}
    if not len(found) or not np.isnan(found.joints_px).all():
        metrics |= _precisions(labels, found, "keypoints")
    if not len(found) or not np.isnan(found.box_xyxy_px).all():
        metrics |= {f"box.{name}": x for name, x in _precisions(labels, found, "bbox").items()}
    return metrics


def labelled_people(labels: dict) -> PoseTable:
    """Those who have keypoints."""
    for row in labels["annotations"]:
        numbers = [*row["bbox"], row["area"], *np.ravel(row.get("keypoints") or [])]
        if not all(isinstance(x, int | float | np.number) and math.isfinite(x) for x in numbers):
            raise ValueError(f"image {row['image_id']} has a bbox, area or joint that is no number")
    rows = [row for row in labels["annotations"] if not row.get("iscrowd")]
    rows = _in_order(labels, [row for row in rows if any(row.get("keypoints") or ())])
    people, flags = _people(labels, rows)
    return people.replace(
        joints_px=np.where(flags[..., None] > 0, people.joints_px, np.nan),
        size_px=np.sqrt([float(row["area"]) for row in rows]),
    )


def from_results(path: Path, labels: dict) -> Source:
    """COCO's own format, in which a photo with nobody has no entry."""
    rows, known = read_json(path), {image["id"] for image in labels["images"]}
    joints = len(people_category(labels)["keypoints"])
    try:
        if strange := [row["image_id"] for row in rows if row["image_id"] not in known]:
            problem = (
                f"has image_id {strange[0]!r}, but the labels have ids such as {known.pop()!r}."
            )
            raise file_error(
                path, f"{problem} Give results for those photos alone, with their ids."
            )
        rows = _in_order(labels, list(rows))
        people = _people(labels, rows)[0].replace(score=np.array([float(r["score"]) for r in rows]))
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise file_error(
            path,
            f"is not a results file ({error!r}). Give a list of objects with image_id, "
            f"category_id, score, and a bbox or {3 * joints} numbers as keypoints.",
        ) from error
    people.in_unit("millimetres", path)

    def find(clips: Sequence[Clip]) -> Iterator[PoseTable]:
        return (people.within(int(clip.numbers[0]), int(clip.numbers[-1]) + 1) for clip in clips)

    return Source(str(path), find)


def _in_order(labels: dict, rows: list[dict]) -> list[dict]:
    """The people among `rows`, photo by photo, each with the `frame` of their photo."""
    by_image, category = collections.defaultdict(list), people_category(labels)["id"]
    for row in rows:
        if row["category_id"] == category:
            by_image[row["image_id"]].append(row)
    images = enumerate(labels["images"])
    return [row | {"frame": i} for i, image in images for row in by_image[image["id"]]]


def _people(labels: dict, rows: list[dict]) -> tuple[PoseTable, np.ndarray]:
    """And the third number of each keypoint."""
    skeleton = Skeleton(tuple(people_category(labels)["keypoints"]))
    xyv, xywh = np.full((len(rows), len(skeleton), 3), np.nan), np.full((len(rows), 4), np.nan)
    for i, row in enumerate(rows):
        if row.get("bbox"):
            xywh[i] = np.reshape(row["bbox"], 4)
        if row.get("keypoints") or not row.get("bbox"):
            xyv[i] = np.reshape(row["keypoints"], xyv.shape[1:])
    corner = xywh[:, :2] - 0.5  # COCO's boxes count from the image's corner.
    people = PoseTable.of(
        skeleton,
        [row["frame"] for row in rows],
        joints_px=xyv[..., :2],
        box_xyxy_px=np.hstack([corner, corner + xywh[:, 2:]]),
        size_px=np.sqrt(np.abs(xywh[:, 2] * xywh[:, 3])),
    )
    return people, xyv[..., 2]


def _precisions(labels: dict, found: PoseTable, kind: str) -> dict[str, float]:
    if not len(found):  # pycocotools cannot load an empty list.
        return dict.fromkeys(_STATISTICS[kind], 0.0)
    category = people_category(labels)
    skeleton = Skeleton(tuple(category["keypoints"]))
    if kind == "keypoints":  # A joint that the model lacks lies at (0, 0), and so is wrong.
        values = np.insert(found.renamed(skeleton).joints_px, 2, 1, axis=-1).reshape(len(found), -1)
    else:
        low, high = np.hsplit(found.box_xyxy_px, 2)
        values = np.hstack([low + 0.5, high - low])
    common = {"category_id": category["id"]}
    results = [
        common | {"image_id": labels["images"][frame]["id"], "score": score, kind: row}
        for frame, score, row in zip(
            found.frame, found.score.tolist(), np.nan_to_num(values).tolist(), strict=True
        )
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        # Copies, since pycocotools writes into them. It also takes the id 0 for "no match".
        rows = [_complete(row, i + 1) for i, row in enumerate(labels["annotations"])]
        truth.dataset = {"info": {}} | labels | {"annotations": rows}
        truth.createIndex()
        loaded = truth.loadRes(results)
        # In a results file, a box decides whether keypoints count as medium or large.
        for result, size_px in zip(results, found.size_px, strict=True):
            result["area"] = result["area"] if math.isnan(size_px) else size_px**2
        scorer = COCOeval(truth, loaded, kind)
        scorer.params.catIds, scorer.params.kpt_oks_sigmas = [category["id"]], oks_sigmas(skeleton)
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    # pycocotools gives -1 for a size that nobody has.
    shares = {name: float(scorer.stats[i]) for name, i in _STATISTICS[kind].items()}
    return {name: 100 * share if share >= 0 else math.nan for name, share in shares.items()}


def _complete(row: dict, number: int) -> dict:
    labelled = np.count_nonzero(np.ravel(row.get("keypoints") or [])[2::3])
    return {"iscrowd": 0, "num_keypoints": labelled} | row | {"id": number}
