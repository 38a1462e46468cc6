"""The cost without added terms: reprojection, the focal prior, and the noise between the two."""

import functools

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from mp3d_jax.placement.losses import Loss, loss_slopes, total_loss
from mp3d_jax.placement.problem import PERSON_AXES, SCALE, Params, Problem
from mp3d_jax.placement.solvers import blocks
from mp3d_jax.placement.solvers.chunks import by_people


def reprojection(
    people: Float[Array, "person 3"], lens: Float[Array, ""], problem: Problem
) -> Float[Array, "2 person joint"]:
    """Projected minus observed joints in pixels, times their weights."""
    offset_px, scale = people.T[:2, :, None], people[:, SCALE, None]
    relief = scale * problem.joints_m[2] * (lens / problem.prior_focal_px)
    observed_px = problem.centroid_px[..., None] + problem.joints_px
    # Over a common denominator the centroid's large coordinates cancel on paper, not in float32.
    error_px = offset_px + scale * problem.joints_m[:2] - problem.joints_px - relief * observed_px
    return error_px * (problem.weights / (1 + relief))


def joint_slopes(
    residuals: Float[Array, "2 person joint"], params: Params, problem: Problem, loss: Loss
) -> Float[Array, "person joint"]:
    """The factors on each joint's squared residual under which least squares follows `loss`."""
    squares = residuals[0] ** 2 + residuals[1] ** 2
    return loss_slopes(loss, squares / params.variance, problem.coordinates)


def normal_equations(
    params: Params, problem: Problem, loss: Loss, reweight: Bool[Array, ""] | bool = True
) -> tuple[Float[Array, "person 5 5"], Float[Array, " person"]]:
    """Each person's, and their weighted squared extent in the image."""

    def of_some(params: Params, problem: Problem, reweight: Array) -> tuple[Array, Array]:
        columns = blocks.linearise(functools.partial(reprojection, problem=problem), params)
        slopes = jnp.where(reweight, joint_slopes(columns[-1], params, problem, loss), 1)
        extent = (slopes * (problem.weights * problem.joints_px) ** 2).sum((0, 2))
        return blocks.gram(columns, slopes), extent

    chunked = by_people(of_some, len(params.people), (*PERSON_AXES, None), (0, 0))
    return chunked(params, problem, jnp.asarray(reweight))


def prior_variance(problem: Problem) -> Float[Array, ""]:
    """Of ln f. Discounting the joints' evidence is the same as tightening the prior."""
    return problem.prior_sd**2 * problem.evidence


def noise_variance(sum_of_squares: Float[Array, ""], problem: Problem) -> Float[Array, ""]:
    """The variance of a residual, estimated from their sum of squares at the fit."""
    dof = 2 * (problem.weights > 0).sum() - 3 * problem.sized.sum() - (problem.prior_sd > 0)
    # Without this floor, rounding errors would count as evidence about the lens.
    rounding_px = jnp.finfo(sum_of_squares.dtype).eps * problem.long_side_px
    estimate = jnp.maximum(sum_of_squares, 0) / jnp.maximum(dof, 1) + rounding_px**2
    # With no equation to spare a perfect fit proves nothing, so assume poor joints.
    return jnp.where(dof > 0, estimate, (problem.long_side_px / 100) ** 2)


def total(params: Params, problem: Problem, loss: Loss) -> Float[Array, ""]:
    """Half the loss plus half the prior's squared residual, in the units of squared residuals."""
    squares = (reprojection(params.people, params.lens, problem) ** 2).sum(0)
    fit = total_loss(loss, squares / params.variance, problem.coordinates)
    prior = jnp.log(params.lens) ** 2 / jnp.where(problem.prior_sd > 0, prior_variance(problem), 1)
    return params.variance * (fit + prior) / 2
