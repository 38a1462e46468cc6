"""Gauss-Newton as jaxopt solvers, without added terms and with them. Only this imports jaxopt."""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from mp3d_jax.placement import cost
from mp3d_jax.placement.losses import Loss
from mp3d_jax.placement.problem import NEAREST, SCALE, Params, Problem, contact_scale
from mp3d_jax.placement.solvers import blocks
from mp3d_jax.placement.solvers.chunks import by_scenes

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)
    from jaxopt import base, loop

_LENS_RANGE = (1e-3, 1e3)  # Without a prior, Eq. 3 can run away to an infinite focal length.
_WARM_UP = 2


class State(NamedTuple):
    iter_num: Int[Array, ""]
    error: Float[Array, ""]
    """The last step's effect on the image, relative to the people's size."""
    pinned: Bool[Array, " person"]
    """Whose scale is held at a bound."""
    last_step: Float[Array, " person_and_lens"]
    gain: Float[Array, " person_and_lens"]


class Solution(NamedTuple):
    params: Params
    pinned: Bool[Array, " person"]
    converged: Bool[Array, ""]


@dataclasses.dataclass(eq=False)
class GaussNewton(base.IterativeSolver):
    """Steps in the lens and all people together, with the people eliminated.

    jaxopt's LevenbergMarquardt would factor one dense matrix, cubic in people, and would damp a
    whole clip for the sake of one badly fitting person.
    """

    loss: Loss
    estimate_noise: bool
    maxiter: int
    tol: float
    jit: bool = True

    def run(self, params: Params, problem: Problem) -> base.OptStep:
        # The inherited method unrolls the first step, which would then be compiled twice. Its
        # derivative serves reverse mode alone; `solve` attaches one for both.
        return loop.while_loop(
            lambda step: step.state.error > self.tol,
            lambda step: self.update(step.params, step.state, problem),
            base.OptStep(params, self.init_state(params, problem)),
            maxiter=self.maxiter,
            jit=self.jit,
        )

    def init_state(self, params: Params, problem: Problem) -> State:
        ones = jnp.ones(len(params.people) + 1, params.lens.dtype)
        return State(jnp.int32(0), jnp.inf * ones[0], ~problem.sized, 0 * ones, ones)

    def update(self, params: Params, state: State, problem: Problem) -> base.OptStep:
        # Far from the fit, residuals measure the first guess and not the noise or the outliers.
        warming_up = state.iter_num < _WARM_UP
        normal, size = cost.normal_equations(params, problem, self.loss, reweight=~warming_up)

        scale, downhill = params.people[:, SCALE], -normal[:, SCALE, -1]
        contact = contact_scale(params.lens, problem)
        at_far_bound = (scale <= problem.min_scale) & (downhill < 0)
        at_near_bound = (scale >= 0.999 * NEAREST * contact) & (downhill > 0)
        pinned = at_far_bound | at_near_bound | ~problem.sized
        held = pinned[:, None] & (jnp.arange(normal.shape[-1]) == SCALE)
        model = blocks.reduce_to_lens(jnp.where(held[:, None] | held[..., None], 0, normal))

        variance = params.variance
        if self.estimate_noise:
            # Leave out at first what another lens could explain. Taken for noise, it could hold
            # a few exact joints in a local minimum near the prior.
            explained = model.gradient**2 / jnp.where(model.curvature > 0, model.curvature, 1)
            unexplained = model.sum_of_squares - jnp.where(warming_up, explained, 0)
            variance = cost.noise_variance(unexplained, problem)
        lens_step, stiffness = _lens_step(params.lens, variance, model, problem)

        # Large residuals make Gauss-Newton overshoot. Costs are too coarse in float32 for a line
        # search near the optimum, so whatever swings back and forth has its steps shortened.
        step = jnp.append(model.own_step[:, SCALE], lens_step)
        swings = (step * state.last_step < 0) & (abs(step) > abs(state.last_step) / 2)
        gain = jnp.where(swings, state.gain / 2, jnp.minimum(1.25 * state.gain, 1))
        lens = params.lens + gain[-1] * lens_step
        people_step = gain[:-1, None] * model.own_step + model.follow * (lens - params.lens)

        # Approach the camera by halves, so that no joint ever crosses its plane.
        nearness = jnp.minimum((1 + scale / contact) / 2, NEAREST)
        new_scale = jnp.clip(scale + people_step[:, SCALE], scale / 4, 4 * scale)
        new_scale = jnp.clip(new_scale, problem.min_scale, nearness * contact_scale(lens, problem))
        people = (params.people + people_step).at[:, SCALE].set(new_scale)

        moved = abs((model.own_step * normal[:, :-2, -1]).sum(-1))
        # Under a tight prior, even the lens's last bit would count as a large step.
        lens_moved = jnp.maximum(abs(lens_step) - 2 * jnp.finfo(lens.dtype).eps * lens, 0)
        error = jnp.maximum(
            jnp.max(moved / jnp.where(size > 0, size, 1), initial=0),
            lens_moved**2 * stiffness / jnp.where(size.sum() > 0, size.sum(), 1),
        )
        # The first reweighted step is still to come.
        error = jnp.where(warming_up, jnp.inf, jnp.sqrt(error))
        state = State(state.iter_num + 1, error, pinned, step, gain)
        return base.OptStep(Params(people, lens, variance), state)

    def optimality_fun(
        self, params: Params, problem: Problem, pinned: Bool[Array, " person"]
    ) -> Params:
        """One equation per unknown, each zero at the solution."""
        function = functools.partial(cost.reprojection, problem=problem)
        residuals, pull_back = jax.vjp(function, params.people, params.lens)
        pull = cost.joint_slopes(residuals, params, problem, self.loss) * residuals
        people, lens = pull_back(pull)

        scale = params.people[:, SCALE]
        nearest = NEAREST * contact_scale(params.lens, problem)
        bound = jnp.where(scale < 0.99 * nearest, problem.min_scale, nearest)
        people = people.at[:, SCALE].set(jnp.where(pinned, scale - bound, people[:, SCALE]))

        prior = jnp.log(params.lens) / params.lens
        lens = cost.prior_variance(problem) * lens + params.variance * prior
        lens = jnp.where(lens_in_range(params.lens), lens, params.lens)  # At a bound, it stays.
        noise = cost.noise_variance((pull * residuals).sum(), problem)
        return Params(people, lens, params.variance - (noise if self.estimate_noise else 1))


