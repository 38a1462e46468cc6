"""A child's face is large for their body. That alone proves little, but it backs up the floor."""

import numpy as np
from jaxtyping import Float

from mp3d_jax.geometry.skeletons import COCO, Skeleton
from mp3d_jax.inference.common_floor import ANYONE, density

_FACE = Skeleton(COCO.joints[:5])
_POINTS_M = np.array([(0, -5, 105), (33, 28, 80), (-33, 28, 80), (80, 0, 0), (-80, 0, 0)]) / 1000
"""The standard body's nose, eyes and ears: left, up and forward."""
_SPANS_M = np.linalg.norm(_POINTS_M[:, None] - _POINTS_M, axis=-1)

_GROWTH = 0.4
"""A head's size goes as this power of the body's."""
_ADULT_LOG_SD = 0.09
_LABEL_SD_M, _LABEL_SD_PX = 0.012, 1.0
_ODDS = 0.75, 4.0
"""Narrow limits, since keypoint tools draw heads differently and errors repeat."""


def face_log_odds(
    joints_m: Float[np.ndarray, "person joint 3"],
    weight: Float[np.ndarray, "person joint"],
    skeleton: Skeleton,
    focal_px: Float[np.ndarray, " person"],
) -> Float[np.ndarray, "person age"]:
    """Against being an adult, for people placed at the standard size. 0 where no face is seen."""
    face_m, seen = (_FACE.take_from(skeleton, x, axis=1) for x in (joints_m, weight))
    spans_m = np.linalg.norm(face_m[:, :, None] - face_m[:, None], axis=-1)
    pairs = seen[:, :, None] * seen[:, None] * _SPANS_M
    extent = np.sum(pairs * _SPANS_M, axis=(1, 2)) + 1e-12
    log_ratio = np.log((np.sum(pairs * spans_m, axis=(1, 2)) + 1e-12) / extent)
    label_sd_m = np.hypot(_LABEL_SD_M, _LABEL_SD_PX * joints_m[..., 2].mean(axis=-1) / focal_px)
    variance = _ADULT_LOG_SD**2 + 4 * label_sd_m**2 / extent
    fit = density(log_ratio[:, None] - (_GROWTH - 1) * ANYONE.log_size, variance[:, None])
    return np.log(np.clip(fit / fit[:, :1], *_ODDS))
