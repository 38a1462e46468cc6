"""HG-RCNN's weak-perspective placement (Eq. 1 and 2), from which the solver starts."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.placement.problem import SCALE, Params, Problem, contact_scale

_TORSO = {"neck", "spine", "pelvis", "left_shoulder", "right_shoulder", "left_hip", "right_hip"}


def first_guess(problem: Problem, skeleton: Skeleton | None) -> Params:
    """The prior's lens, and each person at the ratio of their 2D size to their orthographic size.

    Size is the summed length of the torso's bones, which foreshorten least. Where none is named
    and given, it is the summed distance of the joints from their centroid.
    """
    flat = jnp.stack([problem.joints_px, problem.joints_m[:2]])
    size = _summed_length(flat, problem.weights)
    bones = [b for b in skeleton.bones if _in_torso(b, skeleton)] if skeleton else []
    if bones:
        start, end = np.array(bones).T
        given = (problem.weights[:, start] > 0) & (problem.weights[:, end] > 0)
        torso = _summed_length(flat[..., start] - flat[..., end], given.astype(flat.dtype))
        size = jnp.where((torso > 0).all(0), torso, size)

    one = jnp.ones((), flat.dtype)
    scale = size[0] / jnp.where(size[1] > 0, size[1], 1)
    scale = jnp.clip(scale, problem.min_scale, contact_scale(one, problem) / 2)
    return Params(jnp.zeros((len(scale), 3), flat.dtype).at[:, SCALE].set(scale), one, one)


def _in_torso(bone: tuple[int, int], skeleton: Skeleton) -> bool:
    return {skeleton.joints[joint] for joint in bone} <= _TORSO


def _summed_length(
    vectors: Float[Array, "space 2 person vector"], weights: Float[Array, "person vector"]
) -> Float[Array, "space person"]:
    return (weights * jnp.sqrt(vectors[:, 0] ** 2 + vectors[:, 1] ** 2)).sum(-1)