def solve(
    start: Params, problem: Problem, *, loss: Loss, estimate_noise: bool, max_iterations: int
) -> Solution:
    """Minimise the cost. Derivatives are those of the optimum, taken wherever the solver stops."""
    tol = 2e-6 if start.lens.dtype == jnp.float32 else 1e-11
    solver = GaussNewton(loss, estimate_noise, max_iterations, tol)

    def run(start: Params, problem: Problem) -> Solution:
        params, state = solver.run(start, problem)
        return Solution(params, state.pinned, (state.error <= tol) & lens_in_range(params.lens))

    @jax.custom_jvp
    def optimum(start: Params, problem: Problem) -> Solution:
        return by_scenes(run, len(start.people))(start, problem)

    @optimum.defjvp
    def optimum_jvp(inputs: tuple, tangents: tuple) -> tuple[Solution, Solution]:
        solution = optimum(*inputs)
        equations = functools.partial(solver.optimality_fun, pinned=solution.pinned)
        # The implicit function theorem: the solution moves so as to keep the equations at zero.
        _, change = jax.jvp(lambda p: equations(solution.params, p), inputs[1:], tangents[1:])
        _, matvec = jax.linearize(lambda p: equations(p, inputs[1]), solution.params)
        tangent = blocks.solve_arrowhead(matvec, jax.tree.map(jnp.negative, change))
        flags = map(jax.custom_derivatives.zero_from_primal, solution[1:])
        return solution, Solution(tangent, *flags)

    return optimum(jax.lax.stop_gradient(start), problem)


