"""Minimising an `Objective`, with error bars and implicit derivatives."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from mp3d_jax.placement.losses import loss_slopes
from mp3d_jax.placement.objective import FOCAL, NOISE, Objective, Residuals
from mp3d_jax.placement.problem import SCALE
from mp3d_jax.placement.solvers import banded
from mp3d_jax.placement.solvers.banded import Layout, Unknowns
from mp3d_jax.placement.solvers.solver import Descent, Local


class Report(NamedTuple):
    log_focal_variance: Float[Array, ""]
    log_depth_variance: Float[Array, "frame person"]
    sound: Float[Array, ""]
    """1 if the result can be trusted, else 0: `custom_root` cannot differentiate past a boolean."""


def minimise(objective: Objective) -> tuple[Unknowns, Report]:
    """Derivatives are those of the optimum, wherever the solver stops. The report has none."""
    layout, dtype = objective.layout, objective.dtype

    def solve(_: Callable, start: Unknowns) -> tuple[Unknowns, Report]:
        flat, unflatten = ravel_pytree(start)
        solver = Descent(
            model=lambda x: local_model(objective, unflatten(x)),
            blank_report=Report(flat[0] * 0, start.people[..., 0] * 0, flat[0] * 0),
            maxiter=objective.settings.max_iterations,
            tol=1e-4 if dtype == jnp.float32 else 1e-9,
        )
        best, state = solver.run(flat)
        report = state.local.report
        return unflatten(best), report._replace(sound=report.sound * state.converged)

    def solve_linear(hessian: Callable, target: Unknowns) -> Unknowns:
        def direct(matvec: Callable, target: Unknowns) -> Unknowns:
            return banded.solve(banded.read(matvec, target, layout), target, layout)[0]

        return jax.lax.custom_linear_solve(hessian, target, direct, symmetric=True)

    start = jax.lax.stop_gradient(objective.start)
    return jax.lax.custom_root(jax.grad(objective), start, solve, solve_linear, has_aux=True)


def local_model(objective: Objective, x: Unknowns) -> Local:
    layout, problem, variance = objective.layout, objective.problem, objective.variance(x)

    def at_this_noise(y: Unknowns) -> Residuals:
        return objective.residuals(y._replace(shared=y.shared.at[NOISE].set(x.shared[NOISE])))

    residuals, forward = jax.linearize(at_this_noise, x)
    backward = jax.linear_transpose(forward, x)
    squares = (residuals.joints**2).sum(0)
    slopes = loss_slopes(objective.settings.loss, squares / variance, problem.coordinates)

    def pull(r: Residuals) -> Unknowns:
        return backward(Residuals(r.joints * (slopes / variance), r.others))[0]

    # The noise steps straight to its best value for these residuals.
    spread = (slopes * squares).sum() + (objective.walls(x) ** 2).sum()
    best = spread / jnp.maximum(objective.dof, 1) + objective.least_variance
    gradient = pull(residuals)
    gradient = gradient._replace(
        shared=gradient.shared.at[NOISE].set(objective.dof * jnp.log(variance / best))
    )
    matrix = banded.read(lambda v: pull(forward(v)), x, layout)
    matrix = matrix._replace(shared=matrix.shared.at[NOISE, NOISE].set(2 * objective.dof))
    step, covariance = banded.solve(matrix, jax.tree.map(jnp.negative, gradient), layout)

    eps, fit = jnp.finfo(objective.dtype).eps, objective.fit(residuals, variance)
    curvature = banded.diagonal(matrix, layout)
    rounding = (10 * eps) ** 2 * (_flat(curvature) * (1 + _flat(x) ** 2)).sum()
    # This ratio is at least 1 on paper. Near 1 / eps, the elimination has lost every digit.
    stiffness = layout.unpack(covariance.own) * curvature.people
    precise = (curvature.people == 0) | ((stiffness > 0.5) & (stiffness < 0.1 / eps))
    in_front = (objective.depth_m(x) > problem.reach_m).all()
    cost = fit + objective.noise_cost(variance)
    return Local(
        cost=jnp.where(in_front, cost, jnp.inf),
        gradient=_flat(gradient),
        step=_flat(step),
        # All but the terms' own unknowns are logarithms or shares of the image.
        length=1 / jnp.max(abs(_flat(step._replace(shared=step.shared[: NOISE + 1]))), initial=1),
        cost_rounding=10 * eps * (fit + abs(cost)) + rounding + jnp.sqrt(rounding * fit),
        slope_rounding=rounding + eps * fit,
        report=Report(
            covariance.shared[FOCAL, FOCAL] / problem.evidence,
            _log_depth_variance(covariance, layout, problem.evidence),
            (matrix.faithful & precise.all()).astype(objective.dtype),
        ),
    )


def _log_depth_variance(
    covariance: banded.Covariance, layout: Layout, evidence: Float[Array, ""]
) -> Float[Array, "frame person"]:
    """Depth is size times f over scale. What frames share, their number says less about."""
    members, border = layout.members, covariance.border.shape[-1]
    follow = jax.vmap(layout.unpack, -1, -1)(covariance.follow)[:, :, SCALE]
    basis = functools.partial(jax.nn.one_hot, num_classes=border, dtype=follow.dtype)
    people = jnp.arange(layout.people)
    change = basis(people % members) + basis(members + FOCAL) - follow
    shared = change[..., None] * covariance.border[people // members] * change[..., None, :]
    return layout.unpack(covariance.own)[..., SCALE] + shared.sum((-2, -1)) / evidence


def _flat(x: Unknowns) -> Float[Array, " unknown"]:
    return ravel_pytree(x)[0]
