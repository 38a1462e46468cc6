"""From pixels to placed people as one pure function, and the stages that it composes.

model = functional.load("default", max_people=8)
people = jax.jit(model.apply)(model.params, images)
"""

from mp3d_jax.functional.model import Model, load
from mp3d_jax.geometry.people import People

__all__ = ["Model", "People", "load"]
