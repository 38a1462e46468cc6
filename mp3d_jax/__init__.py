"""Multi-person 3D pose from one camera.

scene = mp3d_jax.load().predict("photo.jpg")
scene.save("out")
"""

from typing import TYPE_CHECKING, Any

from mp3d_jax.errors import Mp3dError
from mp3d_jax.scene import Camera, Frame, Person, Scene

if TYPE_CHECKING:
    from mp3d_jax.inference.estimator import Estimator, load
    from mp3d_jax.io.results.poses_json import read_scene

__all__ = ["Camera", "Estimator", "Frame", "Mp3dError", "Person", "Scene", "load", "read_scene"]


def __getattr__(name: str) -> Any:
    # Importing `mp3d_jax.placement` or `mp3d_jax.io` must not bring in the networks.
    if name in ("Estimator", "load"):
        from mp3d_jax.inference import estimator

        return getattr(estimator, name)
    if name == "read_scene":
        from mp3d_jax.io.results.poses_json import read_scene

        return read_scene
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
