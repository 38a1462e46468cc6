"""Which joints MubyNet looks for, and which pairs of them it tries to join."""

import dataclasses

import numpy as np
from jaxtyping import Int

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import H36M, MP3D, Skeleton

Pairs = tuple[tuple[str, str], ...]


@dataclasses.dataclass(frozen=True)
class Tree:
    pose_joints: tuple[str, ...]
    """What the volume gives in 3D. Those that end a limb have 2D maps too."""
    limbs: Pairs
    """The kinematic tree, along which the volume is written."""
    bridges: Pairs = ()
    """Further pairs, which hold a person together across a hidden joint."""
    root: str = "pelvis"

    def __post_init__(self) -> None:
        named = {self.root, *(name for limb in self.limbs for name in limb)}
        if strange := named - set(self.pose_joints):
            raise Mp3dError(f"The tree has no pose joint {min(strange)}. Add it, or mend the name.")
        if strange := {name for bridge in self.bridges for name in bridge} - set(self.joints):
            raise Mp3dError(f"A bridge ends at {min(strange)}, where no limb does. Remove it.")
        if not self.limbs:
            raise Mp3dError("The tree has no limbs. Give at least one pair of joints.")

    @property
    def joints(self) -> tuple[str, ...]:
        """Those with 2D maps."""
        return tuple(name for name in self.pose_joints if any(name in limb for limb in self.limbs))

    @property
    def in_pose(self) -> Int[np.ndarray, " joint"]:
        """Where each of `joints` is among `pose_joints`."""
        return Skeleton(self.pose_joints).indices(*self.joints)

    @property
    def pairs(self) -> Int[np.ndarray, "pair 2"]:
        """The limbs and then the bridges, as indices of `joints`."""
        skeleton = Skeleton(self.joints)
        return np.array([skeleton.indices(*pair) for pair in self.limbs + self.bridges])


def _pairs(text: str) -> Pairs:
    """From "a-b c-d", where a * stands for each side in turn, and a ~ for the other."""
    sides = ("left_", "right_"), ("right_", "left_")
    words = (word.replace("*", a).replace("~", b) for word in text.split() for a, b in sides)
    return tuple((a, b) for a, b in (word.split("-") for word in dict.fromkeys(words)))


_ARMS_AND_LEGS = "*shoulder-*elbow *elbow-*wrist *hip-*knee *knee-*ankle"
_ACROSS = "*shoulder-*wrist *hip-*ankle *shoulder-*knee ~shoulder-*elbow left_hip-right_hip"

# No dataset labels both the face and the neck, so each hangs from the shoulders on its own.
MP3D_TREE = Tree(
    MP3D.joints,
    _pairs(
        f"left_shoulder-right_shoulder *shoulder-*hip {_ARMS_AND_LEGS} left_shoulder-nose "
        "nose-*eye *eye-*ear left_shoulder-neck neck-head_top"
    ),
    _pairs(
        f"right_shoulder-nose right_shoulder-neck *shoulder-*ear {_ACROSS} right_shoulder-head_top"
    ),
)
H36M_TREE = Tree(
    H36M.joints,
    _pairs(f"pelvis-spine spine-neck pelvis-*hip neck-*shoulder {_ARMS_AND_LEGS} neck-nose"),
    _pairs(f"left_shoulder-right_shoulder *shoulder-*hip *shoulder-nose {_ACROSS}"),
)
"""The paper's, less a 2D map of the head's top, which COCO cannot teach."""
