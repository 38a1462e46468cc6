"""The training set of MPI-INF-3DHP (Mehta et al., 2017), as its authors publish it."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np
import scipy.io

from mp3d_jax.datasets.footage import Footage, Take
from mp3d_jax.datasets.published import parsing
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import MUPOTS, Skeleton

_LABELS, _CALIBRATION = "annot.mat", "camera.calibration"
_STORED_JOINTS, _CAMERAS = 28, 14
_AS_MUPOTS = [7, 5, 14, 15, 16, 9, 10, 11, 23, 24, 25, 18, 19, 20, 4, 3, 6]


@dataclasses.dataclass(frozen=True)
class MpiInf3dhp(Footage):
    JOINTS: ClassVar[Skeleton] = MUPOTS
    SOURCE: ClassVar[str] = "vcai.mpi-inf.mpg.de/3dhp-dataset"

    cameras: tuple[int, ...] = (0, 1, 2, 4, 5, 6, 7, 8)
    """By default the usual eight."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < len(self.cameras) == len(set(self.cameras) & set(range(_CAMERAS))):
            raise Mp3dError(f"The cameras are {self.cameras}. Give some of 0 to 13, each once.")

    def index_files(self, root: Path) -> list[Path]:
        folders = [root / self.folder / sequence for sequence in self._sequences()]
        return self.require([f / name for f in folders for name in (_LABELS, _CALIBRATION)])

    def _sequences(self) -> list[str]:
        return [f"S{subject}/Seq{number}" for subject in self.subjects for number in (1, 2)]

    def _whole_takes(self, root: Path) -> Iterator[Take]:
        for sequence in self._sequences():
            folder = root / self.folder / sequence
            with parsing(folder / _CALIBRATION, self.SOURCE):
                blocks = _camera_blocks((folder / _CALIBRATION).read_text("utf-8-sig"))
                lenses = [_lens(blocks[camera]) for camera in self.cameras]
            with parsing(folder / _LABELS, self.SOURCE), (folder / _LABELS).open("rb") as file:
                stored = scipy.io.loadmat(file, variable_names=["annot2", "annot3"])
                labels = [_joints(stored, camera) for camera in self.cameras]
            for camera, lens, joints in zip(self.cameras, lenses, labels, strict=True):
                video = folder / "imageSequence" / f"video_{camera}.avi"
                numbers = np.arange(len(joints[0]))
                yield Take(f"{sequence}/{video.stem}", video, *lens, numbers, *joints)


def _camera_blocks(text: str) -> dict[int, dict[str, list[str]]]:
    """After a header, each camera has a line `name N` and then lines `KEY VALUES...`."""
    blocks: dict[int, dict[str, list[str]]] = {}
    block: dict[str, list[str]] = {}
    for key, *values in filter(None, map(str.split, text.splitlines())):
        if key == "name":
            block = blocks[int(values[0])] = {}
        block[key] = values
    return blocks


def _lens(block: dict[str, list[str]]) -> tuple[tuple[int, int], np.ndarray]:
    width, height = map(int, block["size"])
    matrix = np.array(block["intrinsic"], float).reshape(4, 4)
    return (width, height), matrix[[0, 1, 0, 1], [0, 1, 2, 2]]


def _joints(stored: dict, camera: int) -> tuple[np.ndarray, np.ndarray]:
    """Pixels and true metres. `univ_annot3` is rescaled, and would not project to the pixels."""
    xy_px, xyz_mm = (np.asarray(stored[k].ravel()[camera], float) for k in ("annot2", "annot3"))
    return (
        xy_px.reshape(len(xy_px), _STORED_JOINTS, 2)[:, _AS_MUPOTS],
        xyz_mm.reshape(len(xy_px), _STORED_JOINTS, 3)[:, _AS_MUPOTS] / 1000,
    )
