"""One person as BVH: centimetres and y up, with rotations on bones of constant length."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from mp3d_jax.io.exports.posing import Motion, motion_of, steady_quaternions
from mp3d_jax.io.exports.rig import BONES
from mp3d_jax.io.exports.shots import Shot, Track
from mp3d_jax.io.files import replacing

_CM_PER_M = 100
_ORDERS = ("ZXY", "ZYX", "YZX", "XZY", "YXZ", "XYZ")
_CLEAR_OF_LOCK = np.sin(np.radians(60))
_MOST_HELD_TICKS = 2000


def bvh_span(shot: Shot, track: Track) -> range:
    """BVH has no start time, so a file covers the whole shot, to line up with the others.

    Not so for passers-by in long footage, whose files would grow with the square of its length.
    """
    whole, own = shot.grid.span(np.array([0, -1])), shot.grid.span(track.frames)
    return whole if len(whole) - len(own) <= _MOST_HELD_TICKS else own


def write_bvh(shot: Shot, track: Track, path: Path) -> None:
    motion = motion_of(shot.points_m(track), shot.times_s[track.frames])
    span, orders = bvh_span(shot, track), {}
    columns = [_CM_PER_M * shot.grid.resample(track.frames, motion.points_m["pelvis"], span)[0]]
    for name in _depth_first("Hips"):
        xyzw, _ = shot.grid.resample(track.frames, steady_quaternions(motion.local(name)), span)
        orders[name], angles = _euler_angles(Rotation.from_quat(xyzw))
        columns.append(np.degrees(angles))
    with replacing(path) as partial, partial.open("w", encoding="ascii", newline="") as file:
        file.writelines(f"{line}\n" for line in ("HIERARCHY", *_block("Hips", motion, orders)))
        file.write(f"MOTION\nFrames: {len(span)}\nFrame Time: {1 / shot.grid.rate:.10f}\n")
        np.savetxt(file, np.hstack(columns).round(4) + 0.0, "%.4f")  # The sum clears minus zeros.


def _children(name: str) -> list[str]:
    return [bone.name for bone in BONES.values() if bone.parent == name]


def _depth_first(name: str) -> Iterator[str]:
    yield name
    for child in _children(name):
        yield from _depth_first(child)


def _block(name: str, motion: Motion, orders: dict[str, str]) -> list[str]:
    root = BONES[name].parent is None
    channels = [f"{axis}position" for axis in "XYZ" * root] + [f"{a}rotation" for a in orders[name]]
    below = [line for child in _children(name) for line in _block(child, motion, orders)]
    inside = [
        _offset(motion.offset_m(name)),
        f"CHANNELS {len(channels)} {' '.join(channels)}",
        *(below or ["End Site", "{", f"\t{_offset(motion.tips_m[name])}", "}"]),
    ]
    return [f"{'ROOT' if root else 'JOINT'} {name}", "{", *(f"\t{line}" for line in inside), "}"]


def _offset(offset_m: Float[np.ndarray, "3"]) -> str:
    return "OFFSET " + " ".join(f"{x:z.4f}" for x in _CM_PER_M * offset_m)


def _euler_angles(rotations: Rotation) -> tuple[str, Float[np.ndarray, "tick 3"]]:
    """Without jumps, and in the first order that stays clear of gimbal lock, or else the clearest.

    No one order would do: a seated hip, a hanging arm and a quarter turn each lock another.
    """
    R = rotations.as_matrix()
    # This entry of the matrix is the sine of the middle angle, up to its sign.
    locks = [np.abs(R[:, "XYZ".index(a), "XYZ".index(c)]).max() for a, _, c in map(tuple, _ORDERS)]
    order = _ORDERS[np.maximum(locks, _CLEAR_OF_LOCK).argmin()]
    with warnings.catch_warnings(action="ignore"):  # At a lock the angles are still right.
        angles = rotations.as_euler(order)
    # Two sets of angles give each rotation. Each tick takes the set that continues the one before.
    other = np.pi + angles * [1, -1, 1]
    near, far = (np.cos(x[1:] - angles[:-1]).sum(axis=1) for x in (angles, other))
    swapped = np.cumsum(np.r_[False, far > near]) % 2 == 1
    return order, np.unwrap(np.where(swapped[:, None], other, angles), axis=0)
