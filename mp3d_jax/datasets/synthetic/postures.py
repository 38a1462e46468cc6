"""Postures that motion capture has little of, such as floor work, from ranges of joint angles.

Bodies have the joints of `skeletons.MP3D`, with x to their left, y up and z forward.
"""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.transform import Rotation

from mp3d_jax.datasets.mocap import with_neck_and_head
from mp3d_jax.geometry.skeletons import MP3D

Range = tuple[int, int]

_UP = np.array([0.0, 1.0, 0.0])
_HIP_M, _SPINE_M, _SHOULDER_M = (0.09, 0, 0), (0, 0.28, -0.02), (0.18, 0.23, 0.01)
_THIGH_M, _SHIN_M, _UPPER_ARM_M, _FOREARM_M = 0.41, 0.41, 0.285, 0.24
_FLESH_M = 0.06
"""How much nearer the floor a limb's joint can come than the trunk's."""
_BONES = (("shoulder", "elbow"), ("elbow", "wrist"), ("hip", "knee"), ("knee", "ankle"))
_HIP_FLEXION, _KNEE_FLEXION = (-25, 140), (0, 155)
_SHOULDER_FLEXION, _ELBOW_FLEXION = (-60, 185), (0, 145)


@dataclasses.dataclass(frozen=True)
class Posture:
    """Ranges in degrees. Joints stop at their limits, so a knee of (-50, 50) is often straight.

    A limb's swing is measured against gravity: 0 hangs down, and 90 points forward.
    """

    weight: int
    """How common it is."""
    lean: Range
    """Of the pelvis: 90 is face down, and -90 on the back."""
    back: Range
    """How far the chest curls forward from there."""
    thigh: Range
    """Its swing."""
    arm: Range
    """The upper arm's swing."""
    knee: Range = (0, 0)
    shin: Range | None = None
    """Its swing, in place of `knee`."""
    elbow: Range = (0, 120)
    forearm: Range | None = None
    """Its swing, in place of `elbow`."""
    other_leg: tuple[Range, Range] | None = None
    """The swings of its thigh and shin, if the legs differ."""
    leg_spread: Range = (-4, 22)
    leg_turn: Range = (-12, 25)
    """Outward, about the thigh."""
    arm_spread: Range = (0, 35)
    arm_turn: Range = (-65, 20)
    nod: Range = (-25, 25)
    spin: Range = (0, 0)
    """About the spine, after all else: it turns someone on their back onto a side."""
    rests_on: tuple[str, str] | None = None
    """Two pairs of joints that the whole body is tipped to bring level."""
    grounded: bool = False
    """Whether the trunk touches the floor, so that no limb can go lower."""


_PROPPED: dict[str, Any] = {"arm_spread": (0, 25), "arm_turn": (-25, 15), "nod": (-55, 15)}
_SPRAWLED: dict[str, Any] = {
    "arm_spread": (0, 80),
    "arm_turn": (-80, 80),
    "leg_turn": (-15, 55),
    "grounded": True,
}

