"""CMU Panoptic (Joo et al., 2015): the HD cameras, as the authors' toolbox downloads them."""

import dataclasses
import json
import logging
import re
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from PIL import Image

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.footage import check_size, video_frames
from mp3d_jax.datasets.labelling import photo_of, shrunk
from mp3d_jax.datasets.published import files_under, parsing, require
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import PANOPTIC, Skeleton
from mp3d_jax.io.files import file_error, read_json

SOURCE = "domedb.perception.cs.cmu.edu"
_POSES = ("hdPose3d_stage1_coco19", "hdPose3d_stage1")
"""Some early sequences have only the second, with 15 joints."""
_FRAME = re.compile(r"(?:^|/)body3DScene_(\d+)\.json$")


class Camera(NamedTuple):
    size_px: tuple[int, int]
    R_camera_world: Float[np.ndarray, "3 3"]
    t_camera_m: Float[np.ndarray, "3"]
    intrinsics_px: Float[np.ndarray, "4"]
    """fx, fy, cx, cy."""
    distortion: Float[np.ndarray, "5"]
    """OpenCV's k1, k2, p1, p2, k3."""

    def view(
        self, world_m: Float[np.ndarray, "*point 3"]
    ) -> tuple[Float[np.ndarray, "*point 2"], Float[np.ndarray, "*point 3"]]:
        """Pixels, and metres in the camera's frame.

        Pixels are NaN behind the camera, and so far aside that the lens's polynomial would fold
        them back into the picture.
        """
        camera_m = world_m @ self.R_camera_world.T + self.t_camera_m
        rays = camera_m[..., :2] / np.where(camera_m[..., 2:] > 0, camera_m[..., 2:], np.nan)
        k1, k2, p1, p2, k3 = self.distortion
        turns = [r.real for r in np.roots([7 * k3, 5 * k2, 3 * k1, 1]) if not r.imag and r.real > 0]
        r2 = np.sum(rays**2, axis=-1, keepdims=True)
        r2 = np.where(r2 < min(turns, default=np.inf), r2, np.nan)
        gain = 1 + r2 * (k1 + r2 * (k2 + r2 * k3)) + 2 * (rays @ [p2, p1])[..., None]
        bent = gain * rays + r2 * [p2, p1]
        return bent * self.intrinsics_px[:2] + self.intrinsics_px[2:], camera_m


class Bodies(NamedTuple):
    """Everyone in the dome in one frame, in the joint order of `skeletons.PANOPTIC`."""

    number: int
    """Of the HD frame, from 0."""
    ids: Int[np.ndarray, " person"]
    joints_world_m: Float[np.ndarray, "person 19 3"]
    """With y down. NaN where a joint was not reconstructed."""
    confidence: Float[np.ndarray, "person 19"]

    def known(self, least_confidence: float = 0.1) -> Bool[np.ndarray, "person 19"]:
        """The default is the toolbox's."""
        return self.confidence > least_confidence


def read_cameras(sequence: Path) -> dict[str, Camera]:
    """The HD cameras of a sequence's folder, by names such as `00_16`."""
    path = _calibration(sequence)
    stored = read_json(path)
    with parsing(path, SOURCE):
        return {
            str(entry["name"]): Camera(
                _size(entry["resolution"]),
                np.asarray_chkfinite(entry["R"], float).reshape(3, 3),
                np.asarray_chkfinite(entry["t"], float).reshape(3) / 100,
                np.asarray_chkfinite(entry["K"], float)[[0, 1, 0, 1], [0, 1, 2, 2]],
                np.asarray_chkfinite(entry["distCoef"], float).reshape(5),
            )
            for entry in stored["cameras"]
            if entry["type"] == "hd"
        }


def read_bodies(sequence: Path, stride: int = 1) -> list[Bodies]:
    """The labelled frames whose number is a multiple of `stride`, in order. It opens no image.

    A few published frames are empty or cut short. They are left out, with a warning.
    """
    frames: dict[int, Bodies] = {}
    faults: list[Mp3dError] = []
    for path in _pose_files(sequence, stride):
        with parsing(path, SOURCE):
            if path.suffix == ".json":
                texts = {path.name: path.read_bytes()}
            else:
                with tarfile.open(path) as archive:
                    texts = {
                        member.name: file.read()
                        for member in archive
                        if _is_kept(member.name, stride) and (file := archive.extractfile(member))
                    }
        for name, text in texts.items():
            try:
                with parsing(path, SOURCE):
                    frames[_number(name)] = _bodies(_number(name), text)
            except Mp3dError as error:
                faults.append(error)
    _report(faults, sum(len(frame.ids) > 0 for frame in frames.values()))
    return [frames[number] for number in sorted(frames)]


def read_frames(
    sequence: Path, camera: str, size_px: tuple[int, int], numbers: Sequence[int]
) -> Iterator[UInt8[np.ndarray, "_height _width 3"]]:
    """The frames of these rising numbers, from `hdImgs` if extracted, or else from the video."""
    source = _pixels_source(sequence, camera)
    if source.is_file():
        yield from video_frames(source, size_px, numbers)
        return
    for number in numbers:
        path = source / f"{camera}_{number:08d}.jpg"
        with parsing(path, SOURCE), Image.open(path) as image:
            pixels = np.asarray(image.convert("RGB"))
        check_size(path, pixels, size_px)
        yield pixels


