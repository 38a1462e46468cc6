"""People over time."""

from mp3d_jax.tracking.bones import with_fixed_bones
from mp3d_jax.tracking.colours import body_colours
from mp3d_jax.tracking.identities import assign_ids
from mp3d_jax.tracking.smoothing import smooth_joints

__all__ = ["assign_ids", "body_colours", "smooth_joints", "with_fixed_bones"]
