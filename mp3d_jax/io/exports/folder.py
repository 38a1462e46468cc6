"""Which files a scene's exports are, and what they are called."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.exports.bvh import bvh_span, write_bvh
from mp3d_jax.io.exports.coco import write_coco
from mp3d_jax.io.exports.csv import write_csv
from mp3d_jax.io.exports.glb import write_glb
from mp3d_jax.io.exports.npz import write_npz
from mp3d_jax.io.exports.rig import require_limbs
from mp3d_jax.io.exports.shots import Shot, upright_shots
from mp3d_jax.io.exports.trc import write_trc
from mp3d_jax.io.results.names import Names, spare_inputs
from mp3d_jax.scene import Scene

FORMATS = ("npz", "csv", "coco", "glb", "bvh", "trc")
_WHOLE_SCENE = {
    "npz": ("poses.npz", write_npz),
    "csv": ("poses.csv", write_csv),
    "coco": ("poses.coco.json", write_coco),
}
_IDS_SHOWN = 20

_File = tuple[str, Callable[[Path], None]]


def export_scene(
    scene: Scene,
    folder: str | os.PathLike[str],
    formats: Sequence[str],
    *,
    people: Sequence[int] | None = None,
    keep: Iterable[str] = (),
) -> list[Path]:
    """Write `formats` into `folder`, of everyone or of the ids in `people`, and list the files.

    If one would replace a frame's source or a path in `keep`, nothing is written. BVH and TRC
    have a file for each person, and so none where nobody was found.
    """
    require_ids(scene, people or ())
    if {"glb", "bvh"} & set(formats):
        require_limbs(scene.joints)

    shots, folder = upright_shots(scene, people), Path(folder)
    files: list[_File] = [
        (name, functools.partial(write, scene.joints, shots))
        for kind, (name, write) in _WHOLE_SCENE.items()
        if kind in formats
    ]
    for shot, stem in zip(shots, _stems(shots, Names(folder, ())), strict=True):
        files += _files_of(shot, stem, formats)

    paths = [folder / name for name, _ in files]
    spare_inputs(paths, {*keep, *(frame.source for frame in scene.frames)})
    for path, (_, write_file) in zip(paths, files, strict=True):
        write_file(path)
    return paths


def _stems(shots: Sequence[Shot], names: Names) -> Iterator[str]:
    """One name for all of a shot's files, so that they match also where sources share a name."""
    stem, before = "", None
    for first in (shot.frames[0] for shot in shots):
        if before and first.source == before.source and first.shot > before.shot:
            yield f"{stem}.shot_{first.shot}"
        else:
            yield (stem := names.claim(first.source, "glb").stem)
        before = first


def _files_of(shot: Shot, stem: str, formats: Sequence[str]) -> Iterator[_File]:
    if "glb" in formats:
        yield f"{stem}.glb", functools.partial(write_glb, shot)
    for track in shot.tracks if "bvh" in formats else ():
        if (whole := shot.rigged(track)).people:
            start = bvh_span(shot, whole).start
            name = f"{stem}.person_{track.id}{f'.from_{start}' if start else ''}.bvh"
            yield name, functools.partial(write_bvh, shot, whole)
    for track in shot.tracks if "trc" in formats else ():
        yield f"{stem}.person_{track.id}.trc", functools.partial(write_trc, shot, track)


def require_ids(scene: Scene, people: Sequence[int]) -> None:
    ids = {person.id for frame in scene.frames for person in frame.people}
    if absent := [wanted for wanted in people if wanted not in ids]:
        shown = ", ".join(map(str, sorted(ids)[:_IDS_SHOWN])) + " and more" * (
            len(ids) > _IDS_SHOWN
        )
        advice = f"Choose from {shown}." if ids else "Nobody was found at all."
        raise Mp3dError(f"Nobody has the id {absent[0]}. {advice}")
