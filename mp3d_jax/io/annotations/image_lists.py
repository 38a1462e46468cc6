"""The images that a file of keypoints or boxes speaks of, and where they really are."""

import contextlib
import dataclasses
import itertools
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.fields import about, frame_index, identifier, side, table
from mp3d_jax.io.files import file_error, read_json, reading
from mp3d_jax.io.media.file_types import PHOTO_SUFFIXES
from mp3d_jax.io.media.metadata import TaggedFocal, video_focal
from mp3d_jax.io.media.photos import read_photo
from mp3d_jax.io.media.reading import natural_key
from mp3d_jax.io.media.video import is_video, read_video

SOURCE_COLUMNS = ("source", "file", "filename", "path", "image", "imagename", "imagepath", "video")
FRAME_COLUMNS = ("frame", "frameindex", "frameidx", "framenumber", "framenum", "frameno", "frameid")


@dataclasses.dataclass(frozen=True)
class Listed:
    """What is known of one image. Most fields are those of `KeypointImage`."""

    source: str
    size_px: tuple[int, int] | None = None
    image_id: int | str | None = None
    index: int | None = None
    time: float | None = None
    one_shot: bool = False
    focal: TaggedFocal | None = None
    ours: bool = False
    """It is from our own export, whose pixels are those that a player shows."""

    def required_size_px(self) -> tuple[int, int]:
        if self.size_px is None:
            raise Mp3dError(
                "does not say how large the images are. Add --image-size WIDTH HEIGHT, or --images "
                "with their folder, their video or their COCO labels."
            )
        return self.size_px

    def of_size(self, size_px: tuple[int, int]) -> "Listed":
        if self.size_px not in (None, size_px):
            stated, real = ("{}x{}".format(*size) for size in (self.required_size_px(), size_px))
            problem = f"is {real}, but is listed as {stated}. Was it resized or turned since?"
            raise file_error(self.source, problem)
        return dataclasses.replace(self, size_px=size_px)

    def in_stored_pixels(self, size_px: tuple[int, int], stretch: tuple[float, float]) -> bool:
        """Whether its coordinates must be stretched, as the frames of an anamorphic video are.

        Other tools read them unstretched. Raises if the listed size is neither of the two.
        """
        stored = tuple(round(side / zoom) for side, zoom in zip(size_px, stretch, strict=True))
        if self.size_px == stored:
            return True
        self.of_size(size_px)
        return self.size_px is None and not self.ours


def is_folder(path: str) -> bool:
    return os.path.isdir(path)  # noqa: PTH112  # Path.is_dir may raise, and takes "" for ".".


def is_labels(images: str | None) -> bool:
    """Whether `--images` is a list of them, and neither a folder nor a video."""
    return images is not None and not is_folder(images) and not is_video(images)


def read_labels(images: str) -> dict[str, Any]:
    document = None if Path(images).suffix.lower() in PHOTO_SUFFIXES else read_json(images)
    if not isinstance(document, dict):
        raise file_error(images, "is no folder, video or COCO labels file. Give --images one.")
    return document


def listed_images(document: Any, *, sized: bool = True) -> dict[str, Listed]:
    """The `images` of COCO labels, by their id as text. Unless `sized`, sizes are optional."""
    listed: dict[str, Listed] = {}
    for i, image in enumerate(table(document, "images")):
        with about(f"images[{i}]"):
            image_id = identifier(image, "id")
            if (key := str(image_id)) in listed:
                raise Mp3dError(f"id {key} is used twice. Give each image its own.")
            stated = sized or image.get("width") or image.get("height")
            size_px = (side(image, "width"), side(image, "height")) if stated else None
            listed[key] = Listed(str(image.get("file_name") or key), size_px, image_id)
    return listed


def images_of_results(results: list[dict[str, Any]]) -> dict[str, Listed]:
    """Those that COCO results name, in the natural order of their ids."""
    listed: dict[str, Listed] = {}
    for i, result in enumerate(results):
        with about(f"results[{i}]"):
            if (key := str(identifier(result, "image_id"))) not in listed:
                listed[key] = _image_of(result)
    listed = {key: listed[key] for key in in_natural_order(list(listed))}
    # Results pass over a frame with nobody, and only the numbers in the names show the gap.
    numbers = [frame_number(image.source) for image in listed.values() if image.index is None]
    if len(numbers) < len(listed) or not counts_up(numbers):
        return listed
    pairs = zip(listed.items(), numbers, strict=True)
    return {key: dataclasses.replace(image, index=index) for (key, image), index in pairs}


