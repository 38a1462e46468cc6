"""The cost with added terms and a full camera, as a function of all unknowns.

A person is their centroid's image and the logarithm of their scale, as in `problem`. A change of
size moves them along their ray, so that the image stays exactly as it is.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from mp3d_jax.geometry.cameras import Camera
from mp3d_jax.placement.losses import total_loss
from mp3d_jax.placement.problem import (
    SCALE,
    UNKNOWN_DEPTH_M,
    Inputs,
    Params,
    Problem,
    Settings,
)
from mp3d_jax.placement.solvers.banded import Layout, Unknowns
from mp3d_jax.placement.term import Estimate, Term
from mp3d_jax.placement.terms import reprojection

FOCAL, NOISE = 0, 4
"""In `Unknowns.shared`, four changes of the camera precede ln σ, and the terms' unknowns follow."""


class Residuals(NamedTuple):
    joints: Float[Array, "2 person joint"]
    """Weighted, but not yet divided by the noise. A clip's people are listed frame by frame."""
    others: Float[Array, " residual"]


class Objective:
    def __init__(
        self,
        inputs: Inputs,
        distortion: Array | None,
        terms: tuple[Term, ...],
        settings: Settings,
        problem: Problem,
        guess: Params,
    ) -> None:
        """`problem` and `guess` are those of an ideal pinhole, without the terms."""
        self.inputs, self.distortion, self.terms = inputs, distortion, terms
        self.settings, self.problem = settings, problem
        self.shape, self.dtype = inputs.weights.shape[:-1], guess.lens.dtype
        windows = [term.frames for term in terms]
        self.layout = Layout(
            frames=math.prod(self.shape[:-1]),
            people=self.shape[-1],
            window=None if None in windows else max(filter(None, windows), default=1),
            together=any(term.across_people for term in terms),
        )
        centre_sd = inputs.principal_point_sd / problem.long_side_px
        self._camera_sd = jnp.minimum(
            jnp.stack([problem.prior_sd, inputs.log_aspect_sd, centre_sd, centre_sd]), 1e6
        )
        spare = 2 * (problem.weights > 0).sum() - 3 * problem.sized.sum()
        spare -= (self._camera_sd > 0).sum()
        self.dof = (jnp.maximum(spare, 0) * settings.estimate_noise).astype(self.dtype)
        """Of the noise's estimate; 0 if there is none."""
        # Well above rounding, which would otherwise drown the terms where joints are exact.
        self.least_variance = (100 * jnp.finfo(self.dtype).eps * problem.long_side_px) ** 2

        declared = {
            name: jnp.asarray(value, self.dtype)
            for term in terms
            for name, value in term.unknowns.items()
        }
        extra, self._named = ravel_pytree(declared)
        self._scale = jnp.where(problem.sized, guess.people[:, SCALE], 1)
        people = guess.people.at[:, SCALE].set(0) / problem.long_side_px
        shared = jnp.zeros(NOISE + 1, self.dtype).at[FOCAL].set(-jnp.log(guess.lens))
        shared = shared.at[NOISE].set(jnp.log(guess.variance + self.least_variance) / 2)
        self.start = Unknowns(
            people.reshape(self.layout.frames, self.layout.people, 3),
            jnp.zeros(self.layout.people, self.dtype),
            jnp.concatenate([shared, extra.astype(self.dtype)]),
        )

    def variance(self, x: Unknowns) -> Float[Array, ""]:
        # With no equation to spare a perfect fit proves nothing, so assume poor joints.
        fixed = (self.problem.long_side_px / 100) ** 2 if self.settings.estimate_noise else 1
        return jnp.where(self.dof > 0, jnp.exp(2 * x.shared[NOISE]), fixed)

    def idle(self) -> Unknowns:
        """Which unknowns no residual moves: a known camera, the noise, and absent people."""
        people = jnp.broadcast_to(~self.problem.sized[:, None], (len(self._scale), 3))
        shared = jnp.zeros_like(self.start.shared, bool).at[:NOISE].set(self._camera_sd == 0)
        return Unknowns(
            people.reshape(self.start.people.shape),
            jnp.full(self.layout.people, not any(term.resizes for term in self.terms)),
            shared.at[NOISE].set(True),
        )

    def depth_m(self, x: Unknowns) -> Float[Array, " person"]:
        """Of each centroid, at size 1."""
        focal = self.inputs.prior_focal * jnp.exp(self._camera(x)[FOCAL])
        depth_m = focal / self._scale * jnp.exp(-self._people(x)[:, SCALE])
        return jnp.where(self.problem.sized, depth_m, UNKNOWN_DEPTH_M + self.problem.reach_m)

    def estimate(self, x: Unknowns) -> Estimate:
        inputs, problem, change = self.inputs, self.problem, self._camera(x)
        focal, stretch = inputs.prior_focal * jnp.exp(change[FOCAL]), jnp.exp(change[1])
        shift_px = problem.long_side_px * change[2:]
        axes = jnp.array([1, inputs.aspect])
        focal_px = focal * axes * jnp.array([1, stretch])
        camera = Camera(focal_px, inputs.principal_point + shift_px, self.distortion)

        # People stay put in the image when the camera changes, which keeps the two nearly apart.
        centroid_px = problem.centroid_px.T + problem.long_side_px * self._people(x)[:, :2]
        rays, depth_m = (centroid_px * axes - shift_px) / focal_px, self.depth_m(x)[:, None]
        centroid_m = jnp.concatenate([rays * depth_m, depth_m], -1).reshape(*self.shape, 3)
        origin_m = problem.centroid_m.T.reshape(*self.shape, 3)
        known = jnp.isfinite(inputs.joints_root).all(-1, keepdims=True)
        pose_m = jnp.where(known, inputs.joints_root - origin_m[..., None, :], 0)
        joints_m = pose_m + centroid_m[..., None, :]

        given = (problem.weights > 0).reshape(inputs.weights.shape)
        on_axis = jnp.array([0, 0, 1], self.dtype)
        size = jnp.exp(x.log_size * any(term.resizes for term in self.terms))
        return Estimate(
            focal=focal,
            aspect=inputs.aspect * stretch,
            principal_point=inputs.principal_point + shift_px,
            translation=size[:, None] * (centroid_m - origin_m),
            size=size,
            joints_camera=size[:, None, None] * joints_m,
            joints_image=camera.project(jnp.where(given[..., None], joints_m, on_axis)),
            given=given,
            present=problem.sized.reshape(self.shape),
            unknowns=self._named(x.shared[NOISE + 1 :]),
            prior_focal=inputs.prior_focal,
            prior_weight=jax.lax.rsqrt(problem.evidence),
        )

    def walls(self, x: Unknowns) -> Float[Array, " person"]:
        """Residuals like the joints', starting just inside the plain solver's bounds on scale."""
        problem = self.problem
        far = jnp.log(1.05 * problem.min_scale / self._scale) - self._people(x)[:, SCALE]
        near = jnp.log(problem.reach_m / (0.9 * self.depth_m(x)))
        extent = ((problem.weights * problem.joints_px) ** 2).sum((0, 2))
        stiffness = problem.sized * 10 * jnp.sqrt(jnp.where(problem.sized, extent, 1))
        return stiffness * (jax.nn.relu(far) + jax.nn.relu(near))

    def residuals(self, x: Unknowns) -> Residuals:
        estimate, problem = self.estimate(x), self.problem
        seen = estimate
        if not self.settings.lens_from_joints:
            seen = self.estimate(x._replace(shared=x.shared.at[:NOISE].set(0)))
        joints = reprojection(seen, self.inputs.joints_image, self.inputs.weights)
        joints = jnp.moveaxis(joints, -1, 0).reshape(problem.joints_px.shape)
        camera = self._camera(x) / jnp.where(self._camera_sd > 0, self._camera_sd, 1)
        others = [
            camera * estimate.prior_weight,
            self.walls(x) * jax.lax.rsqrt(self.variance(x)),
            [term.residuals(estimate, **term.params) for term in self.terms],
        ]
        return Residuals(joints, ravel_pytree(others)[0].astype(self.dtype))

    def fit(self, residuals: Residuals, variance: Float[Array, ""]) -> Float[Array, ""]:
        squares = (residuals.joints**2).sum(0) / variance
        joints = total_loss(self.settings.loss, squares, self.problem.coordinates)
        return (joints + (residuals.others**2).sum()) / 2

    def noise_cost(self, variance: Float[Array, ""]) -> Float[Array, ""]:
        """With it, the best variance is the residuals' sum of squares over `dof`."""
        return self.dof * (jnp.log(variance) + self.least_variance / variance) / 2

    def __call__(self, x: Unknowns) -> Float[Array, ""]:
        return self.fit(self.residuals(x), self.variance(x)) + self.noise_cost(self.variance(x))

    def _camera(self, x: Unknowns) -> Float[Array, "4"]:
        return jnp.where(self._camera_sd > 0, x.shared[:NOISE], 0)

    def _people(self, x: Unknowns) -> Float[Array, "person 3"]:
        return jnp.where(self.problem.sized[:, None], jax.lax.collapse(x.people, 0, 2), 0)
