"""The cost as plain least squares in one flat vector, for any solver."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float

from mp3d_jax.placement.fits import placement_at
from mp3d_jax.placement.losses import as_squares
from mp3d_jax.placement.objective import NOISE, Objective
from mp3d_jax.placement.result import Placement
from mp3d_jax.placement.solvers.banded import Unknowns
from mp3d_jax.placement.solvers.coupled import local_model

_CONVERGED_SDS = 0.1
"""How far from the optimum another solver may stop, in standard deviations."""


class LeastSquares:
    """One scene's cost, as half the sum of the squares of `residuals(x)`."""

    def __init__(self, objective: Objective, origin: Unknowns) -> None:
        """The noise stays as it is at `origin`."""
        self._objective = objective
        self._origin, self._unflatten = ravel_pytree(jax.lax.stop_gradient(origin))
        self._noise = origin.shared[NOISE]
        self.start: Float[Array, " unknown"] = self._origin
        self.residuals = jax.jit(self._residuals)
        """From a vector like `start` to a flat vector, in standard deviations."""
        self.result = jax.jit(self._result)
        """From such a vector to its `Placement`, with the error bars at that point."""

    def _residuals(self, flat: Float[ArrayLike, " unknown"]) -> Float[Array, " residual"]:
        objective, x = self._objective, self._unknowns(flat)
        joints, others = objective.residuals(x)
        joints *= jax.lax.rsqrt(objective.variance(x))
        joints = as_squares(objective.settings.loss, joints, objective.problem.coordinates)
        # Unknowns that nothing depends on are held, or the Jacobian would lack their columns.
        idle = ravel_pytree(objective.idle())[0] * (flat - self._origin)
        return jnp.concatenate([joints.ravel(), others, idle])

    def _result(self, flat: Float[ArrayLike, " unknown"]) -> Placement:
        x = self._unknowns(flat)
        local = local_model(self._objective, x)
        left = self._unflatten(local.gradient * local.step)
        left = left._replace(shared=left.shared * (np.arange(len(left.shared)) != NOISE))
        near = abs(ravel_pytree(left)[0].sum()) < _CONVERGED_SDS**2 + local.slope_rounding
        report = local.report._replace(sound=local.report.sound * near)
        return placement_at(self._objective, x, report)

    def _unknowns(self, flat: Float[ArrayLike, " unknown"]) -> Unknowns:
        x = self._unflatten(jnp.asarray(flat, self._origin.dtype))
        return x._replace(shared=x.shared.at[NOISE].set(self._noise))
