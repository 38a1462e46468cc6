"""One camera's least-squares problem, and the coordinates in which it is solved.

In (f, translation) the cost is a long curved valley, since a longer lens and a greater distance
look nearly alike. So a person is described by where their centroid appears and by their scale
s = f / depth, and the lens by 1 / f. Projection is nearly linear in all of these, the focal length
acts only through perspective, and the caller's choice of origin drops out.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.placement.losses import Loss
from mp3d_jax.placement.solvers.chunks import by_people

SCALE = 2
"""The column of `Params.people` that holds the scale."""

UNKNOWN_DEPTH_M = 5.0
"""Where people are put whose joints say nothing about their distance."""

NEAREST = 0.95
"""No joint comes more than this fraction of the way from the centroid to the camera."""


class Inputs(NamedTuple):
    """The arguments of `place` for one scene, or of `place_clip` for one clip."""

    joints_image: Float[Array, "*frame person joint 2"]
    joints_root: Float[Array, "*frame person joint 3"]
    weights: Float[Array, "*frame person joint"]
    image_size: Float[Array, "2"]
    principal_point: Float[Array, "2"]
    prior_focal: Float[Array, ""]
    prior_log_focal_sd: Float[Array, ""]
    principal_point_sd: Float[Array, ""]
    aspect: Float[Array, ""]
    log_aspect_sd: Float[Array, ""]
    frame_correlation: Float[Array, ""]


class Settings(NamedTuple):
    skeleton: Skeleton | None
    loss: Loss
    estimate_noise: bool
    max_iterations: int
    lens_from_joints: bool = True
    """If not, only the prior and the terms move the camera. That needs the general solver."""


class Params(NamedTuple):
    people: Float[Array, "person 3"]
    """The centroid's image, in pixels from the 2D centroid; the scale, in pixels per metre."""
    lens: Float[Array, ""]
    """The prior's focal length over ours."""
    variance: Float[Array, ""]
    """Of one weighted residual."""


class Problem(NamedTuple):
    """Joints relative to their person's weighted centroid. Masked ones are zero."""

    joints_px: Float[Array, "2 person joint"]
    joints_m: Float[Array, "3 person joint"]
    weights: Float[Array, "person joint"]
    centroid_px: Float[Array, "2 person"]
    """From the principal point."""
    centroid_m: Float[Array, "3 person"]
    sized: Bool[Array, " person"]
    """Whether the joints have an extent, and so a scale. Other people have no weight."""
    min_scale: Float[Array, " person"]
    reach_m: Float[Array, " person"]
    """How far the nearest joint is in front of the centroid."""
    long_side_px: Float[Array, ""]
    prior_focal_px: Float[Array, ""]
    prior_sd: Float[Array, ""]
    """Of ln f. Zero fixes the focal length."""
    evidence: Float[Array, ""]
    """The share of the joints' information about the lens that is independent."""
    coordinates: Float[Array, ""]
    """How many a person has in the image, on average."""


PERSON_AXES = (
    Params._make([0, None, None]),
    Problem._make([1, 1, 0, 1, 1, 0, 0, 0, None, None, None, None, None]),
)
"""Where each field has its person axis."""


def given_joints(
    joints_image: Float[Array, "*batch 2"],
    joints_root: Float[Array, "*batch 3"],
    weights: Float[Array, "*batch"],
) -> Bool[Array, "*batch"]:
    finite = jnp.isfinite(joints_image).all(-1) & jnp.isfinite(joints_root).all(-1)
    return finite & jnp.isfinite(weights) & (weights > 0)


def make_problem(
    joints_image: Float[Array, "person joint 2"],
    joints_root: Float[Array, "person joint 3"],
    weights: Float[Array, "person joint"],
    principal_point: Float[Array, "2"],
    long_side_px: Float[Array, ""],
    prior_focal_px: Float[Array, ""],
    prior_sd: Float[Array, ""],
    evidence: Float[Array, ""],
) -> Problem:
    centred = by_people(_centred, len(weights), (0, 0, 0, None), (1, 1, 0, 1, 1))
    joints_px, joints_m, weights, centroid, spread = centred(
        joints_image, joints_root, weights, principal_point
    )
    spread_px, spread_m = spread[:2].sum(0), spread[2:].sum(0)
    rounding = (4 * jnp.finfo(spread.dtype).eps * centroid) ** 2
    sized = (spread_px > rounding[:2].sum(0)) & (spread_m > rounding[2:].sum(0))
    weights = jnp.where(sized[:, None], weights, 0)
    return Problem(
        joints_px=joints_px,
        joints_m=joints_m,
        weights=weights,
        centroid_px=centroid[:2],
        centroid_m=centroid[2:],
        sized=sized,
        # A pose that contradicts its image (upside down, say) fits best as a dot at infinity.
        min_scale=jnp.sqrt(jnp.where(sized, spread_px, 1) / jnp.where(sized, spread_m, 1)) / 20,
        reach_m=jnp.max(-joints_m[2], axis=-1, initial=1e-6),
        long_side_px=long_side_px,
        prior_focal_px=prior_focal_px,
        prior_sd=jnp.minimum(prior_sd, 1e6),  # Infinity would turn into NaN.
        evidence=evidence,
        coordinates=2 * (weights > 0).sum(dtype=spread.dtype) / jnp.maximum(sized.sum(), 1),
    )


def _centred(
    joints_image: Array, joints_root: Array, weights: Array, principal_point: Array
) -> tuple[Array, ...]:
    """Both sets of joints about their centroid, the weights, and five axes' mean and variance."""
    given = given_joints(joints_image, joints_root, weights)
    weights = jnp.where(given, weights, 0)
    joints = jnp.concatenate([joints_image - principal_point, joints_root], -1)
    # Clean the inputs first: a zero weight would not remove a NaN.
    joints = jnp.where(given, jnp.moveaxis(joints, -1, 0), 0)

    total = weights.sum(-1, keepdims=True)
    share = weights / jnp.where(total > 0, total, 1)
    centroid = (share * joints).sum(-1)
    joints = jnp.where(given, joints - centroid[..., None], 0)

    return joints[:2], joints[2:], weights, centroid, (share * joints**2).sum(-1)


def contact_scale(lens: Float[Array, ""], problem: Problem) -> Float[Array, " person"]:
    """The scale at which a person's nearest joint would reach the camera."""
    return problem.prior_focal_px / (lens * problem.reach_m)


def centroid_cam_m(params: Params, problem: Problem) -> Float[Array, "3 person"]:
    focal_px = problem.prior_focal_px / params.lens
    depth_m = jnp.where(
        problem.sized, focal_px / params.people[:, SCALE], UNKNOWN_DEPTH_M + problem.reach_m
    )
    rays = (problem.centroid_px + params.people[:, :2].T) / focal_px
    return jnp.concatenate([rays * depth_m, depth_m[None]])
