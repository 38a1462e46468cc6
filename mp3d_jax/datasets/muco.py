"""MuCo-3DHP (Mehta et al., 2018): composites of several people from MPI-INF-3DHP."""

import collections
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.io
from jaxtyping import Float

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.labelling import photo_of, read_image, shrunk
from mp3d_jax.datasets.published import files_under, parsing, require
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import MUPOTS, Skeleton
from mp3d_jax.io.files import file_error, read_json

_SOURCE = "vcai.mpi-inf.mpg.de/projects/SingleShotMultiPerson"
_MOON = "github.com/mks0601/3DMPPE_POSENET_RELEASE"


class _Composite(NamedTuple):
    image: Path
    joints_px: Float[np.ndarray, "person joint 2"]
    joints_camera_m: Float[np.ndarray, "person joint 3"]
    intrinsics_px: Float[np.ndarray, "4"]


@dataclasses.dataclass(frozen=True)
class Muco:
    annotations: str
    """Within the data folder: Moon's `MuCo-3DHP.json`, or a folder that holds the authors'
    `chunk_*_annot.mat` at any depth. Images are found relative to the file that names them."""
    longest_side_px: int = 1024
    """Larger composites are shrunk to this when they are stored."""

    def __post_init__(self) -> None:
        if self.longest_side_px < 1:
            raise Mp3dError(f"{self} keeps nothing. Make longest-side-px 1 or more.")

    def index_files(self, root: Path) -> list[Path]:
        path = root / self.annotations
        if path.suffix.lower() == ".json":
            return [require(path, _MOON)]
        # The authors' script also leaves its own notes there, in sampled_dataset_info.mat.
        chunks = [p for p in files_under(path, (".mat",), _SOURCE) if p.stem.endswith("annot")]
        if not chunks:
            raise file_error(path, f"holds no chunk_*_annot.mat. Make them as {_SOURCE} says.")
        return chunks

    def skeleton(self, root: Path) -> Skeleton:
        return MUPOTS

    def read(self, root: Path) -> Iterator[Photo]:
        for path in self.index_files(root):
            parse, source = (_moons, _MOON) if path.suffix.lower() == ".json" else (_chunk, _SOURCE)
            for image, xy_px, camera_m, intrinsics in parse(path):
                encoded, size = read_image(image, source)
                name = Path(*image.parts[len(root.parts) :]).as_posix()
                known = camera_m[..., 2] > 0
                photo = photo_of(name, encoded, size, xy_px, known, camera_m, intrinsics)
                yield shrunk(photo, self.longest_side_px)


def fit_camera(
    xy_px: Float[np.ndarray, "person joint 2"], joints_root_m: Float[np.ndarray, "person joint 3"]
) -> tuple[Float[np.ndarray, "person joint 3"], Float[np.ndarray, "4"]]:
    """The places and the intrinsics under which the poses project to the pixels.

    u (Z + tz) = fx X + cx Z + (fx tx + cx tz) is linear once the last term is one unknown.
    """
    people, joints = xy_px.shape[:2]
    design = np.zeros((people, joints, 2, 4 + 3 * people))
    for axis in range(2):
        design[..., axis, axis] = joints_root_m[..., axis]
        design[..., axis, 2 + axis] = joints_root_m[..., 2]
        for person in range(people):
            design[person, :, axis, 4 + 3 * person + axis] = 1
            design[person, :, axis, 6 + 3 * person] = -xy_px[person, :, axis]
    target = xy_px * joints_root_m[..., 2:]
    solution = np.linalg.lstsq(design.reshape(target.size, -1), target.ravel())[0]
    intrinsics, places = solution[:4], solution[4:].reshape(people, 3)
    places[:, :2] = (places[:, :2] - intrinsics[2:] * places[:, 2:]) / intrinsics[:2]
    return joints_root_m + places[:, None], intrinsics


def _chunk(path: Path) -> list[_Composite]:
    """A chunk has no camera, and its poses are about the pelvis, at a standard body size."""
    with parsing(path, _SOURCE):
        stored = scipy.io.loadmat(path)
        names = [str(name.item()) for name in stored["img_names"].ravel()]
        # MATLAB drops trailing axes of length 1. Hands and toes may follow the 17 joints.
        pixels, poses_mm = (
            x.reshape(*x.shape[:2], -1, len(names)).T[:, :, : len(MUPOTS)].astype(float)
            for x in (stored["joint_loc2"], stored["joint_loc3"])
        )
        return [
            _Composite(path.parent / name, xy_px, *fit_camera(xy_px, pose_mm / 1000))
            for name, xy_px, pose_mm in zip(names, pixels, poses_mm, strict=True)
        ]


def _moons(path: Path) -> list[_Composite]:
    stored = read_json(path)
    by_image: dict[int, list[dict]] = collections.defaultdict(list)

    def joints(image: dict, key: str, axes: int) -> np.ndarray:
        people = [person[key][: len(MUPOTS)] for person in by_image[image["id"]]]
        return np.asarray_chkfinite(people, float).reshape(len(people), len(MUPOTS), axes)

    with parsing(path, _MOON):
        for person in stored["annotations"]:
            by_image[person["image_id"]].append(person)
        return [
            _Composite(
                path.parent / image["file_name"],
                joints(image, "keypoints_img", 2),
                joints(image, "keypoints_cam", 3) / 1000,
                np.asarray_chkfinite([image["f"], image["c"]], float).reshape(4),
            )
            for image in stored["images"]
        ]
