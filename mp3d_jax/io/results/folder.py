"""The output folder: `poses.json`, meshes, exports, and a picture of each photo and video."""

import dataclasses
import os
import tempfile
import weakref
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.exports import FORMATS, export_scene, require_ids
from mp3d_jax.io.files import as_path, writing
from mp3d_jax.io.results.manifest import POSES, recording, remove_earlier
from mp3d_jax.io.results.names import Names, spare_inputs
from mp3d_jax.io.results.pictures import MOST_FRAME_FILES, save_pictures
from mp3d_jax.io.results.poses_json import write_scene
from mp3d_jax.io.results.shots import from_video, shots_of, sources_of
from mp3d_jax.scene import Scene

MESHES, EXPORTS, VIEWER = "meshes", "exports", "viewer.html"
_EXPORTED: weakref.WeakKeyDictionary[Scene, list[Path]] = weakref.WeakKeyDictionary()
"""So that saving a scene does not take its own exports for an earlier result's."""


def prepare_folder(
    folder: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]]
) -> None:
    """Make the output folder. Called before long work, it fails early where saving would."""
    folder = Path(as_path(folder, "The output folder"))
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    spare_inputs([folder / POSES], inputs)


def save_scene(scene: Scene, folder: str | os.PathLike[str], *, pictures: bool = True) -> None:
    prepare_folder(folder, sources_of(scene.frames))
    with recording(folder):
        write_scene(scene, Path(folder) / POSES)
        if not scene.partial:
            clear_folder(scene, folder)
        save_meshes(scene, folder)
        if pictures:
            save_pictures(scene, folder)


def clear_folder(scene: Scene, folder: str | os.PathLike[str], inputs: Iterable[str] = ()) -> None:
    """Once a scene's `poses.json` is written, remove what came from earlier results."""
    remove_earlier(folder, [*_EXPORTED.get(scene, ()), *inputs, *sources_of(scene.frames)])


def save_meshes(scene: Scene, folder: str | os.PathLike[str]) -> None:
    """A file for each photo, and a folder of them for each video, if anyone has a body.

    Long clips get one for every so many frames. The parameters are kept for all.
    """
    if not any(person.body for frame in scene.frames for person in frame.people):
        return
    from mp3d_jax.io.results.meshes import write_glb, write_parameters

    write_parameters(scene.frames, Path(folder, MESHES, "bodies.npz"))
    names, shots = Names(Path(folder, MESHES), sources_of(scene.frames)), shots_of(scene.frames)
    stride = -(-sum(len(shot) for shot in shots if len(shot) > 1) // MOST_FRAME_FILES)
    for shot in shots:
        clip = names.of_shot(shot[0], "frames") if from_video(shot[0]) else None
        for frame in shot[::stride] if len(shot) > 1 else shot:
            path = clip / f"{frame.index:06d}.glb" if clip else names.claim(frame.source, "glb")
            write_glb(frame, path)


def known_formats(formats: str | Iterable[str]) -> list[str]:
    """From names, or from one text such as "bvh,trc"."""
    listed = formats.split(",") if isinstance(formats, str) else formats
    listed = listed if isinstance(listed, Iterable) else [listed]
    names = list(dict.fromkeys(str(name).strip().lower() for name in listed))
    known = ("html", *FORMATS)
    for name in names or [""]:
        if name not in known:
            raise Mp3dError(f"{name!r} is no export format. Give any of {', '.join(known)}.")
    return names


def export(
    scene: Scene,
    folder: str | os.PathLike[str],
    formats: str | Iterable[str],
    *,
    people: Sequence[int] | None = None,
    keep: Iterable[str] = (),
) -> list[Path]:
    """Gives the files that it wrote. It replaces no source, and no path in `keep`."""
    formats, keep = known_formats(formats), [*keep]
    if people is not None and not isinstance(people, Collection):
        raise Mp3dError(f"people is {people!r}; give a list of ids, such as [0, 2].")
    others = [name for name in formats if name != "html"]
    paths = []
    with recording(as_path(folder, "The output folder")):
        if others:
            paths += export_scene(scene, Path(folder, EXPORTS), others, people=people, keep=keep)
        if "html" in formats:
            from mp3d_jax.io.viewer import write_viewer

            spare_inputs([path := Path(folder, VIEWER)], [*keep, *sources_of(scene.frames)])
            write_viewer(scene if people is None else _only(scene, people), path)
            paths.append(path)
    _EXPORTED.setdefault(scene, []).extend(paths)
    return paths


def _only(scene: Scene, ids: Sequence[int]) -> Scene:
    require_ids(scene, ids)
    frames = (
        dataclasses.replace(frame, people=tuple(p for p in frame.people if p.id in ids))
        for frame in scene.frames
    )
    return dataclasses.replace(scene, frames=tuple(frames))
