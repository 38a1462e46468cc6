"""Generated photos of stick figures, to try the training out without any data."""

import dataclasses
import io

import grain
import numpy as np
from PIL import Image, ImageDraw

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.geometry.skeletons import COCO

# From the nose down, as (x, y) of the left joint in heights. Figures face the camera.
_PAIRS = [
    (0.03, -0.45),
    (0.07, -0.43),
    (0.13, -0.3),
    (0.2, -0.13),
    (0.24, 0.03),
    (0.08, 0.03),
    (0.1, 0.27),
    (0.12, 0.5),
]
_POSE = np.array([(0, -0.41), *((side * x, y) for x, y in _PAIRS for side in (1, -1))])
_LOOSENESS = np.array([0.005] * 5 + [0.01, 0.01, 0.03, 0.03, 0.05, 0.05] * 2)[:, None]
_SIZE_PX = (160, 120)


@dataclasses.dataclass(frozen=True)
class StickFigures:
    """Up to two in a photo, with COCO's joints. Some photos have nobody."""

    photos: int
    seed: int = 0

    def open(self) -> grain.MapDataset[Photo]:
        return grain.MapDataset.range(self.photos).map(self.photo)

    def sizes(self) -> np.ndarray:
        return np.tile(_SIZE_PX, (self.photos, 1))

    def photo(self, index: int) -> Photo:
        rng = np.random.default_rng([self.seed, index])
        backdrop = Image.fromarray(rng.integers(0, 110, (4, 5, 3), np.uint8))
        image = backdrop.resize(_SIZE_PX, Image.Resampling.BILINEAR)
        count = rng.choice(3, p=[0.1, 0.4, 0.5])
        heights = rng.uniform(55, 95, (count, 1, 1))
        halves = rng.permutation(2)[:count, None] * [80, 0]
        centres = halves + rng.uniform([32, 54], [48, 62], (count, 2))
        joints = centres[:, None] + heights * rng.normal(_POSE, _LOOSENESS, (count, len(COCO), 2))
        draw = ImageDraw.Draw(image)
        for figure in np.rint(joints):
            for a, b in COCO.bones:
                # The colour goes with the part and not the side, so that flipping keeps it true.
                part = (max(a, b) + 1) // 2
                colour = tuple(255 if part >> bit & 1 else 130 for bit in range(3))
                draw.line(figure[[a, b]].ravel().tolist(), colour, width=3)
        encoded = io.BytesIO()
        image.save(encoded, "PNG", compress_level=1)
        low, high = joints.min(axis=1) - 3, joints.max(axis=1) + 3
        return Photo(
            name=f"{index}.png",
            encoded=encoded.getvalue(),
            boxes_xyxy_px=np.hstack([low, high]).astype(np.float32),
            joints_px=joints.astype(np.float32),
            labelled=np.ones((count, len(COCO)), bool),
            area_px=(0.53 * np.prod(high - low, axis=1)).astype(np.float32),
            crowd=np.zeros(count, bool),
        )
