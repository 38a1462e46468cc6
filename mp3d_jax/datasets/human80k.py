"""Human80K (Ionescu et al., 2014): crops from Human3.6M, in one MATLAB file for each action."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import h5py
import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.datasets.human36m import Human36m
from mp3d_jax.datasets.matlab import read_mat
from mp3d_jax.datasets.published import parsing
from mp3d_jax.io.files import file_error
from mp3d_jax.io.media.pixels import as_rgb

Split = Literal["validation", "test"]
_AS_H36M = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]
_VARIABLES = {"validation": "Ftrain", "test": "Ftest"}


class Action(NamedTuple):
    """Joints are in the order of `skeletons.H36M`."""

    images: str
    """The file of crops, within the dataset's folder."""
    numbers: Int[np.ndarray, " crop"]
    """Rows of that file, from 0."""
    sizes_px: Float[np.ndarray, "crop 2"]
    """NaN without that file."""
    joints_px: Float[np.ndarray, "crop 17 2"]
    """NaN without the file of 2D joints."""
    joints_mm: Float[np.ndarray, "crop 17 3"]


def read_action(folder: Path, number: int, split: Split) -> Action:
    """Actions count from 1 to 15. The validation split is a part of the training files."""
    name = f"ActivitySpecific_{number:02d}.mat"
    joints_mm = read_joints(folder / "GlobalFeatures/GTD3P" / name, split, 3)
    numbers = np.arange(len(joints_mm))
    if split == "validation":
        with parsing(path := folder / "human36m_big.mat", Human36m.SOURCE):
            rows = read_mat(path, "METADATA", simplify_cells=True)["METADATA"]["val_indx"]
            numbers = numbers[np.unique(rows[number - 1]).astype(int) - 1]
    joints_px, sizes_px = np.full((len(numbers), 17, 2), np.nan), np.full((len(numbers), 2), np.nan)
    if (path := folder / "GlobalFeatures/GTD2P" / name).exists():
        with parsing(path, Human36m.SOURCE):
            joints_px = read_joints(path, split, 2)[numbers] - 1
    if (path := folder / (images := f"DenseFeatures/RGB/{name}")).exists():
        sizes_px[:] = [crop.shape[1:] for crop in _crops(split, path, numbers.tolist())]
    return Action(images, numbers, sizes_px, joints_px, joints_mm[numbers])


def read_crops(split: Split, path: Path, numbers: Sequence[int]) -> Iterator[np.ndarray]:
    return (as_rgb(crop[()].T) for crop in _crops(split, path, numbers))


def _crops(split: Split, path: Path, numbers: Sequence[int]) -> Iterator[h5py.Dataset]:
    """One at a time, since a file holds gigabytes."""
    with parsing(path, Human36m.SOURCE), h5py.File(path) as file:
        for reference in file[_VARIABLES[split]][()].ravel()[numbers]:
            yield file[reference]


def read_joints(path: Path, split: Split, axes: int) -> Float[np.ndarray, "crop 17 axis"]:
    with parsing(path, Human36m.SOURCE):
        stored = read_mat(path, _VARIABLES[split]).get(_VARIABLES[split], np.empty(0))
        if not stored.any():
            problem = f"has no labels in {_VARIABLES[split]}. Those of the test set are withheld."
            raise file_error(path, problem)
        return stored.reshape(len(stored), 32, axes)[:, _AS_H36M].astype(float)
