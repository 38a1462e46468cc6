"""Human3.6M (Ionescu et al., 2014), from its videos, its world-frame poses and `metadata.xml`."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar, NamedTuple
from xml.etree import ElementTree

import cdflib
import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from mp3d_jax.datasets.footage import Footage, Take
from mp3d_jax.datasets.published import parsing
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import H36M, Skeleton

_METADATA = "metadata.xml"
_SUBJECTS, _STORED_JOINTS = 11, 32
_AS_H36M = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]
_SIZES_PX = {
    "54138969": (1000, 1002),
    "55011271": (1000, 1000),
    "58860488": (1000, 1000),
    "60457274": (1000, 1002),
}
_CORRUPT = (11, "Directions")
"""A video of this performance is damaged in the release."""


class Camera(NamedTuple):
    name: str
    R_camera_world: Float[np.ndarray, "3 3"]
    centre_world_m: Float[np.ndarray, "3"]
    intrinsics_px: Float[np.ndarray, "4"]
    distortion: Float[np.ndarray, "5"]

    def view(
        self, world_m: Float[np.ndarray, "*point 3"]
    ) -> tuple[Float[np.ndarray, "*point 2"], Float[np.ndarray, "*point 3"]]:
        """Pixels, and metres in the camera's frame. The distortion is not OpenCV's."""
        camera_m = (world_m - self.centre_world_m) @ self.R_camera_world.T
        rays = camera_m[..., :2] / camera_m[..., 2:]
        k1, k2, k3, p1, p2 = self.distortion
        r2 = np.sum(rays**2, axis=-1, keepdims=True)
        gain = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3 + p2 * rays[..., :1] + p1 * rays[..., 1:]
        bent = gain * rays + r2 * [p2, p1]
        return bent * self.intrinsics_px[:2] + self.intrinsics_px[2:], camera_m


@dataclasses.dataclass(frozen=True)
class Human36m(Footage):
    """The videos run at 50 Hz, so the default stride gives the usual 10 Hz."""

    JOINTS: ClassVar[Skeleton] = H36M
    SOURCE: ClassVar[str] = "vision.imar.ro/human3.6m"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(1 <= subject <= _SUBJECTS for subject in self.subjects):
            raise Mp3dError(f"The subjects are {self.subjects}. Give numbers from 1 to 11.")

    def index_files(self, root: Path) -> list[Path]:
        poses = [path for subject in self.subjects for path in self._pose_files(root, subject)]
        return [root / self.folder / _METADATA, *self.require(poses)]

    def cameras(self, root: Path, subject: int) -> list[Camera]:
        """They were moved between subjects."""
        path, count = root / self.folder / _METADATA, len(_SIZES_PX)
        with parsing(path, self.SOURCE):
            text = ElementTree.parse(path).findtext("w0", "")
            numbers = np.array(text.strip().strip("[]").split(), float)
            places = numbers[: -9 * count].reshape(count, _SUBJECTS, 6)[:, subject - 1]
            lenses = numbers[-9 * count :].reshape(count, 9)
        return [
            Camera(
                name, Rotation.from_euler("XYZ", at[:3]).as_matrix(), at[3:] / 1000, k[:4], k[4:]
            )
            for name, at, k in zip(_SIZES_PX, places, lenses, strict=True)
        ]

    def _pose_files(self, root: Path, subject: int) -> list[Path]:
        path = root / self.folder / _METADATA
        with parsing(path, self.SOURCE):
            rows = ElementTree.parse(path).findall("mapping/tr")
            header, *table = ([cell.text or "" for cell in row] for row in rows)
            # The last rows are not performances, and have no action's number.
            names = [row[header.index(f"S{subject}")] for row in table if row[0].isdigit()]
        return [
            root / self.folder / f"S{subject}" / "MyPoseFeatures" / "D3_Positions" / f"{name}.cdf"
            for name in names
            if not name.startswith("_ALL") and (subject, name) != _CORRUPT
        ]

    def _whole_takes(self, root: Path) -> Iterator[Take]:
        for subject in self.subjects:
            cameras = self.cameras(root, subject)
            for path in self._pose_files(root, subject):
                with parsing(path, self.SOURCE):
                    stored_mm = np.asarray(cdflib.CDF(path).varget("Pose"), float)
                    world_m = stored_mm.reshape(-1, _STORED_JOINTS, 3)[:, _AS_H36M] / 1000
                for camera in cameras:
                    name = f"{path.stem}.{camera.name}"
                    yield Take(
                        f"S{subject}/{name}",
                        root / self.folder / f"S{subject}" / "Videos" / f"{name}.mp4",
                        _SIZES_PX[camera.name],
                        camera.intrinsics_px,
                        np.arange(len(world_m)),
                        *camera.view(world_m),
                    )
