"""Labelled frames, and their pixels."""

import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float, Int, Shaped

from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation.pose_table import PoseTable
from mp3d_jax.io.files import file_error
from mp3d_jax.io.media.photos import read_photo

Item = TypeVar("Item")
Decoder = Callable[[Path, Sequence[int]], Iterator[np.ndarray]]
"""The images with these rising numbers, from one file that holds many."""

_PHOTOS_PER_CLIP = 256
_MOST_THREADS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Clip:
    """One camera's frames, or a run of unrelated photos. A process works on whole clips."""

    name: str
    numbers: Int[np.ndarray, " frame"]
    """Each frame's place among all of its sequence or list, from 0."""
    files: Sequence[str]
    """Within the dataset's folder: one for each frame, or the one that `decode` reads."""
    rows: Shaped[np.ndarray, " *#frame"]
    """The row of the table that the frames count in: one name, or one for each."""
    size_px: Float[np.ndarray, "*#frame 2"]
    """Width and height of the labelled images; NaN if the labels do not say."""
    people: PoseTable
    intrinsics: tuple[float, ...] | None = None
    decode: Decoder | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def sizes_px(self) -> Float[np.ndarray, "_frame 2"]:
        return np.broadcast_to(self.size_px, (len(self), 2))

    @functools.cached_property
    def frame_names(self) -> Sequence[str]:
        if self.decode is None:
            return self.files
        return [frame_name(self.files[0], int(number)) for number in self.numbers]

    def reduction(self, sizes_px: Any, origin: object) -> Float[np.ndarray, " _frame"]:
        """How many times as large the first frames' labelled images are as these."""
        sizes_px = np.reshape(sizes_px, (-1, 2))
        labelled = self.sizes_px[: len(sizes_px)]
        factors = np.nan_to_num(labelled[:, 0] / sizes_px[:, 0], nan=1)
        # Resizing rounds, and some of Human3.6M's videos have two more rows.
        for i in np.flatnonzero(np.abs(labelled[:, 1] / factors - sizes_px[:, 1]) > 2.5)[:1]:
            ours, theirs = (f"{w:g}x{h:g}" for w, h in (sizes_px[i], labelled[i]))
            raise Mp3dError(
                f"{origin}: {self.frame_names[i]} is {ours}, but its labels are for {theirs}. "
                "Frames may be resized, but not cropped or stretched."
            )
        return factors

    def camera(self, reduction: float = 1.0) -> tuple[float, ...]:
        """fx, fy, cx, cy, in images that are so many times smaller than the labelled ones."""
        if self.intrinsics is None:
            raise Mp3dError(f"The camera of {self.name} is unknown. Leave out --known-intrinsics.")
        fx, fy, cx, cy = np.array(self.intrinsics) / reduction
        shift = (1 / reduction - 1) / 2
        return float(fx), float(fy), float(cx + shift), float(cy + shift)

    def pixels(self, folder: Path, frames: Sequence[int], ahead: int = 16) -> Iterator[np.ndarray]:
        """These frames, rising. Threads decode the next few while the caller works."""
        if self.decode is None:
            jobs = (functools.partial(_photo, folder / self.files[i]) for i in frames)
            return _ahead(jobs, ahead, min(os.cpu_count() or 1, _MOST_THREADS))
        path, numbers = folder / self.files[0], self.numbers[frames].tolist()
        images = self.decode(path, numbers)

        def following(number: int) -> np.ndarray:
            if (image := next(images, None)) is None:
                raise file_error(path, f"ends before frame {number}, which has labels.")
            return image

        return _ahead((functools.partial(following, n) for n in numbers), ahead, threads=1)


def frame_name(video: str, number: int) -> str:
    """A video's frame goes by the name that it would have, extracted into a folder."""
    return f"{video.rpartition('.')[0]}/{number:06d}.jpg"


def photo_clips(files: Sequence[str], sizes_px: np.ndarray, people: PoseTable) -> list[Clip]:
    """Unrelated photos, in runs that processes can share."""
    clips = []
    for start in range(0, len(files), _PHOTOS_PER_CLIP):
        stop = min(start + _PHOTOS_PER_CLIP, len(files))
        frames = np.arange(start, stop), files[start:stop], np.array("all"), sizes_px[start:stop]
        clips.append(Clip(f"photos {start + 1} to {stop}", *frames, people.within(start, stop)))
    return clips


def require_images(clips: Sequence[Clip], folder: Path) -> None:
    """Now, and not after hours of work."""
    paths = [folder / file for clip in clips for file in clip.files]
    if missing := [path for path in paths if not path.is_file()]:
        raise file_error(
            missing[0],
            f"is missing ({len(missing)} of {len(paths)} files are). Give the folder of the "
            "images as --frames (--images for COCO and MPII), or score --poses or --predictions.",
        )


def _photo(path: Path) -> np.ndarray:
    return read_photo(str(path))[0]


def _ahead(jobs: Iterable[Callable[[], Item]], count: int, threads: int) -> Iterator[Item]:
    with ThreadPoolExecutor(threads) as pool:
        coming: collections.deque[Future[Item]] = collections.deque()
        for job in jobs:
            coming.append(pool.submit(job))
            if len(coming) > count:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
