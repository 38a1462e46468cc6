"""The joints of files that give only their number. An empty name is passed over."""

from mp3d_jax.geometry.skeletons import COCO, Skeleton


def _sides(*parts: str) -> tuple[str, ...]:
    return tuple(f"{side}_{part}" for side in ("right", "left") for part in parts)


# OpenPose's "neck" is midway between the shoulders, and so below ours.
_UPPER = ("nose", "thorax", *_sides("shoulder", "elbow", "wrist"))
_LOWER = (*_sides("hip", "knee", "ankle"), *_sides("eye"), *_sides("ear"))

# COCO's 17 come first in COCO with feet, Halpe 26, COCO-WholeBody and Halpe 136.
RESULTS = {count: Skeleton(COCO.joints + ("",) * (count - 17)) for count in (17, 23, 26, 133, 136)}
OPENPOSE = RESULTS | {
    18: Skeleton(_UPPER + _LOWER),
    25: Skeleton((*_UPPER, "pelvis", *_LOWER, *("",) * 6)),
}
