"""Error bars from the cost's curvature at the fit (Laplace's approximation)."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from mp3d_jax.placement import cost
from mp3d_jax.placement.losses import Loss
from mp3d_jax.placement.problem import SCALE, Params, Problem
from mp3d_jax.placement.solvers import blocks


def log_standard_deviations(
    params: Params, pinned: Bool[Array, " person"], problem: Problem, loss: Loss
) -> tuple[Float[Array, ""], Float[Array, " person"]]:
    """Of ln f and of each centroid's ln depth. The latter is 1 where the joints do not fix it."""
    model = blocks.reduce_to_lens(cost.normal_equations(params, problem, loss)[0])

    information = model.curvature * params.lens**2 / params.variance
    focal_sd = problem.prior_sd / jnp.sqrt(1 + cost.prior_variance(problem) * information)

    # Depth is f / scale, and the scale errs both on its own and in step with the lens.
    scale = params.people[:, SCALE]
    own = params.variance * model.covariance[:, SCALE, SCALE] / scale**2
    through_lens = focal_sd * (1 + model.follow[:, SCALE] * params.lens / scale)
    return focal_sd, jnp.sqrt(jnp.where(pinned | (own <= 0), 1, own + through_lens**2))
