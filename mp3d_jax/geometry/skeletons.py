"""Named skeletons. Joints are matched between them by name; left and right are the subject's."""

import dataclasses
import re
from typing import TypeVar

import numpy as np
from jaxtyping import Array, Bool, Float, Int

Values = TypeVar("Values", Array, np.ndarray)

# As in left_toe, "Left Toe", toeLeft, LToe, l_toe and toe_L.
_SIDE = re.compile(
    r"(?<![A-Za-z])(left|right|LEFT|RIGHT)(?![a-z])|(Left|Right)(?![a-z])"
    r"|^[lrLR](?=[_ ]|[A-Z][a-z])|(?<=[_. ])[lrLR]$"
)
_OPPOSITE = {"left": "right", "Left": "Right", "LEFT": "RIGHT", "l": "r", "L": "R"}
_OPPOSITE |= {right: left for left, right in _OPPOSITE.items()}


@dataclasses.dataclass(frozen=True)
class Skeleton:
    """An ordered set of joint names."""

    joints: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.joints)

    def indices(self, *names: str) -> Int[np.ndarray, " name"]:
        return np.array([self.joints.index(name) for name in names], dtype=int)

    @property
    def mirror(self) -> Int[np.ndarray, " joint"]:
        """The permutation that swaps left and right. A joint without a partner stays."""
        pairs = zip(self.joints, map(_other_side, self.joints), strict=True)
        return self.indices(*(other if other in self.joints else name for name, other in pairs))

    @property
    def one_sided(self) -> Bool[np.ndarray, " joint"]:
        """Left or right joints without a partner, which a mirror image has no label for."""
        return np.array([_other_side(name) not in self.joints for name in self.joints])

    @property
    def bones(self) -> list[tuple[int, int]]:
        """Pairs of joints to draw a line between."""
        pairs = [*_LIMBS, *(_SPINE if {"neck", "pelvis"} <= set(self.joints) else _TORSO)]
        if "spine" not in self.joints:
            pairs.append(("neck", "pelvis"))
        if "head" not in self.joints:
            pairs.append(("head_top", "neck"))
        index = {name: i for i, name in enumerate(self.joints)}
        return [(index[a], index[b]) for a, b in pairs if a in index and b in index]

    def take_from(self, source: "Skeleton", values: Values, *, axis: int) -> Values:
        """Reorder the joint `axis` of `values` from `source`. Joints that it lacks become zero."""
        xp = values.__array_namespace__()
        zero = xp.zeros_like(values.take(np.array([0]), axis))
        index = {name: i for i, name in enumerate(source.joints)}
        order = [index.get(name, len(source)) for name in self.joints]
        return xp.concatenate([values, zero], axis).take(np.array(order, int), axis)

    def update_from(
        self, own: np.ndarray, source: "Skeleton", values: np.ndarray, *, axis: int
    ) -> np.ndarray:
        """`own`, with the `values` of each joint that `source` has too."""
        taken = self.take_from(source, values, axis=axis)
        if taken.shape != own.shape:
            return taken  # Of another network, which whoever fills it in will say.
        shared = np.isin(self.joints, source.joints)
        return np.where(shared, taken.swapaxes(axis, -1), own.swapaxes(axis, -1)).swapaxes(axis, -1)


def _other_side(name: str) -> str:
    return _SIDE.sub(lambda side: _OPPOSITE[side[0]], name, count=1)


def _paired(*parts: str) -> tuple[str, ...]:
    return tuple(f"{side}_{part}" for part in parts for side in ("left", "right"))


def _chain(side: str, *parts: str) -> tuple[str, ...]:
    return tuple(f"{side}_{part}" for part in parts)


_ARM = ("shoulder", "elbow", "wrist")
_LEG = ("hip", "knee", "ankle")
_LIMBS = [
    *zip(_paired("shoulder", "elbow"), _paired("elbow", "wrist"), strict=True),
    *zip(_paired("hip", "knee"), _paired("knee", "ankle"), strict=True),
    *zip(_paired("ear"), _paired("eye"), strict=True),
    *((eye, "nose") for eye in _paired("eye")),
]
_SPINE = [
    *(("neck", shoulder) for shoulder in _paired("shoulder")),
    *(("pelvis", hip) for hip in _paired("hip")),
    ("pelvis", "spine"),
    ("spine", "neck"),
    ("neck", "head"),
    ("head", "head_top"),
]
_TORSO = [
    *zip(_paired("shoulder"), _paired("hip"), strict=True),
    ("left_shoulder", "right_shoulder"),
    ("left_hip", "right_hip"),
]

STANDARD_SHOULDER_TO_ANKLE_M = 1.33
"""Torso, thigh and shin of an adult who is 1.72 m tall in shoes. Everyone is given this size."""

LIMBS = Skeleton(_paired(*_ARM, *_LEG))
COCO = Skeleton(("nose", *_paired("eye", "ear"), *LIMBS.joints))
MP3D = Skeleton((*COCO.joints, "head_top", "neck", "pelvis", "spine", "head"))
"""What shipped models give."""
LSP = Skeleton(
    (
        *_chain("right", *_LEG[::-1]),
        *_chain("left", *_LEG),
        *_chain("right", *_ARM[::-1]),
        *_chain("left", *_ARM),
        "neck",
        "head_top",
    )
)
MPII = Skeleton((*LSP.joints[:6], "pelvis", "thorax", "neck", "head_top", *LSP.joints[6:12]))
"""The thorax is midway between the shoulders, and so below our neck."""
LIP = Skeleton(tuple("spine" if name == "thorax" else name for name in MPII.joints))
PANOPTIC = Skeleton(
    (
        "thorax",
        "nose",
        "pelvis",
        *_chain("left", *_ARM, *_LEG),
        *_chain("right", *_ARM, *_LEG),
        *_chain("left", "eye", "ear"),
        *_chain("right", "eye", "ear"),
    )
)
"""Its authors call the thorax the neck, but it is midway between the shoulders."""
MUPOTS = Skeleton(
    (
        "head_top",
        "neck",
        *_chain("right", *_ARM),
        *_chain("left", *_ARM),
        *_chain("right", *_LEG),
        *_chain("left", *_LEG),
        "pelvis",
        "spine",
        "head",
    )
)
H36M = Skeleton(
    (
        "pelvis",
        *_chain("right", *_LEG),
        *_chain("left", *_LEG),
        "spine",
        "neck",
        "nose",
        "head_top",
        *_chain("left", *_ARM),
        *_chain("right", *_ARM),
    )
)
"""Human3.6M's usual 17. Others call its neck the thorax, and its head top the head."""

_OKS_SIGMAS = {
    "nose": 0.026,
    "eye": 0.025,
    "ear": 0.035,
    "shoulder": 0.079,
    "elbow": 0.072,
    "wrist": 0.062,
    "hip": 0.107,
    "knee": 0.087,
    "ankle": 0.089,
}


def oks_sigmas(skeleton: Skeleton) -> Float[np.ndarray, " joint"]:
    """How far COCO's annotators disagree, per joint. Joints that it lacks get the shoulder's."""
    parts = [name.rpartition("_")[2] for name in skeleton.joints]
    return np.array([_OKS_SIGMAS.get(part, _OKS_SIGMAS["shoulder"]) for part in parts])
