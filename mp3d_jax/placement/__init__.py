"""Where people stand and what lens saw them, from anyone's 2D and 3D joints."""

from mp3d_jax.placement.api import Placement, place, place_clip
from mp3d_jax.placement.losses import Loss

__all__ = ["Loss", "Placement", "place", "place_clip"]
