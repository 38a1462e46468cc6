"""What 3D datasets of one person on video share: takes, and the photos made from them."""

import abc
import contextlib
import dataclasses
import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from PIL import Image
from scipy.io.matlab import MatReadError

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.files import file_error, reading
from mp3d_jax.io.video import read_video

_FEWEST_JOINTS = 8  # With fewer, the person has walked out of the picture.
_BOX_ROOM = 0.06
_BODY_SHARE_OF_BOX = 0.53
_JPEG_QUALITY = 92
_DAMAGE = (ValueError, LookupError, TypeError, SyntaxError, EOFError, OSError)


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
        last = np.array(self.size_px) - 0.5
        inside = np.all((self.joints_px >= -0.5) & (self.joints_px <= last), axis=-1)
        return inside & (self.joints_camera_m[..., 2] > 0)

    def boxes_xyxy_px(self) -> Float[np.ndarray, "frame 4"]:
        """Roughly what a detector would give, with room for hands and feet."""
        low, high = self.joints_px.min(axis=1), self.joints_px.max(axis=1)
        room = _BOX_ROOM * np.max(high - low, axis=-1, keepdims=True)
        corners = np.clip([low - room, high + room], -0.5, np.array(self.size_px) - 0.5)
        return np.concatenate(corners, axis=-1)

    def pixels(self) -> Iterator[UInt8[np.ndarray, "_height _width 3"]]:
        """The labelled frames. Some published videos end before their labels do."""
        wanted = set(self.numbers.tolist())
        with contextlib.closing(read_video(str(self.video))) as frames:
            for number, (_, pixels) in zip(
                range(max(wanted, default=-1) + 1), frames, strict=False
            ):
                height, width = pixels.shape[:2]
                # Not exact: Human3.6M has two more rows of pixels for some subjects.
                if not np.allclose((width, height), self.size_px, rtol=0.005):
                    raise file_error(
                        self.video,
                        f"is {width}x{height}, but its labels are for {self.size_px[0]}x"
                        f"{self.size_px[1]}. Give the video as it was published.",
                    )
                if number in wanted:
                    yield pixels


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
        for path in paths:
            if not path.is_file():
                raise file_error(path, f"is missing. Set --data, or get it from {self.SOURCE}.")
        return paths

    @contextlib.contextmanager
    def _parsing(self, path: Path) -> Iterator[None]:
        with reading(self.require([path])[0]):
            path.open("rb").close()
        try:
            yield
        except (*_DAMAGE, MatReadError, struct.error, zlib.error) as error:
            problem = f"is damaged, or not as published ({error}). Get it again from {self.SOURCE}."
            raise file_error(path, problem) from error

    def _thinned(self, take: Take) -> Take:
        kept = (take.numbers % self.stride == 0) & (take.in_image().sum(axis=-1) >= _FEWEST_JOINTS)
        for joints in (take.joints_px, take.joints_camera_m):
            kept &= np.isfinite(joints).all(axis=(1, 2))
        return dataclasses.replace(
            take,
            numbers=take.numbers[kept],
            joints_px=take.joints_px[kept].astype(np.float32),
            joints_camera_m=take.joints_camera_m[kept].astype(np.float32),
        )

    def _photos(self, take: Take) -> Iterator[Photo]:
        boxes, labelled = take.boxes_xyxy_px(), take.in_image()
        for i, pixels in enumerate(take.pixels()):
            image, encoded = Image.fromarray(pixels), io.BytesIO()
            image.thumbnail((self.longest_side_px,) * 2, Image.Resampling.BILINEAR)
            image.save(encoded, "JPEG", quality=_JPEG_QUALITY)
            scale = np.divide(image.size, pixels.shape[1::-1])
            low, high = _scaled(boxes[i].reshape(2, 2), scale)
            focal, centre = take.intrinsics_px.reshape(2, 2)
            yield Photo(
                name=f"{take.name}/{take.numbers[i]:06d}",
                encoded=encoded.getvalue(),
                boxes_xyxy_px=np.r_[low, high][None],
                joints_px=_scaled(take.joints_px[i, None], scale),
                labelled=labelled[i, None],
                area_px=np.array([_BODY_SHARE_OF_BOX * np.prod(high - low)], np.float32),
                crowd=np.zeros(1, bool),
                joints_camera_m=take.joints_camera_m[i, None],
                intrinsics_px=np.r_[focal * scale, _scaled(centre, scale)].astype(np.float32),
            )


def _scaled(
    xy_px: Float[np.ndarray, "*point 2"], scale: Float[np.ndarray, "2"]
) -> Float[np.ndarray, "*point 2"]:
    return ((xy_px + 0.5) * scale - 0.5).astype(np.float32)
