"""One scene or clip, from its inputs to its `Placement`."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array

from mp3d_jax.geometry.cameras import Camera
from mp3d_jax.placement import cost
from mp3d_jax.placement.first_guess import first_guess
from mp3d_jax.placement.objective import Objective
from mp3d_jax.placement.problem import (
    Inputs,
    Params,
    Problem,
    Settings,
    centroid_cam_m,
    given_joints,
    make_problem,
)
from mp3d_jax.placement.result import Placement
from mp3d_jax.placement.solvers.banded import Unknowns
from mp3d_jax.placement.solvers.coupled import Report, minimise
from mp3d_jax.placement.solvers.solver import Solution, lens_in_range, solve
from mp3d_jax.placement.term import Term
from mp3d_jax.placement.uncertainty import log_standard_deviations

_WORST_MISFIT, _SMALLEST_PX = 0.6, 0.5


def plain_fit(inputs: Inputs, settings: Settings) -> Placement:
    """For an ideal pinhole and no added terms, where people meet only in the focal length."""
    shape, problem = inputs.weights.shape[:-1], _problem(inputs)
    params, pinned, converged = _solve(problem, settings)
    centroid_m = centroid_cam_m(params, problem)
    log_focal_sd, log_depth_sd = log_standard_deviations(params, pinned, problem, settings.loss)
    misfit, fits = _misfit(cost.reprojection(params.people, params.lens, problem), problem)
    return Placement(
        focal=inputs.prior_focal / params.lens,
        translation=(centroid_m - problem.centroid_m).T.reshape(*shape, 3),
        log_focal_sd=log_focal_sd,
        depth_sd=(centroid_m[2] * log_depth_sd).reshape(shape),
        cost=cost.total(params, problem, settings.loss),
        converged=converged & fits,
        noise=jnp.sqrt(params.variance),
        aspect=inputs.aspect,
        principal_point=inputs.principal_point,
        size=jnp.ones(shape[-1], centroid_m.dtype),
        unknowns={},
        misfit=misfit.reshape(shape),
    )


def coupled_fit(
    inputs: Inputs, distortion: Array | None, terms: tuple[Term, ...], settings: Settings
) -> Placement:
    objective = make_objective(inputs, distortion, terms, settings)
    return placement_at(objective, *minimise(objective))


def make_objective(
    inputs: Inputs, distortion: Array | None, terms: tuple[Term, ...], settings: Settings
) -> Objective:
    """It starts from the plain fit to what an ideal pinhole would have seen."""
    distortion = None if distortion is None else distortion.astype(inputs.weights.dtype)
    return Objective(inputs, distortion, terms, settings, *_ideal_fit(inputs, distortion, settings))


@jax.jit(static_argnames="settings")
def _ideal_fit(
    inputs: Inputs, distortion: Array | None, settings: Settings
) -> tuple[Problem, Params]:
    focal_px = inputs.prior_focal * jnp.array([1, inputs.aspect])
    given = given_joints(inputs.joints_image, inputs.joints_root, inputs.weights)
    seen_px = jnp.where(given[..., None], inputs.joints_image, inputs.principal_point)
    rays = Camera(focal_px, inputs.principal_point, distortion).rays(seen_px)
    problem = _problem(
        inputs._replace(
            joints_image=rays * inputs.prior_focal,
            weights=jnp.where(given, inputs.weights, 0),
            principal_point=jnp.zeros_like(inputs.principal_point),
        )
    )
    return problem, _solve(jax.lax.stop_gradient(problem), settings).params


def placement_at(objective: Objective, x: Unknowns, report: Report) -> Placement:
    shape, problem, residuals = objective.shape, objective.problem, objective.residuals(x)
    misfit, fits = _misfit(residuals.joints, problem)
    estimate, variance = objective.estimate(x), objective.variance(x)
    depth_m = objective.depth_m(x).reshape(shape) * estimate.size
    log_depth_variance = report.log_depth_variance.reshape(shape)
    fixed = estimate.present & (objective.walls(x) == 0).reshape(shape) & (log_depth_variance > 0)
    # Rounding can leave no curvature at all where nothing measures the lens.
    measured = report.log_focal_variance > 0
    log_focal_sd = jnp.where(measured, jnp.sqrt(report.log_focal_variance), problem.prior_sd)
    depth_sd = depth_m * jnp.sqrt(jnp.where(fixed, log_depth_variance, 1))
    return Placement(
        focal=estimate.focal,
        translation=estimate.translation,
        log_focal_sd=jax.lax.stop_gradient(log_focal_sd),
        depth_sd=jax.lax.stop_gradient(depth_sd),
        cost=variance * objective.fit(residuals, variance),
        converged=(report.sound > 0) & lens_in_range(estimate.prior_focal / estimate.focal) & fits,
        noise=jnp.sqrt(variance),
        aspect=estimate.aspect,
        principal_point=estimate.principal_point,
        size=estimate.size,
        unknowns=estimate.unknowns,
        misfit=misfit.reshape(shape),
    )


def _misfit(residuals: Array, problem: Problem) -> tuple[Array, Array]:
    """Each person's, and whether most people fit. One bad pose does not spoil a scene."""
    residuals, problem = jax.lax.stop_gradient((residuals, problem))
    extent = ((problem.weights * problem.joints_px) ** 2).sum((0, 2))
    misfit = jnp.sqrt((residuals**2).sum((0, 2)) / jnp.where(problem.sized, extent, 1))
    # Joints in fractions of the image fit well, as people kilometres away.
    tiny = (extent < _SMALLEST_PX**2 * (problem.weights**2).sum(-1)) & (problem.long_side_px > 16)
    misfit = jnp.where(problem.sized & tiny, 1, misfit)
    return misfit, 2 * (misfit > _WORST_MISFIT).sum() <= problem.sized.sum()


def _problem(inputs: Inputs) -> Problem:
    image, root, weights = inputs.joints_image, inputs.joints_root, inputs.weights
    frames = given_joints(image, root, weights).any((-2, -1)).sum()
    # To the solver a clip is one scene, with everyone in every frame as a person of their own.
    flat = (math.prod(weights.shape[:-1]), weights.shape[-1])
    return make_problem(
        image.reshape(*flat, 2),
        root.reshape(*flat, 3),
        weights.reshape(flat),
        inputs.principal_point,
        inputs.image_size.max(),
        inputs.prior_focal,
        inputs.prior_log_focal_sd,
        evidence=1 / (1 + jnp.maximum(frames - 1, 0) * inputs.frame_correlation),
    )


def _solve(problem: Problem, settings: Settings) -> Solution:
    return solve(
        first_guess(problem, settings.skeleton),
        problem,
        loss=settings.loss,
        estimate_noise=settings.estimate_noise,
        max_iterations=settings.max_iterations,
    )
