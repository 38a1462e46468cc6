"""The labels of MuPoTS-3D, as its authors publish them."""

import dataclasses
from pathlib import Path

import numpy as np
import scipy.io
from jaxtyping import Bool, Float

from mp3d_jax.errors import Mp3dError

SEQUENCES = tuple(f"TS{number}" for number in range(1, 21))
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
        """fx, fy, cx, cy, which are not published: a line through the 2D and 3D labels."""
        # Not the spine, whose 2D label is wrong in three sequences.
        pixels, points = self.joints_px[self.valid, :15], self.joints_mm[self.valid, :15]
        (fx, cx), (fy, cy) = (
            np.polyfit((points[..., axis] / points[..., 2]).ravel(), pixels[..., axis].ravel(), 1)
            for axis in (0, 1)
        )
        return float(fx), float(fy), float(cx), float(cy)


def read_sequence(folder: Path, name: str) -> MupotsSequence:
    cells = read_mat(folder / name / "annot.mat")["annotations"]
    occlusion = read_mat(folder / name / "occlusion.mat")["occlusion_labels"]

    def field(key: str) -> np.ndarray:
        return np.array([[cell[key][0, 0].T for cell in row] for row in cells], float)

    return MupotsSequence(
        name=name,
        valid=field("isValidFrame")[..., 0, 0] > 0,
        joints_px=field("annot2"),
        joints_mm=field("annot3"),
        universal_mm=field("univ_annot3"),
        occluded=np.array([[cell[0] > 0 for cell in row] for row in occlusion]),
    )


def read_mat(path: Path) -> dict:
    try:
        with path.open("rb") as file:
            return scipy.io.loadmat(file)
    except (OSError, ValueError, NotImplementedError, scipy.io.matlab.MatReadError) as error:
        raise Mp3dError(
            f"{path} cannot be read as a MATLAB file ({getattr(error, 'strerror', None) or error})."
            " See docs/evaluation.md for the layout."
        ) from error
