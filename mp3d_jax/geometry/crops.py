"""Cutting one person out of a photo. A crop is described by an affine map between pixel centres."""

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

Affine = Float[np.ndarray, "2 3"]

_OUTSIDE = (124, 116, 104)  # ImageNet's mean colour, which normalises to zero.


def crop_around(
    box_xyxy_px: Float[np.ndarray, "4"], size_px: tuple[int, int], margin: float
) -> tuple[Affine, Float[np.ndarray, "2"]]:
    """`T_image_crop` that centres the box in a crop of (width, height), and its size there."""
    centre, extent = (box_xyxy_px[:2] + box_xyxy_px[2:]) / 2, box_xyxy_px[2:] - box_xyxy_px[:2]
    scale = margin * np.max(np.maximum(extent, 1) / size_px)
    offset = centre - scale * (np.array(size_px) - 1) / 2
    return np.column_stack([scale * np.eye(2), offset]), extent / scale


def transform(T: Affine, xy: Float[np.ndarray, "*batch 2"]) -> Float[np.ndarray, "*batch 2"]:
    return xy @ T[:, :2].T + T[:, 2]


def invert(T: Affine) -> Affine:
    linear = np.linalg.inv(T[:, :2])
    return np.column_stack([linear, -linear @ T[:, 2]])


def cut(
    image: Image.Image, T_image_crop: Affine, size_px: tuple[int, int]
) -> UInt8[np.ndarray, "height width 3"]:
    """Resample an RGB image, averaging blocks of pixels first where the crop shrinks it."""
    # Pillow puts pixel centres at halves.
    linear = T_image_crop[:, :2]
    offset = transform(T_image_crop, np.full(2, -0.5)) + 0.5
    factor = int(np.sqrt(abs(np.linalg.det(linear))) + 0.3)
    if factor > 1:
        corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * size_px @ linear.T + offset
        low = np.clip(corners.min(axis=0) - factor, 0, np.array(image.size) - 1).astype(int)
        high = np.clip(corners.max(axis=0) + 2 * factor, low + 1, image.size).astype(int)
        image = image.reduce(factor, (low[0], low[1], high[0], high[1]))
        linear, offset = linear / factor, (offset - low) / factor
    coefficients = np.column_stack([linear, offset]).ravel().tolist()
    crop = image.transform(
        size_px, Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR, fillcolor=_OUTSIDE
    )
    return np.asarray(crop)
