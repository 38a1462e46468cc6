"""Leeds Sports Pose, original or extended: one labelled person a photo, with neck and head top."""

import dataclasses
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.io
from jaxtyping import Float
from PIL import Image

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.geometry.skeletons import LSP, Skeleton

_FEWEST_JOINTS = 8  # With fewer, the joints say too little about the person's box.


@dataclasses.dataclass(frozen=True)
class Lsp:
    folder: str
    """Holds `joints.mat` and `images/`, within the data folder."""

    def index_files(self, root: Path) -> list[Path]:
        return [root / self.folder / "joints.mat"]

    def skeleton(self, root: Path) -> Skeleton:
        return LSP

    def read(self, root: Path) -> Iterator[Photo]:
        stored = scipy.io.loadmat(self.index_files(root)[0])["joints"].astype(np.float32)
        extended = stored.shape[0] == len(LSP)
        people = stored.transpose(2, 0, 1) if extended else stored.T
        for number, person in enumerate(people, start=1):
            name = f"im{number:05d}.jpg" if extended else f"im{number:04d}.jpg"
            encoded = (root / self.folder / "images" / name).read_bytes()
            size = np.array(Image.open(io.BytesIO(encoded)).size)
            joints = person[:, :2]
            # The original set also places hidden joints; the extended one leaves them anywhere.
            labelled = np.all((joints > 0) & (joints < size), axis=-1)
            if extended:
                labelled &= person[:, 2] == 1
            if labelled.sum() < _FEWEST_JOINTS:
                continue
            box = _box_around(joints[labelled], size)
            yield Photo(
                name=name,
                encoded=encoded,
                boxes_xyxy_px=box[None],
                joints_px=joints[None] - 0.5,
                labelled=labelled[None],
                area_px=0.53 * np.prod(box[2:] - box[:2])[None],
                crowd=np.zeros(1, bool),
            )


def _box_around(
    joints_px: Float[np.ndarray, "joint 2"], size: np.ndarray
) -> Float[np.ndarray, "4"]:
    """Roughly the box that a detector would give, with room for hands and feet."""
    low, high = joints_px.min(axis=0), joints_px.max(axis=0)
    room = 0.06 * np.max(high - low)
    return np.concatenate([np.maximum(low - room, 0), np.minimum(high + room, size)]).astype("f4")
