"""Acclaim motion capture, as CMU and HDM05 publish it: an ASF skeleton and AMC clips."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

_INCH_M = 0.0254


@dataclasses.dataclass(frozen=True)
class Bone:
    parent: str
    offset_m: Float[np.ndarray, "3"]
    """From its near to its far end, in the rest pose."""
    axis: Float[np.ndarray, "3 3"]
    channels: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Asf:
    unit_m: float
    root_channels: tuple[str, ...]
    bones: dict[str, Bone]
    """Parents come before their children."""


class Posed(NamedTuple):
    """One bone through a clip."""

    end_m: Float[np.ndarray, "frame 3"]
    R_world_rest: Float[np.ndarray, "frame 3 3"]


def parse_asf(text: str) -> Asf:
    sections: dict[str, list[list[str]]] = {}
    section: list[list[str]] = []  # Text before the first section is passed over.
    for words in _lines(text):
        if words[0].startswith(":"):
            section = sections[words[0]] = []
        else:
            section.append(words)
    units = _by_keyword(sections[":units"])
    orders = {words[-1].upper() for words in sections[":bonedata"] if words[0] == "axis"}
    if units.get("angle", ["deg"]) != ["deg"] or orders != {"XYZ"}:
        raise ValueError("only angles in degrees, in the order XYZ, can be read")
    unit_m = _INCH_M / float(units["length"][0])
    blocks: list[list[list[str]]] = []
    for words in sections[":bonedata"]:
        if words[0] == "begin":
            blocks.append([])
        blocks[-1].append(words)
    fields = {block["name"][0]: block for block in map(_by_keyword, blocks)}
    children = _by_keyword(sections[":hierarchy"])
    bones, parents = {}, ["root"]
    for parent in parents:
        for name in children.get(parent, []):
            if name in parents:
                raise ValueError(f"{name} is in the hierarchy twice")
            bone = fields[name]
            bones[name] = Bone(
                parent,
                np.array(bone["direction"], float).reshape(3) * float(bone["length"][0]) * unit_m,
                _rotation(np.array(bone["axis"][:3], float).reshape(3)),
                tuple(channel.lower() for channel in bone.get("dof", [])),
            )
            parents.append(name)
    root_channels = tuple(c.lower() for c in _by_keyword(sections[":root"])["order"])
    return Asf(unit_m, root_channels, bones)


def parse_amc(text: str) -> dict[str, Float[np.ndarray, "frame _channel"]]:
    """Each moving bone's values, in the order of its channels."""
    rows: dict[str, list[list[str]]] = {}
    for name, *values in itertools.dropwhile(lambda words: not words[0].isdigit(), _lines(text)):
        if values:
            rows.setdefault(name, []).append(values)
    motion = {name: np.array(values, float) for name, values in rows.items()}
    for name, frames in motion.items():
        if len(frames) != len(motion["root"]) or not np.isfinite(frames).all():
            raise ValueError(f"{name} lacks numbers in some frame")
    return motion


def pose(asf: Asf, motion: dict[str, Float[np.ndarray, "frame _channel"]]) -> dict[str, Posed]:
    """Forward kinematics. Bones that `motion` lacks stay at rest."""

    def values(name: str, channels: tuple[str, ...], kind: str) -> np.ndarray:
        given = dict(zip(channels, motion[name].T, strict=True)) if name in motion else {}
        return np.stack(
            [given.get(kind + axis, np.zeros(len(motion["root"]))) for axis in "xyz"], -1
        )

    root = values("root", asf.root_channels, "t") * asf.unit_m
    posed = {"root": Posed(root, _rotation(values("root", asf.root_channels, "r")))}
    for name, bone in asf.bones.items():
        parent = posed[bone.parent]
        turn = bone.axis @ _rotation(values(name, bone.channels, "r")) @ bone.axis.T
        R = parent.R_world_rest @ turn
        posed[name] = Posed(parent.end_m + R @ bone.offset_m, R)
    return posed


def _rotation(xyz_deg: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 3 3"]:
    return Rotation.from_euler("xyz", xyz_deg, degrees=True).as_matrix()


def _lines(text: str) -> list[list[str]]:
    return [words for line in text.splitlines() if (words := line.partition("#")[0].split())]


def _by_keyword(lines: list[list[str]]) -> dict[str, list[str]]:
    return {keyword: values for keyword, *values in lines}
