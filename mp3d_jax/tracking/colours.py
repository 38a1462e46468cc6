"""What a person wears, as a few colours."""

import functools

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from mp3d_jax.geometry.skeletons import Skeleton

_SIDES = ("left", "right")
_PARTS = (
    [(f"{a}_shoulder", f"{b}_hip") for a in _SIDES for b in _SIDES],
    *(
        [(f"{side}_{near}", f"{side}_{far}") for side in _SIDES]
        for near, far in (
            ("shoulder", "elbow"),
            ("elbow", "wrist"),
            ("hip", "knee"),
            ("knee", "ankle"),
        )
    ),
)
PARTS = len(_PARTS)
_ALONG = np.linspace(0.2, 0.8, 7)[:, None]
# Of the logarithms of R, G and B. Shade and exposure move only the first, so it counts for less.
_AXES = np.array([[0.2, 0.2, 0.2], [1, -1, 0], [0.5, 0.5, -1]]).T
_BLACK = 24.0
_SAME_SD, _STRANGER_SD = 0.06, 0.22
_HIDDEN_CHANCE = 0.12
"""That a part shows something in front of it, or the background."""
_PART_WORTH = np.array([1.0, 0.5, 0.3, 0.7, 0.5]) * 0.7


def body_colours(
    pixels: UInt8[np.ndarray, "height width 3"],
    xy_px: Float[np.ndarray, "person joint 2"],
    confidence: Float[np.ndarray, "person joint"],
    skeleton: Skeleton,
) -> Float[np.ndarray, "person part 4"]:
    """The median colour along the torso, the upper arms, forearms, thighs and shins.

    Each is a lightness, two hues, and how surely the part was seen.
    """
    (near, far), known = _lines(skeleton)
    shape = len(xy_px), PARTS, known.shape[1] * len(_ALONG)
    points = xy_px[:, near, None] * (1 - _ALONG) + xy_px[:, far, None] * _ALONG
    points = np.clip(np.rint(np.nan_to_num(points)), 0, np.array(pixels.shape[1::-1]) - 1)
    x, y = np.moveaxis(points.reshape(*shape, 2).astype(int), -1, 0)
    shades = np.log(pixels[y, x] + _BLACK) @ _AXES
    sure = np.sqrt(confidence[:, near] * confidence[:, far]) * known
    weights = ((sure + 1e-6) * known).repeat(len(_ALONG), -1).astype(float)
    medians = _median(np.moveaxis(shades, 2, 0), np.moveaxis(weights, 2, 0)[..., None])
    sure = sure.sum(-1, keepdims=True) / np.maximum(known.sum(-1, keepdims=True), 1)
    return (np.concatenate([medians, sure], -1) * known.any(-1, keepdims=True)).astype(np.float32)


@functools.cache
def _lines(
    skeleton: Skeleton,
) -> tuple[Int[np.ndarray, "2 part line"], Bool[np.ndarray, "part line"]]:
    """The joints at the ends of each part's lines, padded, and which lines the skeleton has."""
    ends = np.zeros((2, PARTS, max(map(len, _PARTS))), int)
    for part, lines in enumerate(_PARTS):
        for i, line in enumerate(lines):
            if set(line) <= set(skeleton.joints):
                ends[:, part, i] = skeleton.indices(*line)
    return ends, ends[0] != ends[1]


def _median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the first axis. NumPy's weighted quantile loops over the others in Python."""
    columns = values.reshape(len(values), -1)
    order, each = np.argsort(columns, axis=0), np.arange(columns.shape[1])
    sums = np.broadcast_to(weights, values.shape).reshape(columns.shape)[order, each].cumsum(axis=0)
    middle = order[np.argmax(sums >= sums[-1] / 2, axis=0), each]
    return columns[middle, each].reshape(values.shape[1:])


def typical_colours(colours: Float[np.ndarray, "frame part 4"]) -> Float[np.ndarray, "part 4"]:
    """One person's, over several frames. A median, since others pass in front."""
    shades, sure = colours[..., :3], colours[..., 3:]
    return np.hstack([_median(shades, sure), np.minimum(sure.sum(axis=0), 1)])


def colour_cost(
    a: Float[np.ndarray, "*#batch part 4"], b: Float[np.ndarray, "*#batch part 4"]
) -> Float[np.ndarray, "*batch"]:
    """The log-odds against one person; 0 where there is nothing to compare."""
    squares = np.sum((a[..., :3] - b[..., :3]) ** 2, axis=-1)
    same, stranger = (
        (1 + squares / (4 * sd**2)) ** -3.5 / sd**3 for sd in (_SAME_SD, _STRANGER_SD)
    )
    odds = _HIDDEN_CHANCE + (1 - _HIDDEN_CHANCE) * same / stranger
    cost = -(np.log(odds) * np.sqrt(a[..., 3] * b[..., 3])) @ _PART_WORTH
    # Teams dress alike, so a match proves less than a mismatch.
    return np.asarray(np.maximum(cost, cost / 2))
