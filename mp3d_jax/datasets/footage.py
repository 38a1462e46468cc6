"""What 3D datasets of one person on video share: takes, and the photos made from them."""

import abc
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from PIL import Image

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.labelling import FEWEST_JOINTS, boxes_around, in_image, photo_of, shrunk
from mp3d_jax.datasets.published import require
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.files import file_error
from mp3d_jax.io.media.video import read_video


def video_frames(
    video: Path, size_px: tuple[int, int], numbers: Sequence[int]
) -> Iterator[UInt8[np.ndarray, "_height _width 3"]]:
    """The frames of these numbers, from 0. Some published videos end before their labels do."""
    wanted = set(numbers)
    with contextlib.closing(read_video(str(video))) as frames:
        for number, (_, pixels) in zip(range(max(wanted, default=-1) + 1), frames, strict=False):
            check_size(video, pixels, size_px)
            if number in wanted:
                yield pixels


def check_size(
    path: Path, pixels: UInt8[np.ndarray, "height width 3"], size_px: tuple[int, int]
) -> None:
    height, width = pixels.shape[:2]
    # Not exact: Human3.6M has two more rows of pixels for some subjects.
    if not np.allclose((width, height), size_px, rtol=0.005):
        raise file_error(
            path,
            f"is {width}x{height}, but its labels are for {size_px[0]}x{size_px[1]}. "
            "Give it as it was published.",
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Take:
    """One camera's video of one performance, and the labels of some of its frames."""

    name: str
    video: Path
    size_px: tuple[int, int]
    intrinsics_px: Float[np.ndarray, "4"]
    numbers: Int[np.ndarray, " frame"]
    """Rising, from 0 for the video's first frame."""
    joints_px: Float[np.ndarray, "frame joint 2"]
    joints_camera_m: Float[np.ndarray, "frame joint 3"]

    def in_image(self) -> Bool[np.ndarray, "frame joint"]:
        return in_image(self.joints_px, self.size_px) & (self.joints_camera_m[..., 2] > 0)

    def boxes_xyxy_px(self) -> Float[np.ndarray, "frame 4"]:
        return boxes_around(self.joints_px, np.ones(self.joints_px.shape[:2], bool), self.size_px)

    def pixels(self) -> Iterator[UInt8[np.ndarray, "_height _width 3"]]:
        return video_frames(self.video, self.size_px, self.numbers.tolist())


@dataclasses.dataclass(frozen=True)
class Footage(abc.ABC):
    """A reader of 3D photos, which also gives the labels without opening a video."""

    JOINTS: ClassVar[Skeleton]
    SOURCE: ClassVar[str]
    """Where to get the files."""

    folder: str
    """Holds S1, S2..., within the data folder."""
    subjects: tuple[int, ...]
    stride: int = 5
    """Keep one frame in this many."""
    longest_side_px: int = 1024
    """Larger frames are shrunk to this when they are stored as photos."""

    def __post_init__(self) -> None:
        if not self.subjects or len(set(self.subjects)) < len(self.subjects):
            raise Mp3dError(f"The subjects are {self.subjects}. Give at least one, and each once.")
        if min(self.stride, self.longest_side_px) < 1:
            raise Mp3dError(f"{self} keeps nothing. Make stride and longest-side-px 1 or more.")

    @abc.abstractmethod
    def index_files(self, root: Path) -> list[Path]: ...

    @abc.abstractmethod
    def _whole_takes(self, root: Path) -> Iterator[Take]: ...

    def skeleton(self, root: Path) -> Skeleton:
        return self.JOINTS

    def takes(self, root: Path) -> list[Take]:
        """With every `stride`th frame, if the person is in it."""
        return [self._thinned(take) for take in self._whole_takes(root)]

    def read(self, root: Path) -> Iterator[Photo]:
        takes = self.takes(root)
        self.require([take.video for take in takes])  # Now, and not after hours of decoding.
        for take in takes:
            yield from self._photos(take)

    def require(self, paths: list[Path]) -> list[Path]:
        return [require(path, self.SOURCE) for path in paths]

    def _thinned(self, take: Take) -> Take:
        kept = (take.numbers % self.stride == 0) & (take.in_image().sum(axis=-1) >= FEWEST_JOINTS)
        for joints in (take.joints_px, take.joints_camera_m):
            kept &= np.isfinite(joints).all(axis=(1, 2))
        return dataclasses.replace(
            take,
            numbers=take.numbers[kept],
            joints_px=take.joints_px[kept].astype(np.float32),
            joints_camera_m=take.joints_camera_m[kept].astype(np.float32),
        )

    def _photos(self, take: Take) -> Iterator[Photo]:
        for i, pixels in enumerate(take.pixels()):
            name, camera_m = f"{take.name}/{take.numbers[i]:06d}", take.joints_camera_m[i, None]
            labels = take.joints_px[i, None], camera_m[..., 2] > 0, camera_m, take.intrinsics_px
            photo = photo_of(name, b"", take.size_px, *labels)
            yield shrunk(photo, self.longest_side_px, Image.fromarray(pixels))
