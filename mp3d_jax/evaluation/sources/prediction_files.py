"""The files in which others publish their predictions."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from mp3d_jax.datasets.human36m import Human36m
from mp3d_jax.datasets.matlab import read_mat
from mp3d_jax.datasets.published import parsing
from mp3d_jax.evaluation.clips import Clip
from mp3d_jax.evaluation.pose_table import PoseTable, extents, is_someone, owners
from mp3d_jax.evaluation.sources.core import Source
from mp3d_jax.io.files import file_error, read_json, reading

_MOON = "github.com/mks0601/3DMPPE_POSENET_RELEASE"
_SMALLEST_SHARE = 0.4
"""Of the labelled people's size, below which 2D joints must be those of another image."""


def from_mupots_files(folder: Path) -> Source:
    """`preds_2d_kpt_mupots.mat` and `preds_3d_kpt_mupots.mat`, with one variable per frame."""
    paths = {axes: folder / f"preds_{axes}d_kpt_mupots.mat" for axes in (2, 3)}
    files = {axes: read_mat(path) for axes, path in paths.items()}

    def frame(key: str, axes: int) -> np.ndarray:
        joints = _numbers(files[axes], key, paths[axes], "Give a frame with nobody an empty array.")
        if joints.size and joints.shape[-2:] != (17, axes):
            raise file_error(paths[axes], f"{key} is {joints.shape}, not (people, 17, {axes}).")
        return joints.reshape(-1, 17, axes)

    def find(clip: Clip) -> PoseTable:
        xy_px, xyz_mm = [], []
        for key in (f"{clip.name}_img_{number:06d}" for number in clip.numbers):
            flat, solid = frame(key, 2), frame(key, 3)
            if len(flat) != len(solid):
                raise file_error(folder, f"{key} has more people in one file than in the other.")
            someone = is_someone(flat) | is_someone(solid)
            xy_px.append(flat[someone])
            xyz_mm.append(solid[someone])
        joints = {"joints_px": np.concatenate(xy_px), "joints_mm": np.concatenate(xyz_mm)}
        found = joints["joints_px"].any(axis=-1)  # A joint that was not found lies at (0, 0).
        return PoseTable.of(clip.people.skeleton, owners(xy_px), confidence=found, **joints)

    return _source(folder, find)


def from_arrays(path: Path) -> Source:
    """A `.mat` or `.npz` file with the millimetres of each clip under the clip's name."""
    arrays = _read_arrays(path)

    def find(clip: Clip) -> PoseTable:
        xyz_mm = _numbers(arrays, clip.name, path, "Give an array for every clip.")
        shape, joints = xyz_mm.shape, len(clip.people.skeleton)
        if shape[:3] == (3, joints, 1):  # The layout of MPI-INF-3DHP's own labels.
            xyz_mm = xyz_mm.T
        if xyz_mm.ndim not in (3, 4) or xyz_mm.shape[-2:] != (joints, 3):
            raise file_error(path, f"{clip.name} is {shape}, not (frames, {joints}, 3).")
        if len(xyz_mm) != len(clip):
            if len(xyz_mm) <= clip.numbers[-1]:
                raise file_error(
                    path,
                    f"{clip.name} has {len(xyz_mm)} frames. Give the {len(clip)} that are scored, "
                    f"or all, which are {clip.numbers[-1] + 1} or more.",
                )
            xyz_mm = xyz_mm[clip.numbers]
        slots = xyz_mm[:, None] if xyz_mm.ndim == 3 else xyz_mm
        return PoseTable.from_slots(clip.people.skeleton, is_someone(slots), joints_mm=slots)

    return _source(path, find)


def from_moon_file(path: Path, folder: Path, reader: Human36m) -> Source:
    """Moon et al.'s results on Human3.6M. Their own index says which frame each id is."""
    frames = {}
    for subject in reader.subjects:
        cameras = [camera.name for camera in reader.cameras(folder, subject)]
        rows = ElementTree.parse(folder / "metadata.xml").findall("mapping/tr")
        shots = {f"{row[0].text}.{row[1].text}": row[1 + subject].text for row in rows}
        with parsing(index := folder / f"annotations/Human36M_subject{subject}_data.json", _MOON):
            for image in read_json(index)["images"]:
                shot = shots[f"{image['action_idx']}.{image['subaction_idx']}"]
                name = f"S{subject}/{shot}.{cameras[image['cam_idx'] - 1]}"
                frames[image["id"]] = name, image["frame_idx"]
    results = read_json(path)
    try:
        poses = {frames.get(row["image_id"]): np.array(row["joint_cam"], float) for row in results}
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise file_error(path, "is not a list of objects with image_id and joint_cam.") from error
    if shapes := {pose.shape for pose in poses.values()} - {(17, 3)}:
        raise file_error(path, f"has a joint_cam of {shapes.pop()}, not (17, 3).")

    def find(clip: Clip) -> PoseTable:
        keys = [(clip.name, number) for number in clip.numbers.tolist()]
        if missing := [number for name, number in keys if (name, number) not in poses]:
            remedy = "Set --stride to the file's, which is usually 64."
            raise file_error(path, f"lacks frame {missing[0]} of {clip.name}. {remedy}")
        return PoseTable.of(
            clip.people.skeleton, range(len(clip)), joints_mm=[poses[k] for k in keys]
        )

    return _source(path, find)


def from_mpii_file(path: Path, count: int) -> Source:
    """HRNet's `pred.mat`, whose `preds` has a row for each of the `count` people."""
    xy_px = _numbers(_read_arrays(path), "preds", path, "Give the joints that name.")
    if xy_px.shape not in ((count, 16, 2), (count, 16, 3)):
        raise file_error(path, f"preds is {xy_px.shape}, not ({count}, 16, 2).")

    def find(clip: Clip) -> PoseTable:
        from_zero = xy_px[clip.numbers, :, :2] - 1
        return PoseTable.of(clip.people.skeleton, range(len(clip)), joints_px=from_zero)

    return _source(path, find)


def _source(path: Path, find: Callable[[Clip], PoseTable]) -> Source:
    def checked(clip: Clip) -> PoseTable:
        people = find(clip).in_unit("millimetres", path)
        # These files do not record the size of the images.
        sizes = [extents(x.joints_px) for x in (people, clip.people)]
        if all(map(len, sizes)):
            ours, theirs = (np.percentile(x, 95) for x in sizes)
            if ours < _SMALLEST_SHARE * theirs:
                raise file_error(
                    path,
                    f"people in {clip.name} are up to {ours:.0f} px tall, and their labels "
                    f"{theirs:.0f}. Give pixels of the whole image at its full size.",
                )
        return people

    return Source(str(path), lambda clips: map(checked, clips))


def _read_arrays(path: Path) -> Mapping[str, Any]:
    if path.suffix.lower() != ".npz":
        return read_mat(path)
    with reading(path), path.open("rb") as file:
        try:
            return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise file_error(path, f"is not a NumPy file of plain arrays ({error}).") from error


def _numbers(arrays: Mapping[str, Any], key: str, path: Path, remedy: str) -> np.ndarray:
    if key not in arrays:
        raise file_error(path, f"lacks {key}. {remedy}")
    if not isinstance(values := arrays[key], np.ndarray) or values.dtype.kind not in "fiu":
        raise file_error(path, f"{key} is not an array of numbers.")
    return values.astype(float)
