"""One HTML file that shows a scene offline: each image beside its people in 3D."""

from mp3d_jax.io.viewer.page import write_viewer

__all__ = ["write_viewer"]
