"""What a person wears, as a few colours."""

import numpy as np
from jaxtyping import Float, UInt8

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
    colours = np.zeros((len(xy_px), PARTS, 4), np.float32)
    for part, lines in enumerate(_PARTS):
        known = [skeleton.indices(*line) for line in lines if set(line) <= set(skeleton.joints)]
        if not known or not len(xy_px):
            continue
        near, far = np.transpose(known)
        points = xy_px[:, near, None] * (1 - _ALONG) + xy_px[:, far, None] * _ALONG
        points = np.clip(np.rint(np.nan_to_num(points)), 0, np.array(pixels.shape[1::-1]) - 1)
        x, y = points.reshape(len(xy_px), -1, 2).astype(int).transpose(2, 0, 1)
        samples = np.log(pixels[y, x] + _BLACK) @ _AXES
        sure = np.sqrt(confidence[:, near] * confidence[:, far])
        weights = np.broadcast_to(sure.repeat(len(_ALONG), 1)[..., None] + 1e-6, samples.shape)
        colours[:, part, :3] = np.quantile(samples, 0.5, 1, weights=weights, method="inverted_cdf")
        colours[:, part, 3] = sure.mean(axis=1)
    return colours


def typical_colours(colours: Float[np.ndarray, "frame part 4"]) -> Float[np.ndarray, "part 4"]:
    """One person's, over several frames. A median, since others pass in front."""
    shades, sure = colours[..., :3], colours[..., 3:]
    order = np.argsort(shades, axis=0)
    weights = np.take_along_axis(np.broadcast_to(sure, shades.shape), order, 0).cumsum(axis=0)
    middle = np.take_along_axis(order, np.argmax(weights >= weights[-1] / 2, axis=0)[None], 0)
    return np.hstack([np.take_along_axis(shades, middle, 0)[0], np.minimum(sure.sum(axis=0), 1)])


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
