"""The output folder: `poses.json`, any meshes, and a picture of each photo and video."""

import contextlib
import os
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np
from PIL import Image

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.files import file_error, replacing, writing
from mp3d_jax.io.mp4 import write_mp4
from mp3d_jax.io.photos import read_photo
from mp3d_jax.io.poses_json import write_scene
from mp3d_jax.io.video import is_video, read_video
from mp3d_jax.scene import Frame, Scene
from mp3d_jax.viz.picture import draw_picture
from mp3d_jax.viz.stage import fit_stage

POSES = "poses.json"
PICTURES = "pictures"
"""A subfolder, so that a run into the input folder does not add to the next run's photos."""
MESHES = "meshes"
_MAX_STEM_BYTES = 200


def prepare_folder(
    folder: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]]
) -> None:
    """Make the output folder. Called before long work, it fails early where saving would."""
    folder = Path(folder)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    if _identity(folder / POSES) in map(_identity, inputs):
        raise file_error(folder / POSES, "is an input and would be lost. Choose another folder.")


def save_scene(
    scene: Scene,
    folder: str | os.PathLike[str],
    *,
    pictures: bool = True,
    progress: Callable[[], None] | None = None,
) -> None:
    """Write `poses.json`, meshes and pictures, calling `progress` after drawing each frame."""
    sources = {frame.source for frame in scene.frames}
    prepare_folder(folder, sources)
    write_scene(scene, Path(folder) / POSES)
    if any(person.body for frame in scene.frames for person in frame.people):
        _save_meshes(scene, Path(folder) / MESHES, sources)
    if not pictures:
        return
    names = _Names(Path(folder) / PICTURES, sources)
    for shot in shots_of(scene.frames):
        images = _draw_shot(shot, Skeleton(scene.joints), progress)
        if _from_video(shot[0]):
            times_s = [float(frame.time or 0) for frame in shot]
            write_mp4(names.claim(shot[0].source, "mp4"), times_s, images)
            continue
        for frame, image in zip(shot, images, strict=True):
            with replacing(names.claim(frame.source, "jpg")) as partial:
                image.save(partial, "JPEG", quality=88, subsampling=0)


def _save_meshes(scene: Scene, folder: Path, sources: Iterable[str]) -> None:
    """A file for each photo, and a folder of them for each video."""
    from mp3d_jax.io.meshes import write_glb, write_parameters

    write_parameters(scene.frames, folder / "bodies.npz")
    names = _Names(folder, sources)
    for shot in shots_of(scene.frames):
        clip = names.claim(shot[0].source, "frames") if _from_video(shot[0]) else None
        for frame in shot:
            path = clip / f"{frame.index:06d}.glb" if clip else names.claim(frame.source, "glb")
            write_glb(frame, path)


class _Names:
    """Output paths that differ from each other and from every input."""

    def __init__(self, folder: Path, sources: Iterable[str]) -> None:
        self._folder = folder
        self._taken = set(map(_identity, sources))
        self._uses: dict[str, int] = {}

    def claim(self, source: str, extension: str) -> Path:
        # Keypoint files name images with either kind of slash, and with any characters.
        stem = PureWindowsPath(source).stem.lstrip(".")
        stem = "".join(c if c.isprintable() and c not in '<>:"|?*' else "_" for c in stem)
        stem = stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore") or "image"
        name = f"{stem}.{extension}"
        while True:
            self._uses[name] = use = self._uses.get(name, 0) + 1
            path = self._folder / f"{stem}{f'-{use}' if use > 1 else ''}.poses.{extension}"
            if (identity := _identity(path)) not in self._taken:
                self._taken.add(identity)
                return path


def _identity(path: str | os.PathLike[str]) -> str:
    """Equal for paths that are one file on any common file system."""
    with contextlib.suppress(ValueError):  # A source need not be a possible path.
        path = os.path.realpath(path)
    return unicodedata.normalize("NFC", os.fspath(path)).casefold()


def _from_video(frame: Frame) -> bool:
    return frame.time is not None and is_video(frame.source)


def shots_of(frames: Sequence[Frame]) -> list[list[Frame]]:
    shots: list[list[Frame]] = []
    for frame in frames:
        if shots and _follows(frame, shots[-1][-1]):
            shots[-1].append(frame)
        else:
            shots.append([frame])
    return shots


def _follows(frame: Frame, previous: Frame) -> bool:
    either_is_video = _from_video(frame) or _from_video(previous)
    same_file = frame.source == previous.source or not either_is_video
    return same_file and frame.index > previous.index and frame.camera == previous.camera


def _draw_shot(
    shot: list[Frame], skeleton: Skeleton, progress: Callable[[], None] | None
) -> Iterator[Image.Image]:
    stage = fit_stage(shot, skeleton)
    backgrounds = _video_pixels(shot) if _from_video(shot[0]) else map(_photo_pixels, shot)
    for frame, pixels in zip(shot, backgrounds, strict=True):
        if frame.pixels is not None:
            pixels = frame.pixels
        elif pixels is not None and pixels.shape[:2] != (frame.camera.height, frame.camera.width):
            pixels = None  # Another image of the same name.
        yield draw_picture(frame, pixels, skeleton, stage)
        if progress:
            progress()


def _photo_pixels(frame: Frame) -> np.ndarray | None:
    if frame.pixels is None:
        with contextlib.suppress(Mp3dError, ValueError):
            return read_photo(frame.source)[0]
    return None


def _video_pixels(shot: list[Frame]) -> Iterator[np.ndarray | None]:
    with contextlib.closing(read_video(shot[0].source)) as video:
        decoded = enumerate(video)
        for frame in shot:
            try:
                yield next((pixels for i, (_, pixels) in decoded if i == frame.index), None)
            except Mp3dError:
                yield None
