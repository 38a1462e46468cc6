"""A glTF document with one buffer, and its binary file."""

import collections
import hashlib
import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.io.files import file_error, replacing
from mp3d_jax.scene import Person
from mp3d_jax.viz.meshes import vertex_normals
from mp3d_jax.viz.skeletons import colour_of

_FLOAT, _UNSIGNED_SHORT = 5126, 5123
_ARRAY_BUFFER, _ELEMENT_ARRAY_BUFFER = 34962, 34963
_TYPES = {(): "SCALAR", (3,): "VEC3", (4,): "VEC4", (4, 4): "MAT4"}
_MOST_BYTES = 2**32 - 1


class Gltf:
    def __init__(self) -> None:
        self.lists: dict[str, list[dict]] = collections.defaultdict(list)
        self.extensions: list[str] = []
        self._data = bytearray()
        self._stored: dict[tuple, int] = {}

    def add(self, kind: str, **fields: Any) -> int:
        self.lists[kind].append(fields)
        return len(self.lists[kind]) - 1

    def node(self, name: str, parent: int | None = None, **fields: Any) -> int:
        node = self.add("nodes", name=name, **fields)
        if parent is not None:
            self.lists["nodes"][parent].setdefault("children", []).append(node)
        return node

    def array(self, values: np.ndarray, target: int | None = None) -> int:
        """An accessor of floats or of indices. Equal arrays, such as faces, are stored once."""
        floats = values.dtype.kind == "f"
        values = np.ascontiguousarray(values, "<f4" if floats else "<u2")
        key = hashlib.sha256(data := values.tobytes()).digest(), values.shape, floats, target
        if key not in self._stored:
            place = {"buffer": 0, "byteOffset": len(self._data), "byteLength": len(data)}
            self._data += data + bytes(-len(data) % 4)
            rows = values.reshape(len(values), -1)
            self._stored[key] = self.add(
                "accessors",
                bufferView=self.add("bufferViews", **place, **{"target": target} if target else {}),
                componentType=_FLOAT if floats else _UNSIGNED_SHORT,
                type=_TYPES[values.shape[1:]],
                count=len(values),
                min=rows.min(axis=0).tolist(),
                max=rows.max(axis=0).tolist(),
            )
        return self._stored[key]

    def mesh(
        self,
        name: str,
        person: Person,
        vertices: Float[np.ndarray, "vertex 3"],
        faces: Int[np.ndarray, "face 3"],
        **attributes: np.ndarray,
    ) -> int:
        """In the person's colour."""
        attributes |= {"POSITION": vertices, "NORMAL": vertex_normals(vertices, faces)}
        linear = [(channel / 255) ** 2.2 for channel in colour_of(person)]
        surface = {"baseColorFactor": [*linear, 1], "metallicFactor": 0, "roughnessFactor": 0.7}
        primitive = {
            "attributes": {kind: self.array(x, _ARRAY_BUFFER) for kind, x in attributes.items()},
            "indices": self.array(faces.ravel(), _ELEMENT_ARRAY_BUFFER),
            "material": self.add("materials", name=name, pbrMetallicRoughness=surface),
        }
        return self.add("meshes", name=name, primitives=[primitive])

    def save(self, path: Path, **scene: Any) -> None:
        nodes = self.lists["nodes"]
        children = {child for node in nodes for child in node.get("children", ())}
        roots = [i for i in range(len(nodes)) if i not in children]
        document: dict[str, Any] = {"asset": {"version": "2.0", "generator": "mp3d_jax"}}
        document |= {"scene": 0, "scenes": [scene | ({"nodes": roots} if roots else {})]}
        buffers = [{"byteLength": len(self._data)}] if self._data else []
        # glTF forbids empty lists.
        lists = {**self.lists, "buffers": buffers, "extensionsUsed": self.extensions}
        document |= {kind: x for kind, x in lists.items() if x}
        text = json.dumps(document, separators=(",", ":")).encode()
        chunks: list[tuple[bytes, bytes | bytearray]] = [
            (b"JSON", text + b" " * (-len(text) % 4)),
            *[(b"BIN\0", self._data)] * len(buffers),
        ]
        if (size := 12 + sum(8 + len(data) for _, data in chunks)) > _MOST_BYTES:
            raise file_error(path, "would pass GLB's limit of 4 GB. Export fewer people.")
        with replacing(path) as partial, partial.open("wb") as file:
            file.write(struct.pack("<4sII", b"glTF", 2, size))
            for kind, data in chunks:
                file.writelines([struct.pack("<I4s", len(data), kind), data])
