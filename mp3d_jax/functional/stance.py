"""What placed poses say about gravity, the ground under them, and their owners' age."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_sum
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from mp3d_jax.geometry.arrays import largest
from mp3d_jax.geometry.rotations import unit
from mp3d_jax.geometry.skeletons import COCO, STANDARD_SHOULDER_TO_ANKLE_M, Skeleton
from mp3d_jax.placement.choices import AGE_LOG_SIZES, AGE_SHARES
from mp3d_jax.placement.standing import FloorPrior, Groups
from mp3d_jax.placement.terms import lowest_shares

Joints = Float[Array, "person joint 3"]
PerJoint = Float[Array, "person joint"]

USUAL_UP, USUAL_UP_SD = (0.0, -np.cos(0.08), -np.sin(0.08)), 0.26
"""With no evidence: a camera that looks down a little, give or take 15 degrees."""
KNOWN_UP_SD = 0.15
ROLL_SD = 0.07
"""Cameras are seldom rolled by more, unless the evidence says so."""
GROUND_SLOPE_SD = 0.025
_BODY_LEAN_SD = 0.1
_UPRIGHT_COSINE = 0.57
"""Of the trunk's angle to the vertical: 55 degrees."""
_FIXED_SD, _FREE_HEIGHT_SD_M = 1e-3, 100.0

_CLEARANCE_M, _CONTACT_SD_M = 0.08, 0.03
"""Of an ankle above the ground."""
_DOUBTFUL_SD_M, _INFERRED_SD_M, _LYING_SD_M, _FOOT_DEPTH_SD_M = 0.1, 0.15, 0.06, 0.09

_PARTS = "shoulder", "hip", "knee", "ankle"
_CHAIN = Skeleton(tuple(f"{side}_{part}" for part in _PARTS for side in ("left", "right")))
_SHOULDER, _HIP, _KNEE, _ANKLE = range(4)

_FACE = Skeleton(COCO.joints[:5])
_FACE_M = np.array([(0, -5, 105), (33, 28, 80), (-33, 28, 80), (80, 0, 0), (-80, 0, 0)]) / 1000
"""The standard body's nose, eyes and ears: left, up and forward."""
_HEAD_GROWTH, _HEAD_LOG_SD = 0.4, 0.09
"""A head's size goes as this power of the body's."""
_LABEL_SD_M, _LABEL_SD_PX = 0.012, 1.0
_FACE_ODDS = 0.5, 12.0
"""COCO's labelled faces bear out odds of 50 for a child, but keypoint tools draw heads
differently. So a face may widen an error bar, and never makes a child on its own."""
_COMPANION_ODDS, _COMPANION_LOG_SD, _COMPANION_REACH_M = 8.0, 0.13, 1.2


def upright(joints_m: Joints, up: Array, skeleton: Skeleton) -> Float[Array, " person"]:
    """From 0 to 1. A skeleton without shoulders, hips, knees or ankles gives 0."""
    chain_m = _chain(joints_m, skeleton).mean(2)
    cosine = (unit(chain_m[:, _SHOULDER] - chain_m[:, _HIP]) * up).sum(-1)
    return jnp.clip((cosine - _UPRIGHT_COSINE) / 0.1 + 0.5, 0, 1)


def up_of_bodies(joints_m: Joints, weight: Float[Array, " person"], skeleton: Skeleton) -> tuple:
    """With its sd, for a model without a camera network. Only straight bodies count."""
    chain_m = _chain(joints_m, skeleton).mean(2)
    axis_m = chain_m[:, _SHOULDER] - chain_m[:, _ANKLE]
    weight *= _straight(joints_m, skeleton)
    precision = weight.sum() / _BODY_LEAN_SD**2
    total = (weight[:, None] * unit(axis_m)).sum(0) / _BODY_LEAN_SD**2
    return unit(total + np.divide(USUAL_UP, USUAL_UP_SD**2)), (precision + USUAL_UP_SD**-2) ** -0.5


def fused_up(up: Array, sd: Array, guess: Array, guess_sd: Array, trust: Array) -> tuple:
    """The scene's `up` with a `guess` from the bodies, which holds only if they are upright.

    Both have the usual prior built in. Where they disagree, the scene is believed.
    """
    own = jnp.maximum(sd**-2 - USUAL_UP_SD**-2, 0)
    surprise = ((up - guess) ** 2).sum() * own / (1 + own * guess_sd**2)
    trust = trust * (guess_sd < USUAL_UP_SD) / (1 + surprise / 4)
    weights = own + (1 - trust) * jnp.minimum(sd**-2, USUAL_UP_SD**-2), trust / guess_sd**2
    return unit(weights[0] * up + weights[1] * guess), jax.lax.rsqrt(sum(weights))


