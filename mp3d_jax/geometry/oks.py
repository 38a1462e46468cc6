"""COCO's object keypoint similarity (OKS)."""

from jaxtyping import Float

from mp3d_jax.geometry.arrays import Values, namespace
from mp3d_jax.geometry.skeletons import Skeleton, oks_sigmas


def joint_similarity(
    a_px: Float[Values, "*#batch joint 2"],
    b_px: Float[Values, "*#batch joint 2"],
    area_px: Float[Values, "*#batch"],
    skeleton: Skeleton,
) -> Float[Values, "*batch joint"]:
    """Of each joint, for a person who covers `area_px`. OKS is its mean over labelled joints."""
    spread = 8 * oks_sigmas(skeleton).astype("f4") ** 2 * (area_px[..., None] + 1e-6)
    return namespace(a_px, b_px, area_px).exp(-((a_px - b_px) ** 2).sum(axis=-1) / spread)
