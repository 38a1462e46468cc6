"""Exports as other people's packages read them."""

import csv
import shutil
import subprocess
from pathlib import Path

import bvhio
import numpy as np
import pygltflib
import pytest
from scipy.spatial.transform import Rotation

from mp3d_jax.geometry.skeletons import LIMBS

_PARTS = {"shoulder": "Arm", "elbow": "ForeArm", "wrist": "Hand"}
_PARTS |= {"hip": "UpLeg", "knee": "Leg", "ankle": "Foot"}
RIG_NAMES = {"pelvis": "Hips", "spine": "Spine1", "neck": "Neck", "head": "Head"} | {
    name: name.split("_")[0].title() + _PARTS[name.split("_")[1]] for name in LIMBS.joints
}
"""As docs/exports.md gives them."""


def read_bvh(path):
    """Each joint's positions in metres, and the frame time."""
    header, root = bvhio.readAsBvh(str(path)), bvhio.readAsHierarchy(str(path))
    joints = {joint.Name: joint for joint, *_ in root.layout()}
    rows = []
    for frame in range(header.FrameCount):
        root.loadPose(frame)
        rows.append([[*joints[name].PositionWorld] for name in RIG_NAMES.values()])
    return dict(zip(RIG_NAMES, np.swapaxes(rows, 0, 1) / 100, strict=True)), header.FrameTime


def bvh_channels(path):
    """Each joint's channels by name, as the file has them."""
    hierarchy, motion = Path(path).read_text().split("MOTION\n")
    columns, channels = iter(np.loadtxt(motion.splitlines()[2:], ndmin=2).T), {}
    for kind, *words in map(str.split, hierarchy.splitlines()):
        if kind in ("ROOT", "JOINT"):
            own = channels[words[0]] = {}
        elif kind == "CHANNELS":
            own |= {name: next(columns) for name in words[1:]}
    return channels


def read_trc(path):
    """Times, and joints in the world's axes with NaN for a blank cell."""
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter="\t"))[6:]
    table = np.array([[float(cell or "nan") for cell in row[:-1]] for row in rows])
    forward, up, right = np.moveaxis(table[:, 2:].reshape(len(table), -1, 3), -1, 0)
    return table[:, 1], np.stack([right, up, -forward], axis=-1)


class Player:
    """Plays what pygltflib has read, by the rules of the specification."""

    def __init__(self, path):
        self.file = pygltflib.GLTF2().load(path)
        self.nodes = self.file.nodes
        self.parents = {c: i for i, node in enumerate(self.nodes) for c in node.children}

    def array(self, index):
        accessor = self.file.accessors[index]
        start = self.file.bufferViews[accessor.bufferView].byteOffset
        dtype = {pygltflib.FLOAT: "<f4", pygltflib.UNSIGNED_SHORT: "<u2"}[accessor.componentType]
        width = {"SCALAR": 1, "VEC3": 3, "VEC4": 4, "MAT4": 16}[accessor.type]
        values = np.frombuffer(self.file.binary_blob(), dtype, accessor.count * width, start)
        return values.reshape(-1, width)

    def matrices(self, time_s):
        """Of every node in the world. Parents come first in our files."""
        states = [
            {
                "translation": node.translation or [0, 0, 0],
                "rotation": node.rotation or [0, 0, 0, 1],
                "scale": node.scale or [1, 1, 1],
            }
            for node in self.nodes
        ]
        for animation in self.file.animations:
            for channel in animation.channels:
                sampler = animation.samplers[channel.sampler]
                times, values = self.array(sampler.input)[:, 0], self.array(sampler.output)
                held = values[np.searchsorted(times, time_s, "right") - 1]
                blended = [np.interp(time_s, times, column) for column in values.T]
                value = held if sampler.interpolation == "STEP" else blended
                states[channel.target.node][channel.target.path] = value
        matrices = []
        for i, state in enumerate(states):
            local = np.eye(4)
            local[:3, :3] = Rotation.from_quat(state["rotation"]).as_matrix() * state["scale"]
            local[:3, 3] = state["translation"]
            matrices.append(matrices[self.parents[i]] @ local if i in self.parents else local)
        return np.array(matrices)

    def named(self, name):
        return [node.name for node in self.nodes].index(name)

    def joints(self, person, names, time_s):
        skin = self.file.skins[self.nodes[self.named(f"person_{person}_sticks")].skin]
        nodes = {self.nodes[i].extras.get("joint"): i for i in skin.joints}
        return self.matrices(time_s)[[nodes[name] for name in names], :3, 3]

    def vertices(self, name, time_s):
        node = self.nodes[self.named(name)]
        skin, attributes = (
            self.file.skins[node.skin],
            self.file.meshes[node.mesh].primitives[0].attributes,
        )
        unbind = self.array(skin.inverseBindMatrices).reshape(-1, 4, 4).mT
        moves = self.matrices(time_s)[skin.joints] @ unbind
        joints, weights = (
            np.hstack([self.array(x) for k, x in sorted(vars(attributes).items()) if kind in k])
            for kind in ("JOINTS", "WEIGHTS")
        )
        rest = np.insert(self.array(attributes.POSITION), 3, 1, axis=1)
        return np.einsum("vk,vkij,vj->vi", weights, moves[joints], rest)[:, :3]


_VALIDATE = """
const validator = require("gltf-validator"), fs = require("fs");
(async () => {
  for (const path of process.argv.slice(1)) {
    const {issues} = await validator.validateBytes(new Uint8Array(fs.readFileSync(path)));
    for (const m of issues.messages) if (m.severity < 2) console.log(path, m.pointer, m.message);
  }
})();
"""


def khronos_complaints(paths):
    """The validator's errors and warnings."""
    probe = ["node", "-e", 'require("gltf-validator")']
    if not shutil.which("node") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs Node.js and Khronos's validator: npm install --no-save gltf-validator")
    return subprocess.check_output(["node", "-e", _VALIDATE, *paths], text=True)