# The first five are the weight, lean, back, thigh and arm.
# fmt: off
POSTURES = {
    "standing": Posture(
        12, (-4, 4), (-6, 12), (-6, 3), (-15, 20), knee=(-3, 8), elbow=(-10, 70),
        leg_spread=(-3, 9), arm_spread=(2, 20), nod=(-15, 20)),
    "bending": Posture(
        9, (10, 85), (0, 50), (-8, 40), (-15, 70), shin=(-25, 8), elbow=(0, 85),
        leg_spread=(-2, 16), nod=(-40, 15)),
    "on a chair": Posture(
        9, (-35, 10), (5, 40), (65, 108), (-15, 45), shin=(-35, 50), elbow=(15, 130),
        leg_spread=(-10, 30)),
    "at a table": Posture(
        7, (-10, 20), (5, 30), (75, 100), (5, 60), shin=(-35, 30), forearm=(70, 150),
        arm_turn=(-65, 0)),
    "squatting": Posture(
        7, (5, 55), (5, 45), (55, 120), (-5, 80), shin=(-55, -15), leg_spread=(2, 35),
        nod=(-40, 15)),
    "kneeling": Posture(7, (-8, 55), (0, 45), (-5, 72), (-10, 70), shin=(-100, -82)),
    "on one knee": Posture(
        4, (-5, 55), (0, 45), (-15, 65), (-10, 70), shin=(-100, -70),
        other_leg=((75, 125), (-40, 15))),
    "lunging": Posture(
        2, (-5, 45), (-10, 25), (-45, 0), (-30, 150), shin=(-85, -40),
        other_leg=((40, 90), (-25, 15))),
    "on all fours": Posture(
        7, (60, 100), (-10, 35), (-35, 60), (-25, 55), shin=(-105, -85), elbow=(-30, 80),
        rests_on=("wrist", "knee"), **_PROPPED),
    "on hands and feet": Posture(
        3, (75, 145), (-5, 30), (-50, 70), (-10, 50), knee=(-30, 120), elbow=(-10, 40),
        rests_on=("wrist", "ankle"), **_PROPPED),
    "plank": Posture(
        3, (66, 80), (-12, 12), (-78, -60), (-15, 20), knee=(-8, 12), elbow=(-10, 20),
        leg_spread=(-3, 10), rests_on=("wrist", "ankle"), **_PROPPED),
    "push-up": Posture(
        3, (76, 90), (-15, 10), (-88, -72), (-105, -15), knee=(-8, 12), forearm=(-10, 25),
        leg_spread=(-3, 10), arm_spread=(10, 60), arm_turn=(-20, 20), nod=(-45, 15),
        rests_on=("wrist", "ankle")),
    "on the forearms": Posture(
        2, (70, 88), (-35, 10), (-92, -65), (-20, 40), knee=(-50, 60), forearm=(75, 105),
        leg_spread=(-3, 30), nod=(-45, 15), rests_on=("elbow", "knee")),
    "face down": Posture(
        5, (80, 94), (-30, 8), (-97, -65), (-100, 95), knee=(-60, 100), elbow=(-20, 130),
        leg_spread=(-2, 40), nod=(-55, 5), spin=(-25, 25), **_SPRAWLED),
    "on the back": Posture(
        4, (-95, -80), (-5, 25), (84, 102), (70, 270), knee=(-15, 25), elbow=(-20, 130),
        spin=(-20, 20), **_SPRAWLED),
    "on the back, legs up": Posture(
        4, (-100, -75), (-5, 50), (100, 200), (70, 250), knee=(-10, 135), elbow=(-20, 140),
        spin=(-25, 25), **_SPRAWLED),
    "on a side": Posture(
        6, (-95, -72), (-5, 35), (85, 185), (90, 240), knee=(-10, 125), elbow=(0, 145),
        leg_spread=(-12, 12), arm_spread=(-20, 30), spin=(50, 120), grounded=True),
    "reclining": Posture(
        4, (-72, -30), (5, 40), (78, 140), (-30, 80), knee=(-25, 115), spin=(-25, 25)),
    "on the floor, legs out": Posture(
        4, (-40, 20), (5, 50), (84, 108), (-45, 85), knee=(-15, 35), elbow=(-20, 100),
        leg_spread=(-3, 42), grounded=True),
    "on the floor, knees up": Posture(
        4, (-45, 0), (10, 55), (100, 150), (-45, 80), shin=(15, 70), elbow=(-20, 110),
        leg_spread=(-3, 35), leg_turn=(-15, 50), grounded=True),
    "cross-legged": Posture(
        3, (-25, 15), (5, 45), (80, 125), (-15, 60), knee=(105, 155), leg_spread=(28, 55),
        leg_turn=(50, 90), grounded=True),
    "handstand": Posture(
        3, (160, 195), (-20, 10), (-205, -120), (-12, 12), knee=(-90, 90), elbow=(-15, 30),
        leg_spread=(-10, 40), **_PROPPED),
}
# fmt: on


def draw_postures(count: int, rng: np.random.Generator) -> Float[np.ndarray, "_count 22 3"]:
    """At least `count` bodies, of every posture by its weight."""
    total = sum(posture.weight for posture in POSTURES.values())
    return np.concatenate(
        [pose(p, int(np.ceil(count * p.weight / total)), rng) for p in POSTURES.values()]
    )


