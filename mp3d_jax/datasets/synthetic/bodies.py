"""Many people from a few mocap subjects: other poses and proportions, made under `jit`.

Everything here is in the joint order of `skeletons.MP3D`, with y up.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from mp3d_jax.datasets.transforms.draws import Draws
from mp3d_jax.geometry.rotations import about, rotate, unit
from mp3d_jax.geometry.skeletons import MP3D, STANDARD_SHOULDER_TO_ANKLE_M

Body = Float[Array, "22 3"]

_HEAD = MP3D.indices("head", "head_top", "nose", "left_eye", "right_eye", "left_ear", "right_ear")
_SHOULDERS, _ELBOWS, _WRISTS, _HIPS, _KNEES, _ANKLES = (
    MP3D.indices(f"left_{part}", f"right_{part}")
    for part in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
)
_NECK, _PELVIS, _SPINE = MP3D.indices("neck", "pelvis", "spine")
_SIDES = np.array([[1.0], [-1.0]], np.float32)
_UP = np.array([0, 1, 0], np.float32)


def vary(body: Body, donor: Body, rng: Draws) -> Body:
    """A new person of standard size around their pelvis, perhaps with the donor's arms."""
    upright = unit(body[_NECK] - body[_PELVIS])[1] > 0.75
    # Others often rest on their arms.
    body = _borrow_arms(body, donor, rng.chance(jnp.where(upright, 0.35, 0.12)), rng)
    body = jnp.where(rng.chance(0.5), body[MP3D.mirror] * jnp.array([-1, 1, 1]), body)
    body = jnp.where(upright & rng.chance(0.12), _seated(body, rng), body)
    body = _reshape_head(_reshape_limbs(_reshape_torso(body, rng), rng), rng)
    body = jnp.where(upright & rng.chance(0.04), _lying(body, rng), body)
    return (body - body[_PELVIS]) * STANDARD_SHOULDER_TO_ANKLE_M / shoulder_to_ankle(body)


def shoulder_to_ankle(body: Body) -> Float[Array, ""]:
    """Along the back and the legs, so that it does not change with the pose."""
    back = _length(body[_SHOULDERS].mean(0) - body[_SPINE]) + _length(body[_SPINE] - body[_PELVIS])
    legs = _length(body[_HIPS] - body[_KNEES]) + _length(body[_KNEES] - body[_ANKLES])
    return back[0] + legs.mean()


def _length(vectors: Array) -> Array:
    return jnp.linalg.norm(vectors, axis=-1, keepdims=True)


def _axes(pair: Float[Array, "2 3"], up: Float[Array, "3"]) -> Float[Array, "3 3"]:
    """Rows for left, up and forward, from a left and a right joint."""
    left = unit(pair[0] - pair[1])
    forward = unit(jnp.cross(left, up))
    return jnp.stack([left, jnp.cross(forward, left), forward])


def _chest(body: Body) -> Float[Array, "3 3"]:
    return _axes(body[_SHOULDERS], body[_NECK] - body[_SPINE])


def _borrow_arms(body: Body, donor: Body, any_arm: Bool[Array, ""], rng: Draws) -> Body:
    R_body_donor = _chest(body).T @ _chest(donor)
    borrowed = any_arm & rng.chance(0.8, (2, 1))
    for joints in (_ELBOWS, _WRISTS):
        moved = body[_SHOULDERS] + rotate(R_body_donor, donor[joints] - donor[_SHOULDERS])
        body = body.at[joints].set(jnp.where(borrowed, moved, body[joints]))
    return body


def _seated(body: Body, rng: Draws) -> Body:
    """The mocap has few chairs, and photos have many."""
    axes = _axes(body[_HIPS] * (1 - _UP), jnp.asarray(_UP))
    spread = _SIDES[:, 0] * (0.2 + 0.2 * rng.normal() + 0.12 * rng.normal((2,)))
    thigh_rise = -0.1 + 0.25 * rng.normal() + 0.1 * rng.normal((2,))
    shin_reach = rng.uniform(low=-0.5, high=0.9) + 0.2 * rng.normal((2,))
    thighs = unit(jnp.stack([spread, thigh_rise, jnp.ones(2)], axis=-1)) @ axes
    shins = jnp.stack([0.2 * rng.normal((2,)), -jnp.cos(shin_reach), jnp.sin(shin_reach)], axis=-1)
    knees = body[_HIPS] + thighs * _length(body[_KNEES] - body[_HIPS])
    ankles = knees + unit(shins) @ axes * _length(body[_ANKLES] - body[_KNEES])
    lean = axes.T @ about(0, 0.25 * rng.normal()) @ axes
    leaning = body[_PELVIS] + rotate(lean, body - body[_PELVIS])
    return leaning.at[_HIPS].set(body[_HIPS]).at[_KNEES].set(knees).at[_ANKLES].set(ankles)


