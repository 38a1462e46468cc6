"""The Biovision hierarchy format: one skeleton and one clip in a file."""

import dataclasses
import re

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

_CHANNELS = {axis + kind for axis in "xyz" for kind in ("position", "rotation")}
_MOTION = re.compile(r"\bMOTION\s+Frames\s*:\s*(\d+)\s+Frame\s+Time\s*:\s*(\S+)", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, eq=False)
class Joint:
    name: str
    parent: int
    """-1 for a root."""
    offset: Float[np.ndarray, "3"]
    channels: tuple[str, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Clip:
    """In the file's own unit and axes, which it does not declare."""

    joints: tuple[Joint, ...]
    """Parents come before their children. An end site is named after its parent, with `_end`."""
    frame_time_s: float
    values: Float[np.ndarray, "frame channel"]


def parse_bvh(text: str) -> Clip:
    """Raises a ValueError that says what is wrong."""
    motion = _MOTION.search(text)
    if not motion:
        raise ValueError("it has no lines MOTION, Frames: and Frame Time:")
    joints = _hierarchy(text[: motion.start()])
    frames, frame_time_s = int(motion[1]), float(motion[2])
    channels = sum(len(joint.channels) for joint in joints)
    values = np.array(text[motion.end() :].split(), float)
    if not values.size or values.size != frames * channels:
        raise ValueError(f"it has {values.size} values for {frames} frames of {channels} channels")
    if not (np.isfinite(values).all() and 0 < frame_time_s < np.inf):
        raise ValueError("a value is not finite, or the frame time is not positive")
    return Clip(joints, frame_time_s, values.reshape(frames, channels))


def pose(
    joints: tuple[Joint, ...], values: Float[np.ndarray, "frame channel"]
) -> tuple[Float[np.ndarray, "frame joint 3"], Float[np.ndarray, "frame joint 3 3"]]:
    """Forward kinematics: each joint's position, and its rotation from the rest pose."""
    positions = np.zeros((len(values), len(joints), 3))
    rotations = np.zeros((len(values), len(joints), 3, 3))
    columns = iter(values.T)
    for i, joint in enumerate(joints):
        turn, shift, moves = np.eye(3), np.zeros((len(values), 3)), np.zeros(3, bool)
        for channel in joint.channels:
            axis, column = "xyz".index(channel[0]), next(columns)
            if channel.endswith("rotation"):
                about = np.outer(column, np.eye(3)[axis])
                turn = turn @ Rotation.from_rotvec(about, degrees=True).as_matrix()
            else:
                shift[:, axis], moves[axis] = column, True
        # Most writers put the whole offset in a joint's position channels; some only its change.
        whole = np.abs(shift - joint.offset * moves).sum() < np.abs(shift).sum()
        shift += joint.offset * ~moves if whole or joint.parent < 0 else joint.offset
        if joint.parent < 0:
            positions[:, i], rotations[:, i] = shift, turn
        else:
            R = rotations[:, joint.parent]
            positions[:, i] = positions[:, joint.parent] + (R @ shift[..., None])[..., 0]
            rotations[:, i] = R @ turn
    return positions, rotations


def _hierarchy(text: str) -> tuple[Joint, ...]:
    joints: list[Joint] = []
    open_joints = [-1]
    block = r"\b(?:(?:ROOT|JOINT)\s+([^{}\n]+?)|End\s+Site[^{}\n]*)\s*\{(.*?)"
    until = r"(?=\bJOINT\s|\bEnd\s+Site|\})"
    for found in re.finditer(block + until + r"|\}", text, re.IGNORECASE | re.DOTALL):
        if found[0] == "}":
            open_joints.pop()
            if not open_joints:
                break
            continue
        parent = open_joints[-1]
        name = found[1] or f"{joints[parent].name if joints else ''}_end"
        words = found[2].lower().split()
        offset, channels = words[1:4], tuple(words[6:])
        counted = words[4:6] == ["channels", str(len(channels))] or len(words) == 4
        if not (words[:1] == ["offset"] and counted and _CHANNELS.issuperset(channels)):
            raise ValueError(f"{name} needs an OFFSET of three numbers, then its CHANNELS")
        open_joints.append(len(joints))
        joints.append(Joint(name, parent, np.asarray_chkfinite(offset, float), channels))
    if not joints or open_joints != [-1]:
        raise ValueError("it has no ROOT, or its braces do not pair up")
    return tuple(joints)
