"""MuPoTS-3D's Setting 1, rule for rule as in its MATLAB script, on padded arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from mp3d_jax.datasets.mupots import MupotsSequence
from mp3d_jax.pipeline.programs import bucket, padded

Scores = dict[str, dict[str, float]]
"""By variant, such as "relative_all", then by measure, such as "pck"."""

_PELVIS, _SCORED = 14, 14
_PARENTS = (1, 15, 1, 2, 3, 1, 5, 6, 14, 8, 9, 14, 11, 12, _PELVIS, 14, 1)
_PARENTS_FIRST = (15, 1, 0, 16, *range(2, 14))
_MATCH_PX = 40
_PCK_MM = 150
_AUC_THRESHOLDS_MM = np.arange(0, 151, 5)


class Predicted(NamedTuple):
    """The people of one frame, at the full image size."""

    joints_px: Float[np.ndarray, "person 17 2"]
    joints_mm: Float[np.ndarray, "person 17 3"]


def score_sequence(labels: MupotsSequence, predictions: Sequence[Predicted]) -> Scores:
    """`predictions` has an entry for every frame. Percentages, except for `mpjpe_mm`."""
    frames, slots = bucket(len(predictions), 1024), bucket(max(len(p[0]) for p in predictions), 4)
    # Padded people are all zeros, which the script's own rule keeps from matching.
    found_px, found_mm = (np.stack([padded(p[i], slots) for p in predictions]) for i in range(2))
    inputs = labels.valid, labels.joints_px, labels.universal_mm, found_px, found_mm
    results = _errors(*(padded(x, frames) for x in inputs))
    matched, relative, absolute = (
        np.asarray(x)[: len(labels.valid)][labels.valid] for x in results
    )
    occluded = labels.occluded[labels.valid][:, :_SCORED]
    scores = {}
    for name, errors_mm in (("relative", relative), ("absolute", absolute)):
        scores[f"{name}_all"] = _summary(np.where(matched[:, None], errors_mm, np.inf), occluded)
        scores[f"{name}_matched"] = _summary(errors_mm[matched], occluded[matched])
        scores[f"{name}_matched"]["mpjpe_mm"] = _mean(errors_mm[matched])
    return scores


@jax.jit
@jax.vmap
def _errors(
    valid: Bool[Array, " person"],
    true_px: Float[Array, "person 17 2"],
    true_mm: Float[Array, "person 17 3"],
    found_px: Float[Array, "slot 17 2"],
    found_mm: Float[Array, "slot 17 3"],
) -> tuple[Bool[Array, " person"], Float[Array, "person 14"], Float[Array, "person 14"]]:
    match = _match(valid, true_px, found_px)
    offset_mm = _retarget(found_mm[match], true_mm) - true_mm
    relative_mm = offset_mm - offset_mm[:, _PELVIS, None]
    relative, absolute = (jnp.linalg.norm(x, axis=-1) for x in (relative_mm, offset_mm))
    return match >= 0, relative[:, :_SCORED], absolute[:, :_SCORED]


def _match(
    valid: Bool[Array, " person"],
    true_px: Float[Array, "person 17 2"],
    found_px: Float[Array, "slot 17 2"],
) -> Int[Array, " person"]:
    """Each labelled person in turn takes the prediction with most joints near theirs, or −1."""
    near = jnp.all(jnp.abs(true_px[:, None] - found_px) < _MATCH_PX, axis=-1)
    votes = jnp.sum((near & jnp.any(found_px != 0, axis=-1))[..., 1:_SCORED], axis=-1)

    def claim(free: Array, votes: Array) -> tuple[Array, Array]:
        match = jnp.where(jnp.any(votes * free), jnp.argmax(votes * free), -1)
        return free & (jnp.arange(len(free)) != match), match

    return jax.lax.scan(claim, jnp.ones(len(found_px), bool), votes * valid[:, None])[1]


def _retarget(
    found_mm: Float[Array, "person 17 3"], true_mm: Float[Array, "person 17 3"]
) -> Float[Array, "person 17 3"]:
    """The predicted bone directions with the true bone lengths."""
    found_bones, true_bones = (x - x[:, np.array(_PARENTS)] for x in (found_mm, true_mm))
    length, true_length = (
        jnp.linalg.norm(x, axis=-1, keepdims=True) for x in (found_bones, true_bones)
    )
    bones = found_bones * true_length / length
    moved = {_PELVIS: found_mm[:, _PELVIS]}
    for joint in _PARENTS_FIRST:
        moved[joint] = moved[_PARENTS[joint]] + bones[:, joint]
    return jnp.stack([moved[joint] for joint in range(17)], axis=1)


def _summary(
    errors_mm: Float[np.ndarray, "pose 14"], occluded: Bool[np.ndarray, "pose 14"]
) -> dict[str, float]:
    return {
        "pck": 100 * _mean(errors_mm < _PCK_MM),
        "auc": 100 * _mean(errors_mm[..., None] < _AUC_THRESHOLDS_MM),
        # The script's occlusion tables, unlike its main one, accept exactly 150 mm.
        "pck_occluded": 100 * _mean(errors_mm[occluded] <= _PCK_MM),
        "pck_visible": 100 * _mean(errors_mm[~occluded] <= _PCK_MM),
    }


def _mean(values: np.ndarray) -> float:
    return float(values.mean(dtype=float)) if values.size else float("nan")