def _image_of(result: dict[str, Any]) -> Listed:
    """An id may be a mere position, as in our own export, so a file's name counts for more."""
    image_id, index = identifier(result, "image_id"), None
    source = str(result.get("file_name") or image_id)
    if result.get("frame_index") is not None and is_video(source):
        index = frame_index(result, "frame_index")
    return Listed(source, image_id=image_id, index=index, ours=index is not None)


def counts_up(numbers: Sequence[int | None], step: int = 1) -> bool:
    """Whether all are known and rise, at least half the time by `step`."""
    steps = [0 if a is None or b is None else b - a for a, b in itertools.pairwise(numbers)]
    return min(steps, default=0) > 0 and 2 * steps.count(step) >= len(steps)


def in_natural_order(names: Sequence[str]) -> list[str]:
    return sorted(names, key=lambda name: ([*map(natural_key, name_parts(name))], name))


def name_parts(name: str) -> tuple[str, ...]:
    """With either kind of slash, and with accents in one form, as macOS has another."""
    return tuple(part for part in re.split(r"[\\/]", _composed(name)) if part not in ("", "."))


def frame_number(name: str) -> int | None:
    """The digits at the end of `12`, `12.jpg` or `frame_000012.png`."""
    digits = re.search(r"(?<![0-9])[0-9]{1,15}$", PureWindowsPath(name).stem)
    return int(digits[0]) if digits else None


def short_name(name: str) -> str:
    """What an id may have in common with a file: `0042.jpg` is 42, and `a.jpg` is a."""
    stem = _composed(Path(name).stem if Path(name).suffix.lower() in PHOTO_SUFFIXES else name)
    return re.sub(r"^(COCO_[a-z]+[0-9]{4}_)?0*(?=[0-9]+$)", "", stem)


def find_photos(names: Sequence[str], folder: str) -> list[str | None]:
    """The file in `folder` that each name means: by its path's end, or else by its short name."""
    with reading(folder):
        files = [path.name for path in Path(folder).iterdir()]
    by_name: dict[str, list[str]] = {}
    for file in files:
        if Path(file).suffix.lower() in PHOTO_SUFFIXES and not file.startswith("."):
            for key in {_composed(file), short_name(file)}:
                by_name.setdefault(key, []).append(file)

    def find(name: str) -> str | None:
        *folders, last = name_parts(name) or ("",)
        for start in range(len(folders)):
            # Unlike Path.is_file, this never raises.
            if os.path.isfile(path := Path(folder, *folders[start:], last)):  # noqa: PTH113
                return str(path)
        found = sorted(by_name.get(last) or by_name.get(short_name(last), []))
        if len(found) > 1:
            raise file_error(folder, f"{name} could be {found[0]} or {found[1]}. Move one away.")
        return str(Path(folder, found[0])) if found else None

    paths = [find(name) for name in names]
    first: dict[str, str] = {}
    for name, path in zip(names, paths, strict=True):
        if path and first.setdefault(path, name) != name:
            problem = f"could be {first[path]} or {name}. Give the folder that holds both."
            raise file_error(path, problem)
    return paths


def in_folder(images: Sequence[Listed], folder: str) -> list[Listed]:
    """With the path, the size and the EXIF focal length of each one's photo."""
    located = []
    for image, path in zip(images, find_photos([i.source for i in images], folder), strict=True):
        if path is None:
            raise file_error(folder, f"has no photo for {image.source}. Give the folder that does.")
        located.append(of_photo(image, path))
    return located


def of_photo(image: Listed, path: str) -> Listed:
    pixels, focal = read_photo(path)
    return dataclasses.replace(image, source=path, focal=focal).of_size(pixels.shape[1::-1])


def frame_numbers(images: Sequence[Listed], video: str) -> list[int]:
    """Of images that are the frames of `video`, counted from 0."""
    names: dict[int, str] = {}
    for image in images:
        index = frame_number(image.source) if image.index is None else image.index
        if index is None:
            problem = f"the name {image.source} has no frame number. Number the frames."
            raise file_error(video, problem)
        if index in names:
            problem = f"{names[index]} and {image.source} are both frame {index}. Keep one."
            raise file_error(video, problem)
        names[index] = image.source
    return list(names)


def video_frames(video: str, last: int) -> list[Listed]:
    """Every frame up to the one numbered `last`."""
    frames: list[Listed] = []
    with contextlib.closing(read_video(video)) as decoded:
        for index, (time_s, pixels) in enumerate(decoded):
            size_px = pixels.shape[1], pixels.shape[0]
            focal = frames[0].focal if frames else video_focal(video, size_px)
            frames.append(Listed(video, size_px, None, index, time_s, True, focal))
            if index >= last:
                return frames
    problem = f"has frames 0 to {len(frames) - 1}, and no frame {last}. Is it the right video?"
    raise file_error(video, problem)


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)
