"""The rig's rotations, from joint positions.

Each bone points exactly at its end. Positions leave only its twist open, which the torso takes
from the hips and the shoulders, the head from the face, and a limb from the plane it bends in.
"""

import dataclasses

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from mp3d_jax.geometry.rotations import unit
from mp3d_jax.io.exports.rig import BONES, SIDES, Vectors, X, Y, Z, across, completed, norm

_Direction = Float[np.ndarray, "3"]


@dataclasses.dataclass(frozen=True)
class _Limb:
    """A left one, in the axes of the rest pose."""

    upper: str
    lower: str
    torso: str
    bends_to: _Direction
    midway: _Direction
    """The upper bone swings by way of this. That is smooth but opposite it, where no limb goes."""
    twists_deg: tuple[int, int]
    """The range of the upper bone's twist."""


_LIMBS = (
    _Limb("Arm", "ForeArm", "Spine1", Z, np.array([0.87, -0.1, 0.48]), (-135, 100)),
    _Limb("UpLeg", "Leg", "Hips", -Z, np.array([0, -0.8, 0.6]), (-80, 80)),
)
_STRAIGHT_DEG, _BENT_DEG = 10, 45
_FASTEST_TWIST_DEG_S = 900
"""The plane of a limb can turn over within a frame as it straightens. The bone does not."""


@dataclasses.dataclass(frozen=True, eq=False)
class Motion:
    points_m: dict[str, Vectors]
    """The joints that were given, and stand-ins for the rig's others."""
    R_world: dict[str, Rotation]
    """Of each bone, from its rest pose."""
    tips_m: dict[str, _Direction]
    """From each bone's start to its end at rest, with its median length."""

    def offset_m(self, name: str) -> _Direction:
        """From the start of a bone's parent to its own, at rest."""
        parent = BONES[name].parent
        return self.tips_m[parent] if parent else np.zeros(3)

    def local(self, name: str) -> Rotation:
        parent = BONES[name].parent
        return self.R_world[parent].inv() * self.R_world[name] if parent else self.R_world[name]


def motion_of(given: dict[str, Vectors], times_s: Float[np.ndarray, " row"]) -> Motion:
    points = completed(given)
    spans = {name: points[b.end] - points[b.start] for name, b in BONES.items() if b.end}
    hips, chest = unit(across(points, "hip")), unit(across(points, "shoulder"))
    face = _face(points, chest)
    leftward = {"Spine": hips + chest, "Spine1": chest, "Neck": chest + face, "Head": face}

    R = {"Hips": _aimed(Rotation.identity(len(hips)), X, hips)}
    R["Hips"] *= _about(X, _twist(R["Hips"], X, Y, spans["Spine"]))
    for name, left in leftward.items():
        R[name] = _aimed(R[BONES[name].parent or ""], Y, spans[name])
        R[name] *= _about(Y, _twist(R[name], Y, X, left))
    for side, sign in SIDES.items():
        for limb in _LIMBS:
            upper, lower = side.title() + limb.upper, side.title() + limb.lower
            R[upper] = _upper_bone(limb, sign, R[limb.torso], spans[upper], spans[lower], times_s)
    tips_m: dict[str, np.ndarray] = {"Hips": np.zeros(3)}
    for name, bone in BONES.items():
        if bone.parent and bone.end:
            tips_m[name] = bone.rest * np.median(norm(spans[name]))
            R[name] = R[name] if name in R else _aimed(R[bone.parent], bone.rest, spans[name])
        elif bone.parent:
            tips_m[name], R[name] = bone.rest * norm(tips_m[bone.parent]), R[bone.parent]
    return Motion(points, R, tips_m)


def steady_quaternions(rotations: Rotation) -> Float[np.ndarray, "row 4"]:
    """xyzw, each with the sign that is nearer the one before, so that they can be blended."""
    xyzw = rotations.as_quat().clip(-1, 1)
    turns = np.where(np.sum(xyzw[1:] * xyzw[:-1], axis=1) < 0, -1, 1)
    return xyzw * np.cumprod(np.r_[1, turns])[:, None]


def _face(points: dict[str, Vectors], chest: Vectors) -> Vectors:
    """Toward the head's left."""
    pairs = [p for p in ("ear", "eye") if {f"left_{p}", f"right_{p}"} <= points.keys()]
    left = sum((across(points, part) for part in pairs), 1e-3 * chest)
    if "nose" in points:
        up = unit(points["head_top"] - points["head"])
        left = left + np.cross(up, points["nose"] - points["head"])
    return unit(left)


def _upper_bone(
    limb: _Limb,
    sign: int,
    torso: Rotation,
    upper: Vectors,
    lower: Vectors,
    times_s: Float[np.ndarray, " row"],
) -> Rotation:
    """Twisted so that the elbow or the knee is a hinge, as far as it is bent enough to show it."""
    rest, midway = (x * [sign, 1, 1] for x in (BONES[f"Left{limb.upper}"].rest, limb.midway))
    swung = _aimed(torso, midway, upper) * _swing(rest, midway[None])[0]
    low, high = np.radians(np.sort(np.multiply(sign, limb.twists_deg)))
    # Beyond its range the twist fades out, so that a joint that is bent backward flips nothing.
    behind = (low + high) / 2 - np.pi
    twist = np.interp(
        _twist(swung, rest, limb.bends_to, lower),
        [behind, low, high],
        [0, low, high],
        period=2 * np.pi,
    )
    bend_deg = np.degrees(np.arccos(np.sum(unit(upper) * unit(lower), axis=1).clip(-1, 1)))
    twist *= np.interp(bend_deg, [_STRAIGHT_DEG, _BENT_DEG], [0, 1])
    return swung * _about(rest, _slowed(twist, np.radians(_FASTEST_TWIST_DEG_S) * times_s))


def _slowed(
    angle: Float[np.ndarray, " row"], reach: Float[np.ndarray, " row"]
) -> Float[np.ndarray, " row"]:
    """Midway between the nearest curves below and above that change no faster than `reach`."""
    both = np.stack([angle, -angle])
    forward = np.minimum.accumulate(both - reach, axis=1) + reach
    backward = np.minimum.accumulate((both + reach)[:, ::-1], axis=1)[:, ::-1] - reach
    below, above = np.minimum(forward, backward) * [[1], [-1]]
    return (below + above) / 2


def _aimed(R: Rotation, axis: _Direction, direction: Vectors) -> Rotation:
    """`R`, turned by the shortest way until its `axis` lies along `direction`."""
    return R * _swing(axis, R.apply(direction, inverse=True))


def _swing(start: _Direction, end: Vectors) -> Rotation:
    normal = np.cross(start, end)
    angle = np.arctan2(norm(normal), np.sum(start * end, axis=1, keepdims=True))
    normal = np.where(norm(normal) > 1e-7, normal, np.cross(start, [1, 2, 3]))
    return Rotation.from_rotvec(angle * unit(normal))


def _twist(
    R: Rotation, axis: _Direction, side: _Direction, direction: Vectors
) -> Float[np.ndarray, " row"]:
    """The angle about `R`'s own `axis` that turns its `side` toward `direction`."""
    local = R.apply(direction, inverse=True)
    return np.arctan2(local @ np.cross(axis, side), local @ side)


def _about(axis: _Direction, angle: Float[np.ndarray, " row"]) -> Rotation:
    return Rotation.from_rotvec(angle[:, None] * axis)