def pose(posture: Posture, count: int, rng: np.random.Generator) -> Float[np.ndarray, "count 22 3"]:
    """Bodies of about standard size, around their pelvis."""
    unlike = np.minimum(rng.uniform(0, 1.4, count), 1)

    def one(span: Range) -> Float[np.ndarray, " count"]:
        return rng.uniform(*span, count)

    def pair(span: Range) -> Float[np.ndarray, "side count"]:
        """The two sides of some bodies are alike, and those of others unrelated."""
        first = one(span)
        return rng.permuted([first, first + unlike * (one(span) - first)], axis=0)

    lean, back = one(posture.lean), one(posture.back)
    sideways, twist = rng.normal(0, [[9], [14]], (2, count)) * unlike
    R_pelvis = _turn(lean, 0 * lean, 0 * lean)
    R_back = R_pelvis * _turn(back / 3, sideways / 2, twist / 3)
    R_chest = R_pelvis * _turn(back, sideways, twist)
    R_head = R_chest * _turn(one(posture.nod), sideways / 2, twist)

    thigh, arm = pair(posture.thigh), pair(posture.arm)
    knee = thigh - pair(posture.shin) if posture.shin else pair(posture.knee)
    if posture.other_leg:
        thigh[1] = one(posture.other_leg[0])
        knee[1] = thigh[1] - one(posture.other_leg[1])
    elbow = pair(posture.forearm) - arm if posture.forearm else pair(posture.elbow)
    hip = np.clip(thigh + lean, *_HIP_FLEXION)
    shoulder = np.clip(arm + lean + back, *_SHOULDER_FLEXION)
    knee, elbow = np.clip(knee, *_KNEE_FLEXION), np.clip(elbow, *_ELBOW_FLEXION)
    legs = np.stack([hip, pair(posture.leg_spread), pair(posture.leg_turn), knee], 1)
    arms = np.stack([shoulder, pair(posture.arm_spread), pair(posture.arm_turn), -elbow], 1)

    at = {"spine": R_back.apply(_SPINE_M)}
    for side, sign, leg, arm in zip(("left", "right"), (1, -1), legs, arms, strict=True):
        flip = np.array([sign, 1, 1])
        for name, xyz in zip(("hip", "knee", "ankle"), _limb(leg, _THIGH_M, _SHIN_M), strict=True):
            at[f"{side}_{name}"] = R_pelvis.apply((_HIP_M + xyz) * flip)
        points = _limb(arm, _UPPER_ARM_M, _FOREARM_M)
        for name, xyz in zip(("shoulder", "elbow", "wrist"), points, strict=True):
            at[f"{side}_{name}"] = at["spine"] + R_chest.apply((_SHOULDER_M + xyz) * flip)
    to_neck = R_chest.apply(_UP)
    body = with_neck_and_head(at, to_neck, to_neck + R_head.apply(_UP), R_head.as_matrix())

    R = Rotation.from_rotvec(R_pelvis.apply(_UP) * one(posture.spin)[:, None], degrees=True)
    if posture.rests_on:
        front, rear = (body[:, _pair(part)].mean(axis=1) for part in posture.rests_on)
        _, rise, reach = (front - rear).T
        # Hands that are beside the feet say nothing of the slope.
        R = _turn(np.degrees(np.arctan2(rise, np.maximum(reach, 0.3))), 0 * lean, 0 * lean)
    body = body @ R.as_matrix().mT
    return (_above_the_floor(body) if posture.grounded else body).astype(np.float32)


def _above_the_floor(body: Float[np.ndarray, "count 22 3"]) -> Float[np.ndarray, "count 22 3"]:
    """Bones that would go through the floor swing up to it."""
    floor = body[:, np.r_[_pair("hip"), _pair("shoulder")], 1].min(axis=1)[:, None] - _FLESH_M
    raised = body.copy()
    for parts in _BONES:
        near, far = map(_pair, parts)
        bone = body[:, far] - body[:, near]
        rise = np.maximum(bone[..., 1], floor - raised[:, near, 1])
        level = np.linalg.norm(bone[..., ::2], axis=-1)
        bone *= (np.sqrt(np.sum(bone**2, axis=-1) - rise**2) / level)[..., None]
        bone[..., 1] = rise
        raised[:, far] = raised[:, near] + bone
    return raised


def _pair(part: str) -> Int[np.ndarray, "2"]:
    return MP3D.indices(f"left_{part}", f"right_{part}")


def _turn(forward: np.ndarray, sideways: np.ndarray, twist: np.ndarray) -> Rotation:
    return Rotation.from_euler("XZY", np.stack([forward, sideways, twist], -1), degrees=True)


def _limb(
    angles: Float[np.ndarray, "4 count"], upper_m: float, lower_m: float
) -> Float[np.ndarray, "3 count 3"]:
    """The joints of a left limb, from its flexion, spread, turn, and backward bend."""
    flexion, spread, turn, hinge = angles
    R = _turn(-flexion, spread, turn)
    middle = R.apply(-upper_m * _UP)
    end = middle + (R * _turn(hinge, 0 * hinge, 0 * hinge)).apply(-lower_m * _UP)
    return np.stack([0 * middle, middle, end])
