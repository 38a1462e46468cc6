"""Human80K's training crops as photos with 3D labels, read in place."""

import dataclasses
import io
from pathlib import Path

import grain
import numpy as np
from PIL import Image

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.human36m import Human36m
from mp3d_jax.datasets.human80k import read_crops, read_joints
from mp3d_jax.datasets.labelling import photo_of
from mp3d_jax.datasets.published import require
from mp3d_jax.datasets.transforms.windows import FAR_AHEAD_M
from mp3d_jax.geometry.skeletons import H36M, Skeleton


@dataclasses.dataclass(frozen=True)
class Human80k:
    folder: str = "human80k"
    actions: tuple[int, ...] = tuple(range(1, 16))

    def skeleton(self, root: Path) -> Skeleton:
        return H36M

    def open(self, root: Path) -> grain.MapDataset[Photo]:
        """All of the training files, the validation part too."""
        rows = []
        for action in self.actions:
            in_3d, in_2d, crops = (
                require(root / self.folder / kind / _file(action), Human36m.SOURCE)
                for kind in ("GlobalFeatures/GTD3P", "GlobalFeatures/GTD2P", "DenseFeatures/RGB")
            )
            labels = (
                read_joints(in_2d, "validation", 2) - 1,
                read_joints(in_3d, "validation", 3) / 1000,
            )
            rows += [(crops, i, *pair) for i, pair in enumerate(zip(*labels, strict=True))]
        return grain.MapDataset.source(rows).map(lambda row: _photo(*row))


def _file(action: int) -> str:
    return f"ActivitySpecific_{action:02d}.mat"


def _photo(crops: Path, number: int, joints_px: np.ndarray, joints_m: np.ndarray) -> Photo:
    (pixels,) = read_crops("validation", crops, [number])
    image, encoded = Image.fromarray(pixels), io.BytesIO()
    image.save(encoded, "BMP")
    # A crop does not say where in the frame it was.
    ahead_m = joints_m - joints_m[0] + FAR_AHEAD_M
    known = np.ones((1, len(H36M)), bool)
    name = f"{crops.name}/{number}"
    return photo_of(name, encoded.getvalue(), image.size, joints_px[None], known, ahead_m[None])