def _lying(body: Body, rng: Draws) -> Body:
    """Any side up, or on the way there, as in a bed, on a sofa, in a dive or in a somersault."""
    axes = _axes(body[_HIPS] * (1 - _UP), jnp.asarray(_UP))
    tipped = 0.7 + jnp.where(rng.chance(0.2), np.pi - 0.7, 1.0) * rng.uniform()
    fallen = about(0, -tipped) @ about(1, 2 * rng.normal())
    return rotate(fallen @ axes, body)


def _reshape_torso(body: Body, rng: Draws) -> Body:
    """Labelling conventions differ more than people do, most of all at the hips and the neck."""
    hips, chest = _axes(body[_HIPS], body[_SPINE] - body[_PELVIS]), _chest(body)
    pelvis = body[_PELVIS] + (rng.normal((3,)) * jnp.array([0, 0.03, 0.015]) + 0.015 * _UP) @ hips
    hip_width = rng.uniform(low=0.14, high=0.27)
    shoulder_width = 0.35 + 0.033 * rng.normal()
    shoulders = body[_SHOULDERS].mean(0) + _SIDES * chest[0] * shoulder_width / 2
    shoulders += rng.normal((2, 3)) * jnp.array([0.004, 0.012, 0.012]) @ chest
    for joints in (_ELBOWS, _WRISTS):
        body = body.at[joints].add(shoulders - body[_SHOULDERS])
    return (
        body.at[_PELVIS].set(pelvis)
        .at[_HIPS].set(pelvis + _SIDES * hips[0] * hip_width / 2)
        .at[_SHOULDERS].set(shoulders)
        .at[_SPINE].add(rng.normal((3,)) * jnp.array([0.003, 0.025, 0.015]) @ chest)
        .at[_NECK].add(rng.normal((3,)) * jnp.array([0.004, 0.025, 0.015]) @ chest)
    )  # fmt: skip


def _reshape_limbs(body: Body, rng: Draws) -> Body:
    reshaped = body
    # The mocap's wrists lie short of where photos are labelled, so forearms get a length.
    lengths_m: list[ArrayLike] = [0.285, 0.24, _length(body[_KNEES] - body[_HIPS]), 0.41]
    chains = [(_SHOULDERS, _ELBOWS), (_ELBOWS, _WRISTS), (_HIPS, _KNEES), (_KNEES, _ANKLES)]
    wobble = rng.uniform() * jnp.array([0.15, 0.25, 0.07, 0.08])
    for i, (near, far) in enumerate(chains):
        direction = unit(unit(body[far] - body[near]) + wobble[i] * rng.normal((2, 3)))
        length = lengths_m[i] * jnp.exp(0.05 * rng.normal() + 0.015 * rng.normal((2, 1)))
        reshaped = reshaped.at[far].set(reshaped[near] + direction * length)
    return reshaped


def _reshape_head(body: Body, rng: Draws) -> Body:
    chest = _chest(body)
    nod, turn, tilt = rng.normal((3,)) * jnp.array([0.18, 0.35, 0.08])
    nod -= 0.1  # The mocap's heads hang lower than those in photos.
    R = chest.T @ about(1, turn) @ about(0, nod) @ about(2, tilt) @ chest
    centre = body[_HEAD[0]]
    head = rotate(R, body[_HEAD] - centre) * jnp.exp(0.07 * rng.normal())
    head = head.at[1].multiply(jnp.exp(0.15 * rng.normal()))
    shift = (rng.normal((3,)) * jnp.array([0.008, 0.02, 0.02]) + jnp.array([0, 0, 0.015])) @ chest
    return body.at[_HEAD].set(centre + shift + head)
