"""The scheduler that suits a model's 2D stage."""

import jax

from mp3d_jax.functional.bottom_up import BottomUp
from mp3d_jax.functional.hg_rcnn import TwoStage
from mp3d_jax.functional.keypoints import load_keypoint_stage
from mp3d_jax.functional.lens import load_lens_stage
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.finder import Finder
from mp3d_jax.inference.one_pass import BottomUpFinder, TwoStageFinder
from mp3d_jax.inference.top_down import TopDownFinder
from mp3d_jax.runtime import compute_dtype
from mp3d_jax.weights.folder import ModelFolder

_BYTES_PER_IMAGE = 2**32
"""Of an accelerator's memory. It leaves room for HG-RCNN's pyramids, and for other work."""


def load_finder(model: ModelFolder, lifted: Skeleton, batch_size: int | None = None) -> Finder:
    dtype = compute_dtype()
    batch_size, lens = batch_size or _batch_size(), load_lens_stage(model, dtype)
    match load_keypoint_stage(model, lifted, dtype):
        case BottomUp() as stage:
            return BottomUpFinder(stage, batch_size, lens)
        case TwoStage() as stage:
            return TwoStageFinder(stage, batch_size, lens)
        case stage:
            return TopDownFinder(stage, batch_size, lens)


def _batch_size() -> int:
    """A CPU is as quick with one image. An accelerator gets 2 to 16, by its memory."""
    device = jax.local_devices()[0]
    if device.platform == "cpu":
        return 1
    fitting = (device.memory_stats() or {}).get("bytes_limit", 0) / _BYTES_PER_IMAGE
    return next((size for size in (2, 4, 8) if size >= fitting), 16)
