"""COCO's keypoint AP, computed by pycocotools."""

import contextlib
import io
from collections.abc import Sequence

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mp3d_jax.datasets.coco import people_category
from mp3d_jax.geometry.skeletons import Skeleton, oks_sigmas
from mp3d_jax.scene import Scene

_MEASURES: Sequence[str] = ("ap", "ap50", "ap75", "ap_medium", "ap_large", "ar")


def score_keypoints(labels: dict, scene: Scene) -> dict[str, float]:
    """Percentages, for a scene with a frame for each of `labels["images"]`, in that order."""
    category = people_category(labels)
    theirs, ours = Skeleton(tuple(category["keypoints"])), Skeleton(scene.joints)
    results = [
        {
            "image_id": image["id"],
            "category_id": category["id"],
            "score": person.score,
            "keypoints": np.column_stack(
                [theirs.take_from(ours, person.joints_image, axis=0), np.ones(len(theirs))]
            )
            .ravel()
            .tolist(),
        }
        for image, frame in zip(labels["images"], scene.frames, strict=True)
        for person in frame.people
    ]
    if not results:  # pycocotools cannot load an empty list.
        return dict.fromkeys(_MEASURES, 0.0)
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {"info": {}} | labels
        truth.createIndex()
        scorer = COCOeval(truth, truth.loadRes(results), "keypoints")
        scorer.params.catIds, scorer.params.kpt_oks_sigmas = [category["id"]], oks_sigmas(theirs)
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    # pycocotools gives -1 for a size that nobody has.
    return {m: 100 * x if x >= 0 else np.nan for m, x in zip(_MEASURES, scorer.stats, strict=False)}
