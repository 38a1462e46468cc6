"""Where people stand and what lens saw them, from anyone's 2D and 3D joints."""

from mp3d_jax.placement.api import least_squares, place, place_clip
from mp3d_jax.placement.flat import LeastSquares
from mp3d_jax.placement.losses import Loss
from mp3d_jax.placement.result import Placement
from mp3d_jax.placement.rounds import PlacedPoses, lift_and_place
from mp3d_jax.placement.term import Estimate, Term
from mp3d_jax.placement.terms import body_size, common_floor, focal_prior, smooth_motion

__all__ = [
    "Estimate",
    "LeastSquares",
    "Loss",
    "PlacedPoses",
    "Placement",
    "Term",
    "body_size",
    "common_floor",
    "focal_prior",
    "least_squares",
    "lift_and_place",
    "place",
    "place_clip",
    "smooth_motion",
]