def tilted(up: Float[Array, "*batch 3"], tilt: ArrayLike) -> tuple[Array, Array]:
    """`up` at that `tilt`, unless it is NaN; and the directions in which pitch and roll move it."""
    x, y = jnp.moveaxis(unit(up[..., :2] - np.array([0, 1e-6])), -1, 0)
    given, tilt = ~jnp.isnan(tilt), jnp.nan_to_num(tilt)
    sin = jnp.where(given, jnp.sin(tilt), -up[..., 2])
    cos = jnp.where(given, jnp.cos(tilt), x * up[..., 0] + y * up[..., 1])
    across = jnp.stack([-sin * x, -sin * y, -cos], -1), jnp.stack([-y, x, 0 * x], -1)
    return jnp.stack([cos * x, cos * y, -sin], -1), jnp.stack(across, -2)


def floor_prior(
    up: Float[Array, "floor 3"], sd: Array, log_focal_sd: Array, height_m: Array, tilt: Array
) -> FloorPrior:
    """`height_m` and `tilt` are the mount's, or NaN. Only a known tilt lets feet tell the lens."""
    up, across = tilted(up, tilt)
    free = jnp.isnan(tilt)
    # A wrong focal length stretches the scene along the camera's axis, which tilts the floor.
    stretched = up[:, 2] ** 2 * (1 - up[:, 2] ** 2) * log_focal_sd**2
    sds = (
        jnp.where(jnp.isnan(height_m), _FREE_HEIGHT_SD_M, _FIXED_SD),
        jnp.where(free, jnp.sqrt(sd**2 + stretched + GROUND_SLOPE_SD**2), _FIXED_SD),
        jnp.hypot(jnp.minimum(sd, ROLL_SD), GROUND_SLOPE_SD),
        jnp.maximum(~free * log_focal_sd, 1e-5),
    )
    sd = jnp.stack(jnp.broadcast_arrays(*sds), -1)
    mean = jnp.zeros_like(sd).at[:, 0].set(jnp.nan_to_num(height_m, nan=1.5))
    return FloorPrior(up, across, mean, sd)


def contacts(
    joints_m: Joints, weight: PerJoint, up: Array, erect: Array, skeleton: Skeleton
) -> tuple[Float[Array, "person 3"], Float[Array, " person"], Array, Array]:
    """The ground under each lowest joint, and its height's sd. Also whether an ankle is seen,
    and whether the legs are: people without knees are often in the stands, at a table or in a car.
    """
    shares = lowest_shares((joints_m * up[:, None]).sum(-1))
    point_m = (shares[..., None] * joints_m).sum(1) - _CLEARANCE_M * up
    joint_sd_m = jnp.where(weight > 0, _DOUBTFUL_SD_M * (1 - weight), _INFERRED_SD_M)
    # Seen from above, a foot that is lifted too far along its ray is also too low.
    steepness = (unit(point_m) * up).sum(-1)
    variance = (shares * joint_sd_m**2).sum(-1) + (_FOOT_DEPTH_SD_M * steepness) ** 2
    sd_m = jnp.sqrt(_CONTACT_SD_M**2 + variance + (1 - erect) * _LYING_SD_M**2)
    seen = (_chain(weight, skeleton) > 0).any(2)
    legs = (seen[:, _KNEE] | seen[:, _ANKLE]) & (seen.sum(-1) >= 2)
    return point_m, sd_m, seen[:, _ANKLE], legs


def log_limb_size(joints_m: Joints, skeleton: Skeleton) -> Float[Array, " person"]:
    """Of torso, thigh and shin over the standard body's; 0 for a skeleton without them."""
    if not set(_CHAIN.joints) <= set(skeleton.joints):
        return jnp.zeros_like(joints_m[:, 0, 0])
    bones_m = jnp.diff(_chain(joints_m, skeleton), axis=1)
    length_m = _length(bones_m[:, 0].mean(1)) + _length(bones_m[:, 1:]).mean(2).sum(1)
    return jnp.log(length_m / STANDARD_SHOULDER_TO_ANKLE_M)


