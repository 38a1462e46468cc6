"""Pasting a second person into a crop, so that the network learns whose limbs to ignore."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from mp3d_jax.datasets.person_crops import Example
from mp3d_jax.geometry.skeletons import Skeleton

_TORSO = ("left_shoulder", "right_shoulder", "right_hip", "left_hip")
_LIMB_RADIUS = 0.075
"""As a share of the root of the person's area."""


def with_neighbour(
    example: Example, other: Example, skeleton: Skeleton, rng: np.random.Generator
) -> Example:
    """`other` stands in front, to one side. The labels stay those of `example`."""
    crop = Image.fromarray(np.ascontiguousarray(example["crop"]))
    aside = rng.choice([-1, 1]) * rng.uniform(0.3, 0.7) * example["box_size_px"][0]
    corner = round(aside), round(rng.normal(0.05, 0.12) * crop.height)
    crop.paste(Image.fromarray(other["crop"]), corner, _outline(other, skeleton))
    return example | {"crop": np.asarray(crop)}


def _outline(example: Example, skeleton: Skeleton) -> Image.Image:
    """Few datasets have masks, so this is drawn around the joints."""
    mask = Image.new("L", example["crop"].shape[1::-1])
    draw, xy, present = ImageDraw.Draw(mask), example["xy_crop_px"], example["present"]
    radius = _LIMB_RADIUS * float(np.sqrt(example["area_px"]))
    for a, b in skeleton.bones:
        if present[a] and present[b]:
            draw.line(xy[[a, b]].ravel().tolist(), 255, round(2 * radius))
    for point in xy[present]:
        draw.circle(point.tolist(), 1.3 * radius, 255)
    torso = [skeleton.joints.index(name) for name in _TORSO if name in skeleton.joints]
    if present[torso].sum() > 2:
        draw.polygon(xy[torso][present[torso]].ravel().tolist(), 255)
    return mask.filter(ImageFilter.BoxBlur(1.5))
