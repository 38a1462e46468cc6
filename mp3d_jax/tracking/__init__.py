"""People over time."""

from mp3d_jax.tracking.identities import assign_ids

__all__ = ["assign_ids"]
