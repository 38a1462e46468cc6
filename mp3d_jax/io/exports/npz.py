"""Plain arrays: some with an entry for each frame, and some with a row for each detection."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mp3d_jax.geometry.distortion import COEFFICIENT_COUNTS
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.exports.shots import Shot
from mp3d_jax.io.exports.world import AXES, ORIGIN
from mp3d_jax.io.files import replacing


def write_npz(joints: tuple[str, ...], shots: Sequence[Shot], path: Path) -> None:
    frames = [frame for shot in shots for frame in shot.frames]
    people = [person for frame in frames for person in frame.people]
    cameras, count = [frame.camera for frame in frames], len(joints)
    whole = Shot(joints, frames, _stack([T for t in shots for T in t.T_world_camera], 4, 4))
    places = np.repeat(np.arange(len(frames)), np.array([len(f.people) for f in frames], int))
    terms = max(COEFFICIENT_COUNTS)
    arrays: dict[str, Any] = {
        "units": "metres, seconds and pixels",
        "axes_camera": "x right, y down, z forward",
        "axes_world": AXES,
        "origin_camera": "the camera's centre",
        "origin_world": ORIGIN,
        "joints": np.array(joints, str),
        "bones": np.array(Skeleton(joints).bones, int).reshape(-1, 2),
        "source": np.array([frame.source for frame in frames], str),
        "shot": np.array([i for i, shot in enumerate(shots) for _ in shot.frames], int),
        "index": np.array([frame.index for frame in frames], int),
        "time": _stack([frame.time for frame in frames]),
        "image_size": np.array([(c.width, c.height) for c in cameras], int).reshape(-1, 2),
        "intrinsics": _stack([(c.fx, c.fy, c.cx, c.cy) for c in cameras], 4),
        "distortion": _stack([(c.distortion + (0,) * terms)[:terms] for c in cameras], terms),
        "up": _stack([c.up or (np.nan,) * 3 for c in cameras], 3),
        "floor_found": np.array([frame.floor is not None for frame in frames], bool),
        "world_from_camera": whole.T_world_camera,
        "frame": places,
        "id": np.array([person.id for person in people], int),
        "height_source": np.array([person.height_source or "" for person in people], str),
        "joints_world": whole.joints_m(places, people),
    }
    shapes = {"joints_camera": (count, 3), "joints_image": (count, 2), "confidence": (count,)}
    for name in (*shapes, "box", "score", "depth_sd", "height"):
        shape = (4,) if name == "box" else shapes.get(name, ())
        arrays[name] = _stack([getattr(person, name) for person in people], *shape)
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def _stack(rows: list, *shape: int) -> np.ndarray:
    """With NaN for None, and of the right shape also when there is no row."""
    return np.array(rows, float).reshape(len(rows), *shape)
