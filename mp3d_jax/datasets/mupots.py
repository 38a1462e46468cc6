"""The labels of MuPoTS-3D, as its authors publish them."""

import dataclasses
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from mp3d_jax.datasets.matlab import read_mat
from mp3d_jax.datasets.published import parsing

SEQUENCES = tuple(f"TS{number}" for number in range(1, 21))
_SOURCE = "vcai.mpi-inf.mpg.de/projects/SingleShotMultiPerson"
_SQUARE_SEQUENCES = SEQUENCES[:5]


@dataclasses.dataclass(frozen=True, eq=False)
class MupotsSequence:
    """Joints are in the order of `skeletons.MUPOTS`."""

    name: str
    valid: Bool[np.ndarray, "frame person"]
    joints_px: Float[np.ndarray, "frame person 17 2"]
    joints_mm: Float[np.ndarray, "frame person 17 3"]
    universal_mm: Float[np.ndarray, "frame person 17 3"]
    """Rescaled about the pelvis to a standard body size. This is what gets scored."""
    occluded: Bool[np.ndarray, "frame person 17"]

    @property
    def size_px(self) -> tuple[int, int]:
        return (2048, 2048) if self.name in _SQUARE_SEQUENCES else (1920, 1080)

    def intrinsics(self) -> tuple[float, float, float, float]:
        return fitted_intrinsics(self.joints_px[self.valid], self.joints_mm[self.valid])


def read_sequence(folder: Path, name: str) -> MupotsSequence:
    with parsing(path := folder / name / "annot.mat", _SOURCE):
        cells = read_mat(path)["annotations"]
        valid, *joints = (
            np.array([[cell[key][0, 0].T for cell in row] for row in cells], float)
            for key in ("isValidFrame", "annot2", "annot3", "univ_annot3")
        )
    with parsing(path := folder / name / "occlusion.mat", _SOURCE):
        flags = [[cell[0] > 0 for cell in row] for row in read_mat(path)["occlusion_labels"]]
        occluded = np.reshape(flags, (*cells.shape, 17))
    return MupotsSequence(name, valid[..., 0, 0] > 0, joints[0], joints[1], joints[2], occluded)


def fitted_intrinsics(
    joints_px: Float[np.ndarray, "pose 17 2"], joints_mm: Float[np.ndarray, "pose 17 3"]
) -> tuple[float, float, float, float]:
    """fx, fy, cx, cy, which are not published: a line through the 2D and 3D labels."""
    # Not the spine, whose 2D label is wrong in three sequences.
    pixels, points = joints_px[:, :15], joints_mm[:, :15]
    (fx, cx), (fy, cy) = (
        np.polyfit((points[..., axis] / points[..., 2]).ravel(), pixels[..., axis].ravel(), 1)
        for axis in (0, 1)
    )
    return float(fx), float(fy), float(cx), float(cy)
