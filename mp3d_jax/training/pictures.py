"""Drawings that show how a network in training is doing."""

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image

from mp3d_jax.viz.canvas import Canvas
from mp3d_jax.viz.skeletons import draw_skeleton

_LABELLED, _FOUND = (70, 220, 110), (255, 80, 160)


def draw_joints(
    pixels: UInt8[np.ndarray, "height width 3"],
    true_xy_px: Float[np.ndarray, "joint 2"],
    labelled: Bool[np.ndarray, " joint"],
    found_xy_px: Float[np.ndarray, "joint 2"],
    found: Bool[np.ndarray, " joint"],
    bones: list[tuple[int, int]],
) -> UInt8[np.ndarray, "height width 3"]:
    """One person's labels in green, under the network's answer in pink."""
    canvas = Canvas(Image.fromarray(pixels))
    for xy_px, shown, colour in ((true_xy_px, labelled, _LABELLED), (found_xy_px, found, _FOUND)):
        # The canvas counts from the image's corner.
        draw_skeleton(canvas, np.where(shown[:, None], xy_px + 0.5, np.nan), bones, colour, 2.0)
    return np.asarray(canvas.finish())
