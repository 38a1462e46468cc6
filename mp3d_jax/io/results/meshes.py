"""Bodies as binary glTF, and their parameters as an `.npz` file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mp3d_jax.io.exports.gltf import Gltf
from mp3d_jax.io.files import replacing
from mp3d_jax.scene import Frame

_GLTF_FROM_CAMERA = np.array([1, -1, -1], np.float32)
_CONVENTIONS = {"units": "m", "axes": "x right, y down, z forward", "origin": "the camera's centre"}


def write_glb(frame: Frame, path: Path) -> None:
    """A mesh for each person, in metres. The camera is at the origin, y up, and looks along −z."""
    gltf = Gltf()
    for person in frame.people:
        if body := person.body:
            name, vertices = f"person_{person.id}", body.vertices * _GLTF_FROM_CAMERA
            gltf.node(name, mesh=gltf.mesh(name, person, vertices, body.faces))
    gltf.save(path, extras=_CONVENTIONS | {"axes": "x right, y up, z backward"})


def write_parameters(frames: Sequence[Frame], path: Path) -> None:
    """A row for each body, of which there must be one. `frame` counts as `poses.json` does."""
    rows = [(i, p.id, p.body) for i, frame in enumerate(frames) for p in frame.people if p.body]
    indices, ids, bodies = zip(*rows, strict=True)
    fields: dict[str, Any] = {"frame": indices, "id": ids, **_CONVENTIONS}
    for name in ("pose", "shape", "scale", "translation"):
        fields[name] = np.array([getattr(body, name) for body in bodies], np.float32)
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, model=bodies[0].model.name, bones=bodies[0].model.bones, **fields)
