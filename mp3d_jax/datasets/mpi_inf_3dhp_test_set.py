"""The test set of MPI-INF-3DHP (Mehta et al., 2017), as its authors publish it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.datasets.matlab import read_mat
from mp3d_jax.datasets.mpi_inf_3dhp import MpiInf3dhp
from mp3d_jax.datasets.published import parsing

SIZES_PX = {f"TS{n}": (2048, 2048) if n <= 4 else (1920, 1080) for n in range(1, 7)}
ACTIVITIES = (
    "Standing/Walking",
    "Exercising",
    "Sitting",
    "Reaching/Crouching",
    "On The Floor",
    "Sports",
    "Miscellaneous",
)


class ValidFrames(NamedTuple):
    """Joints are in the order of `skeletons.MUPOTS`."""

    numbers: Int[np.ndarray, " frame"]
    """From 0, although the images count from 1."""
    activities: list[str]
    joints_px: Float[np.ndarray, "frame 17 2"]
    joints_mm: Float[np.ndarray, "frame 17 3"]
    universal_mm: Float[np.ndarray, "frame 17 3"]


def read_valid_frames(folder: Path, name: str) -> ValidFrames:
    with parsing(path := folder / name / "annot_data.mat", MpiInf3dhp.SOURCE):
        stored = read_mat(path)
        numbers = np.flatnonzero(stored["valid_frame"])
        activities = np.ravel(stored["activity_annotation"])[numbers].astype(int)
        joints = (
            stored[key].T[numbers].reshape(len(numbers), 17, axes).astype(float)
            for key, axes in (("annot2", 2), ("annot3", 3), ("univ_annot3", 3))
        )
        return ValidFrames(numbers, [ACTIVITIES[i - 1] for i in activities], *joints)
