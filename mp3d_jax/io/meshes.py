"""Bodies as binary glTF, and their parameters as an `.npz` file."""

import json
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mp3d_jax.io.files import replacing
from mp3d_jax.scene import Frame
from mp3d_jax.viz.figures import colour_of
from mp3d_jax.viz.meshes import vertex_normals

_GLTF_FROM_CAMERA = np.array([1, -1, -1], np.float32)
_FLOAT, _UNSIGNED_SHORT = 5126, 5123
_ARRAY_BUFFER, _ELEMENT_ARRAY_BUFFER = 34962, 34963


def write_glb(frame: Frame, path: Path) -> None:
    """A mesh for each person, in metres. The camera is at the origin, y up, and looks along −z."""
    arrays, materials = _Arrays(), []
    meshes: list[dict] = []
    for person in frame.people:
        if (body := person.body) is None:
            continue
        vertices = body.vertices * _GLTF_FROM_CAMERA
        primitive = {
            "attributes": {
                "POSITION": arrays.add(vertices.astype("<f4")),
                "NORMAL": arrays.add(vertex_normals(vertices, body.faces).astype("<f4")),
            },
            "indices": arrays.add(body.faces.astype("<u2").ravel()),
            "material": len(meshes),
        }
        meshes.append({"name": f"person_{person.id}", "primitives": [primitive]})
        linear = [(channel / 255) ** 2.2 for channel in colour_of(person)]
        surface = {"baseColorFactor": [*linear, 1], "metallicFactor": 0, "roughnessFactor": 0.7}
        materials.append({"pbrMetallicRoughness": surface})

    document: dict[str, Any] = {"asset": {"version": "2.0", "generator": "mp3d_jax"}}
    document |= {"scene": 0, "scenes": [{"nodes": list(range(len(meshes)))} if meshes else {}]}
    if meshes:  # glTF forbids empty lists.
        nodes = [{"name": mesh["name"], "mesh": i} for i, mesh in enumerate(meshes)]
        document |= {"nodes": nodes, "meshes": meshes, "materials": materials} | arrays.members()
    chunks = _chunk(b"JSON", json.dumps(document).encode(), b" ")
    chunks += _chunk(b"BIN\0", bytes(arrays.data), b"\0") if meshes else b""
    with replacing(path) as partial:
        partial.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)


def write_parameters(frames: Sequence[Frame], path: Path) -> None:
    """A row for each body, of which there must be one. `frame` counts as `poses.json` does."""
    rows = [(i, p.id, p.body) for i, frame in enumerate(frames) for p in frame.people if p.body]
    indices, ids, bodies = zip(*rows, strict=True)
    fields: dict[str, Any] = {"frame": indices, "id": ids}
    for name in ("pose", "shape", "scale", "translation"):
        fields[name] = np.array([getattr(body, name) for body in bodies], np.float32)
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, model=bodies[0].model.name, bones=bodies[0].model.bones, **fields)


class _Arrays:
    """One buffer of vectors and of indices. Equal arrays, such as faces, are stored once."""

    def __init__(self) -> None:
        self.data = bytearray()
        self._stored: dict[bytes, int] = {}
        self._views: list[dict] = []
        self._accessors: list[dict] = []

    def add(self, array: np.ndarray) -> int:
        if (data := array.tobytes()) not in self._stored:
            self._stored[data] = index = len(self._views)
            view = {"buffer": 0, "byteOffset": len(self.data), "byteLength": len(data)}
            accessor: dict[str, Any] = {"bufferView": index, "count": len(array)}
            if array.ndim == 1:
                view["target"] = _ELEMENT_ARRAY_BUFFER
                accessor |= {"componentType": _UNSIGNED_SHORT, "type": "SCALAR"}
            else:
                view["target"] = _ARRAY_BUFFER
                accessor |= {"componentType": _FLOAT, "type": "VEC3"}
                accessor |= {"min": array.min(axis=0).tolist(), "max": array.max(axis=0).tolist()}
            self._views.append(view)
            self._accessors.append(accessor)
            self.data += data + bytes(-len(data) % 4)
        return self._stored[data]

    def members(self) -> dict[str, list]:
        buffers = [{"byteLength": len(self.data)}]
        return {"accessors": self._accessors, "bufferViews": self._views, "buffers": buffers}


def _chunk(kind: bytes, data: bytes, padding: bytes) -> bytes:
    data += padding * (-len(data) % 4)
    return struct.pack("<I4s", len(data), kind) + data