def _lens_step(
    lens: Float[Array, ""], variance: Float[Array, ""], model: blocks.Reduced, problem: Problem
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Newton's step on the joints' model plus the prior, and the curvature that it met."""
    # Toward long lenses the prior curves more than Gauss-Newton assumes, by enough to diverge.
    prior_curvature = variance * jnp.maximum(1 - jnp.log(lens), 1) / lens**2
    trust = cost.prior_variance(problem)
    curvature = trust * model.curvature + prior_curvature
    step = -(trust * model.gradient + variance * jnp.log(lens) / lens) / curvature
    step = jnp.clip(lens + jnp.clip(step, -0.9 * lens, 3 * lens), *_LENS_RANGE) - lens
    return step, curvature / jnp.where(trust > 0, trust, 1)


def lens_in_range(lens: Float[Array, ""]) -> Bool[Array, ""]:
    return (lens > 1.01 * _LENS_RANGE[0]) & (lens < 0.99 * _LENS_RANGE[1])


class Local(NamedTuple):
    """What `Descent` needs to know of a cost at one point."""

    cost: Float[Array, ""]
    gradient: Float[Array, " unknown"]
    step: Float[Array, " unknown"]
    """To the minimum of Gauss-Newton's model."""
    length: Float[Array, ""]
    """The share of the step to try first."""
    cost_rounding: Float[Array, ""]
    slope_rounding: Float[Array, ""]
    """How steep the cost can be along the step from rounding alone."""
    report: Any
    """Is handed back with the solution."""


class Search(NamedTuple):
    iter_num: Int[Array, ""]
    converged: Bool[Array, ""]
    best: Float[Array, " unknown"]
    local: Local
    """At `best`, with the length now being tried."""


@dataclasses.dataclass(eq=False)
class Descent(base.IterativeSolver):
    """Gauss-Newton with a line search, for costs whose added terms tie people or frames together.

    There, shortening one person's step alone would tear the others' apart.
    """

    model: Callable[[Array], Local]
    blank_report: Any
    maxiter: int
    tol: float
    """On the step, in standard deviations."""
    jit: bool = True

    def run(self, params: Array) -> base.OptStep:
        def unfinished(step: base.OptStep) -> Array:
            hopeless = (step.state.iter_num > 0) & jnp.isinf(step.state.local.cost)
            return ~step.state.converged & ~hopeless

        start = base.OptStep(params, self.init_state(params))
        _, state = loop.while_loop(
            unfinished, lambda step: self.update(*step), start, maxiter=self.maxiter, jit=self.jit
        )
        return base.OptStep(state.best, state)

    def init_state(self, params: Array) -> Search:
        zero, zeros = jnp.zeros((), params.dtype), jnp.zeros_like(params)
        local = Local(zero + jnp.inf, zeros, zeros, zero, zero, zero, self.blank_report)
        return Search(jnp.int32(0), jnp.bool_(False), params, local)

    def update(self, params: Array, state: Search) -> base.OptStep:
        old, new = state.local, self.model(params)
        before, after = (old.gradient * old.step).sum(), (new.gradient * old.step).sum()
        ahead = abs((new.gradient * new.step).sum())
        finite = jnp.isfinite(new.cost + ahead)

        # Near the optimum costs are too coarse to compare, while slopes still show an overshoot.
        fell = new.cost < old.cost + old.length * before / 4 - new.cost_rounding
        level = (new.cost < old.cost + new.cost_rounding) & (after <= abs(before) / 2)
        stalled = (state.iter_num > 0) & (ahead >= abs(before)) & (ahead < new.slope_rounding)
        converged = finite & (stalled | (ahead < self.tol**2))
        accept = converged | (finite & (fell | level))

        secant = jnp.where(finite & (after > 0), before / (before - after), 0)
        shorter = old._replace(length=old.length * jnp.clip(secant, 0.1, 0.7))
        best, local = jax.tree.map(
            functools.partial(jnp.where, accept), (params, new), (state.best, shorter)
        )
        state = Search(state.iter_num + 1, converged, best, local)
        return base.OptStep(best + local.length * local.step, state)
