"""Where people stand and what lens saw them, from anyone's 2D and 3D joints."""

from mp3d_jax.placement.api import Placement, place, place_clip
from mp3d_jax.placement.losses import Loss
from mp3d_jax.placement.rounds import PlacedPoses, lift_and_place

__all__ = ["Loss", "PlacedPoses", "Placement", "lift_and_place", "place", "place_clip"]