def face_log_odds(
    joints_m: Joints, weight: PerJoint, focal_px: Array, skeleton: Skeleton
) -> Float[Array, "person age"]:
    """A child's face is large for their body. It stands in for looks where no pixels are read."""
    face_m, seen = (_FACE.take_from(skeleton, x, axis=1) for x in (joints_m, weight))
    standard_m = np.linalg.norm(_FACE_M[:, None] - _FACE_M, axis=-1)
    pairs = seen[:, :, None] * seen[:, None] * standard_m
    extent = (pairs * standard_m).sum((1, 2)) + 1e-9
    spans = (pairs * _length(face_m[:, :, None] - face_m[:, None])).sum((1, 2)) + 1e-9
    label = _LABEL_SD_M**2 + (_LABEL_SD_PX * joints_m[..., 2].mean(-1) / focal_px) ** 2
    miss = jnp.log(spans / extent)[:, None] - (_HEAD_GROWTH - 1) * AGE_LOG_SIZES
    fit = -(miss**2) / 2 * (extent / (_HEAD_LOG_SD**2 * extent + 4 * label))[:, None]
    of_each, log_shares = fit[:, 1:] - fit[:, :1], np.log(AGE_SHARES[1:] / AGE_SHARES[1:].sum())
    of_any = jax.nn.logsumexp(of_each + log_shares, axis=-1)
    least, most = np.log(_FACE_ODDS)
    of_each = jnp.maximum(of_each - jnp.maximum(of_any - most, 0)[:, None], least)
    return jnp.pad(of_each, ((0, 0), (1, 0)))


def legible(joints_m: Joints, weight: PerJoint, skeleton: Skeleton) -> Float[Array, " person"]:
    """From 0 to 1: how surely the image shows a body's size. Sitting or a hidden trunk hide it."""
    shoulders = (_chain(weight, skeleton)[:, _SHOULDER] > 0).any(-1)
    return shoulders * (1 + _straight(joints_m, skeleton)) / 2


def witnessed(
    joints_m: Joints, grounded: Bool[Array, " person"], groups: Groups, skeleton: Skeleton
) -> Float[Array, " person"]:
    """From 0 to 1: whether someone else stands on each person's floor.

    Those who sit or crouch may share a bench, a wall or the height of a saddle, and so agree on a
    floor that is not the ground.
    """
    count = len(grounded)
    frames = segment_sum(jnp.ones_like(joints_m[:, 0, 0]), groups.visit, count)[groups.visit]
    share = grounded * _straight(joints_m, skeleton) / frames
    everyone, own = (segment_sum(share, x, count)[x] for x in (groups.floor, groups.visit))
    return jnp.clip(everyone - own, 0, 1)


def companion_log_odds(
    point_m: Float[Array, "person 3"], frame: Int[Array, " person"], among: Bool[Array, " person"]
) -> Float[Array, "person age"]:
    """Whether an age would bring someone beside an adult who is next to them in the picture.

    A child beside an adult looks like an adult behind someone on a box. This tips the balance.
    """
    bearing, distance_m = unit(point_m)[:, 0], _length(point_m)
    order = jnp.lexsort((jax.lax.stop_gradient(bearing), frame, ~among))
    rank = jnp.zeros_like(order).at[order].set(jnp.arange(len(order), dtype=order.dtype))
    other = order[jnp.clip(rank[:, None] + np.array([-2, -1, 1, 2]), 0, len(order) - 1)]
    near = among[other] & (frame[other] == frame[:, None]) & (other != np.c_[: len(order)])
    aside = (bearing[:, None] - bearing[other]) * distance_m[other] / _COMPANION_REACH_M
    behind = jnp.log(distance_m[:, None] / distance_m[other])[..., None] + AGE_LOG_SIZES
    closeness = jnp.exp(-(aside[..., None] ** 2 + (behind / _COMPANION_LOG_SD) ** 2) / 2)
    return jnp.log1p(_COMPANION_ODDS * largest(near[..., None] * closeness, 1))


def _straight(joints_m: Joints, skeleton: Skeleton) -> Float[Array, " person"]:
    """1 for someone who stands or lies stretched out, and 0 for someone who sits or crouches."""
    chain_m = _chain(joints_m, skeleton).mean(2)
    reach = _length(chain_m[:, _SHOULDER] - chain_m[:, _ANKLE]) / STANDARD_SHOULDER_TO_ANKLE_M
    return jnp.clip(10 * reach - 8.2, 0, 1)


def _chain(values: Array, skeleton: Skeleton) -> Array:
    """[person, part, side, ...], and all 0 if the skeleton lacks any of them."""
    chain = _CHAIN.take_from(skeleton, values, axis=1) * (
        set(_CHAIN.joints) <= set(skeleton.joints)
    )
    return chain.reshape(len(values), len(_PARTS), 2, *values.shape[2:])


def _length(vectors: Array) -> Array:
    return jnp.sqrt((vectors**2).sum(-1) + 1e-12)
