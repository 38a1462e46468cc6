"""The output folder: `poses.json`, any meshes, and a picture of each photo and video."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from PIL import Image

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.backgrounds import backgrounds
from mp3d_jax.io.files import file_error, replacing, writing
from mp3d_jax.io.mp4 import write_mp4
from mp3d_jax.io.names import Names, identity
from mp3d_jax.io.poses_json import write_scene
from mp3d_jax.io.shots import from_video, shots_of
from mp3d_jax.scene import Frame, Scene
from mp3d_jax.viz.picture import draw_picture
from mp3d_jax.viz.stage import fit_stage

POSES = "poses.json"
PICTURES = "pictures"
"""A subfolder, so that a run into the input folder does not add to the next run's photos."""
MESHES = "meshes"


def prepare_folder(
    folder: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]]
) -> None:
    """Make the output folder. Called before long work, it fails early where saving would."""
    folder = Path(folder)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    if identity(folder / POSES) in map(identity, inputs):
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
    names = Names(Path(folder) / PICTURES, sources)
    for shot in shots_of(scene.frames):
        images = _draw_shot(shot, Skeleton(scene.joints), progress)
        if from_video(shot[0]):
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
    names = Names(folder, sources)
    for shot in shots_of(scene.frames):
        clip = names.claim(shot[0].source, "frames") if from_video(shot[0]) else None
        for frame in shot:
            path = clip / f"{frame.index:06d}.glb" if clip else names.claim(frame.source, "glb")
            write_glb(frame, path)


def _draw_shot(
    shot: list[Frame], skeleton: Skeleton, progress: Callable[[], None] | None
) -> Iterator[Image.Image]:
    stage = fit_stage(shot, skeleton)
    for frame, pixels in zip(shot, backgrounds(shot), strict=True):
        yield draw_picture(frame, pixels, skeleton, stage)
        if progress:
            progress()
