"""Leeds Sports Pose, original or extended: one labelled person a photo, with neck and head top."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.io

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.labelling import photo_of, read_image
from mp3d_jax.datasets.published import parsing, require
from mp3d_jax.geometry.skeletons import LSP, Skeleton

_SOURCE = "sam.johnson.io/research (lsp.html and lspet.html)"


@dataclasses.dataclass(frozen=True)
class Lsp:
    folder: str
    """Holds `joints.mat` and `images/`, within the data folder."""

    def index_files(self, root: Path) -> list[Path]:
        return [require(root / self.folder / "joints.mat", _SOURCE)]

    def skeleton(self, root: Path) -> Skeleton:
        return LSP

    def read(self, root: Path) -> Iterator[Photo]:
        (path,) = self.index_files(root)
        with parsing(path, _SOURCE):
            stored = scipy.io.loadmat(path)["joints"].astype(np.float32)
            extended = stored.shape[0] == len(LSP)
            people = stored.transpose(2, 0, 1) if extended else stored.T
            if people.shape[1:] != (len(LSP), 3):
                raise ValueError(f"its joints have the shape {stored.shape}")
        for number, person in enumerate(people, start=1):
            name = f"im{number:05d}.jpg" if extended else f"im{number:04d}.jpg"
            encoded, size = read_image(root / self.folder / "images" / name, _SOURCE)
            # The original set also places hidden joints; the extended one leaves them anywhere.
            known = np.all((person[:, :2] > 0) & (person[:, :2] < size), axis=-1)
            if extended:
                known &= person[:, 2] == 1
            photo = photo_of(name, encoded, size, person[None, :, :2] - 0.5, known[None])
            if photo.labelled.any():
                yield photo