@dataclasses.dataclass(frozen=True)
class Panoptic:
    folder: str
    """Holds a folder for each sequence, within the data folder."""
    sequences: tuple[str, ...]
    cameras: tuple[str, ...]
    """HD cameras, from 00_00 to 00_30."""
    stride: int = 10
    """Keep one frame in this many."""
    longest_side_px: int = 1024
    """Larger frames are shrunk to this when they are stored as photos."""

    def __post_init__(self) -> None:
        if not all(0 < len(set(names)) == len(names) for names in (self.sequences, self.cameras)):
            raise Mp3dError(f"{self} needs at least one sequence and one camera, and each once.")
        if min(self.stride, self.longest_side_px) < 1:
            raise Mp3dError(f"{self} keeps nothing. Make stride and longest-side-px 1 or more.")

    def index_files(self, root: Path) -> list[Path]:
        folders = [root / self.folder / name for name in self.sequences]
        return [path for f in folders for path in (_calibration(f), *_pose_files(f, self.stride))]

    def skeleton(self, root: Path) -> Skeleton:
        return PANOPTIC

    def read(self, root: Path) -> Iterator[Photo]:
        folders = [root / self.folder / name for name in self.sequences]
        # Every camera is checked now, and not after hours of decoding.
        for sequence, cameras in [(folder, self._cameras(folder)) for folder in folders]:
            # A frame without bodies may be one whose reconstruction failed.
            frames = [bodies for bodies in read_bodies(sequence, self.stride) if len(bodies.ids)]
            for name, camera in cameras.items():
                for bodies, pixels in _with_pixels(sequence, name, camera.size_px, frames):
                    photo = _photo(f"{sequence.name}/{name}/{bodies.number:08d}", bodies, camera)
                    if photo.labelled.any():
                        yield shrunk(photo, self.longest_side_px, Image.fromarray(pixels))

    def _cameras(self, sequence: Path) -> dict[str, Camera]:
        cameras = read_cameras(sequence)
        for name in self.cameras:
            if name not in cameras:
                problem = f"has no HD camera {name}. Choose from: {' '.join(cameras)}"
                raise file_error(_calibration(sequence), problem)
            _pixels_source(sequence, name)
        return {name: cameras[name] for name in self.cameras}


def _with_pixels(
    sequence: Path, camera: str, size_px: tuple[int, int], frames: list[Bodies]
) -> Iterator[tuple[Bodies, np.ndarray]]:
    """A frame whose image is missing or damaged is left out, with a warning."""
    if _pixels_source(sequence, camera).is_file():
        video = read_frames(sequence, camera, size_px, [frame.number for frame in frames])
        yield from zip(frames, video, strict=False)
        return
    faults = []
    for frame in frames:
        try:
            yield frame, next(read_frames(sequence, camera, size_px, [frame.number]))
        except Mp3dError as error:
            faults.append(error)
    _report(faults, len(frames) - len(faults))


def _report(faults: list[Mp3dError], whole: int) -> None:
    """More bad frames than good ones are a bad download, and not a flaw of the dataset."""
    if len(faults) > whole:
        raise faults[0]
    if faults:
        logging.getLogger(__name__).warning(f"Left out {len(faults)} frame(s). First, {faults[0]}")


def _photo(name: str, bodies: Bodies, camera: Camera) -> Photo:
    xy_px, camera_m = camera.view(
        np.where(bodies.known()[..., None], bodies.joints_world_m, np.nan)
    )
    known = np.isfinite(xy_px).all(axis=-1)
    return photo_of(name, b"", camera.size_px, xy_px, known, camera_m, camera.intrinsics_px)


def _size(resolution: object) -> tuple[int, int]:
    width, height = np.array(resolution, np.int32).tolist()
    return int(width), int(height)


def _calibration(sequence: Path) -> Path:
    return require(sequence / f"calibration_{sequence.resolve().name}.json", SOURCE)


def _pixels_source(sequence: Path, camera: str) -> Path:
    images = sequence / "hdImgs" / camera
    return images if images.is_dir() else require(sequence / f"hdVideos/hd_{camera}.mp4", SOURCE)


def _pose_files(sequence: Path, stride: int) -> list[Path]:
    """The frames' files, or the archive of them if it has not been unpacked."""
    for name in _POSES:
        if (sequence / name).is_dir():
            files = files_under(sequence / name, (".json",), SOURCE)
            return [path for path in files if _is_kept(path.name, stride)]
        # A download of labels that do not exist leaves an empty file.
        if (archive := sequence / f"{name}.tar").is_file() and archive.stat().st_size:
            return [archive]
    problem = f"is missing, and so is {_POSES[1]}.tar. Set --data, or get one from {SOURCE}."
    raise file_error(sequence / f"{_POSES[0]}.tar", problem)


def _number(name: str) -> int:
    return int(_FRAME.findall(name)[0])


def _is_kept(name: str, stride: int) -> bool:
    return bool(_FRAME.search(name)) and _number(name) % stride == 0


def _bodies(number: int, text: bytes) -> Bodies:
    bodies = [body for body in json.loads(text)["bodies"] if body["id"] >= 0]  # Else an outlier.
    stored = np.full((len(bodies), len(PANOPTIC), 4), -1.0)
    for joints, body in zip(stored, bodies, strict=True):
        if "joints19" in body:
            joints[:] = np.reshape(body["joints19"], joints.shape)
        else:
            # The first two are the neck and the head, where the 19 have the thorax and the nose.
            joints[2:15] = np.reshape(body["joints15"], (15, 4))[2:]
    found = (stored[..., 3:] >= 0) & np.isfinite(stored).all(axis=-1, keepdims=True)
    world_m = np.where(found, stored[..., :3] / 100, np.nan)
    return Bodies(number, np.array([b["id"] for b in bodies], int), world_m, stored[..., 3])
