"""Until eval.py imports `mp3d_jax.training.cluster`."""

from mp3d_jax.training.cluster import join_cluster

__all__ = ["join_cluster"]
