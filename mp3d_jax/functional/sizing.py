"""From people at the standard size to their own sizes, on a floor and under a user's terms."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_sum
from jaxtyping import Array, Bool, Float, Int

from mp3d_jax.functional import stance
from mp3d_jax.geometry.arrays import ValuesOrNumbers
from mp3d_jax.geometry.cameras import Camera, on_rays
from mp3d_jax.geometry.rotations import unit
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.placement import Term, body_size, common_floor
from mp3d_jax.placement.api import MAX_ITERATIONS
from mp3d_jax.placement.fits import coupled_fit
from mp3d_jax.placement.problem import Inputs, Settings
from mp3d_jax.placement.standing import (
    HEIGHT,
    LOG_FOCAL,
    TILTS,
    Footing,
    Groups,
    above_floor_m,
    mean_by,
    stand,
)
from mp3d_jax.placement.terms import lowest_shares

STANDARD_HEIGHT_M = 1.72
"""Of the lifter's body: 1.33 m from ankles to shoulders, 0.31 m above and 0.08 m below."""
NEAREST_M = 0.05
_PROPORTIONS, _GIVEN_PROPORTIONS = 0.05, 0.03
"""How far the limbs may differ from those of the person's height, in their logarithm."""
_PROBE, _MOST_RELIEF = 0.1, 0.35
_ILLEGIBLE_DOUBT, _UNWITNESSED_DOUBT = 3.0, 3.0
"""The log odds for a child that a floor has to exceed: where feet may miss it because they were
badly lifted, and where nobody else stands on it."""
_SUNK_M = 0.5
_FLOOR_REACH = 3.0
_FRAME_CORRELATION = 0.5


class Mount(NamedTuple):
    """What the user knows of the camera, and NaN for the rest."""

    height_m: Float[ValuesOrNumbers, ""] = np.nan
    tilt: Float[ValuesOrNumbers, ""] = np.nan
    """In radians below the horizon."""


class Posed(NamedTuple):
    """People at the standard size. The joints are the lifter's."""

    joints_m: Float[ValuesOrNumbers, "person joint 3"]
    """In the camera's frame. Those that are believed lie on their rays."""
    confidence: Float[ValuesOrNumbers, "person joint"]
    """0 for a joint that is not believed."""
    weights: Float[ValuesOrNumbers, "person joint"]
    """As `place` takes them."""
    variance: Float[ValuesOrNumbers, " person"]
    """Of the logarithm of their distance, from the lifter and the fit."""
    age_log_odds: Float[ValuesOrNumbers, "person age"] | None = None
    """From their looks, where pixels were read."""


class Floors(NamedTuple):
    normal: Float[ValuesOrNumbers, "floor 3"]
    camera_height_m: Float[ValuesOrNumbers, " floor"]
    seen: Bool[ValuesOrNumbers, " floor"]
    prior_sd: Float[ValuesOrNumbers, "floor 4"]


class Sized(NamedTuple):
    joints_m: Float[ValuesOrNumbers, "person joint 3"]
    depth_sd_m: Float[ValuesOrNumbers, " person"]
    height_m: Float[ValuesOrNumbers, " person"]
    measured: Bool[ValuesOrNumbers, " person"]
    """Whether the scene has said anything of their height."""
    camera: Camera
    """With `up` and `up_sd` for each floor."""
    floors: Floors
    size_sd: Float[ValuesOrNumbers, " person"]
    """Of the size term."""
    floor_sd_m: Float[ValuesOrNumbers, " person"]
    """Of the floor term. Large for someone who is off the floor."""


@jax.jit(static_argnames=("skeleton", "root"))
def sized(
    posed: Posed,
    camera: Camera,
    groups: Groups,
    heights_m: Float[ValuesOrNumbers, " person"],
    mount: Mount,
    *,
    skeleton: Skeleton,
    root: int,
) -> Sized:
    """`camera` has an `up` for each floor. `heights_m` is NaN where the user gave none."""
    joints_m, confidence, _, variance, looks = posed
    floor, floors, lens_sd = groups.floor, len(camera.up), camera.log_focal_sd
    prior = stance.floor_prior(camera.up, camera.up_sd, lens_sd, *mount)
    own = jax.tree.map(lambda x: x[floor], prior)
    erect = stance.upright(joints_m, own.up, skeleton)
    point_m, sd_m, ankles, legs = stance.contacts(joints_m, confidence, own.up, erect, skeleton)
    # Unless gravity is known, someone who seems to lie may stand in a picture that is on its side.
    counts = legs & ((erect > 0.5) | (own.sd[:, 1] < stance.KNOWN_UP_SD))
    if looks is None:
        looks = stance.face_log_odds(joints_m, confidence, camera.focal_px[0], skeleton)
    # A clip's frames repeat their errors, so together they say as much as one photo.
    looks = mean_by(looks, confidence.sum(-1) + 1e-3, groups.person)[groups.person]
    beside = counts[:, None] * stance.companion_log_odds(point_m, groups.frame, counts)
    unwitnessed = 1 - stance.witnessed(joints_m, counts & ankles, groups, skeleton)
    doubt = _ILLEGIBLE_DOUBT * (1 - stance.legible(joints_m, confidence, skeleton))
    doubt = counts * (doubt + _UNWITNESSED_DOUBT * unwitnessed * jnp.isnan(mount.height_m))
    given = ~jnp.isnan(heights_m)
    log_size = jnp.log(jnp.where(given, heights_m, 1) / STANDARD_HEIGHT_M)
    depth_m = joints_m[:, root, 2]
    feet = Footing(point_m, sd_m, counts, depth_m, variance, looks, beside, doubt, given, log_size)
    found = stand(feet, groups, prior, lens_sd)

    allowed = jnp.where(given, _GIVEN_PROPORTIONS, _PROPORTIONS)

    def excess(joints_m: Array) -> Array:
        """Of each person's limbs over those of their height, on average over their detections."""
        limbs = stance.log_limb_size(joints_m, skeleton) + found.error
        limbs = mean_by(limbs, confidence.sum(-1), groups.person)[groups.person]
        return limbs - jnp.clip(limbs, -allowed, allowed)

    def deepened(log_relief: Array) -> Array:
        relief_m = (joints_m[..., 2] - depth_m[:, None]) * jnp.exp(log_relief)[:, None]
        depths_m = jnp.maximum(depth_m[:, None] + relief_m, NEAREST_M)
        return joints_m * (depths_m / joints_m[..., 2])[..., None]

    # A lifter errs in distance by misjudging foreshortening. So limbs that do not suit the height
    # are first turned toward or away from the camera, and only then is the distance changed.
    before, after = (excess(deepened(jnp.full_like(depth_m, x))) for x in (0.0, _PROBE))
    steps = before / jnp.maximum(abs(after - before), 0.1 * _PROBE)
    joints_m = deepened(jnp.clip(-steps * _PROBE, -_MOST_RELIEF, _MOST_RELIEF))
    log_scale = found.log_size + found.error - excess(joints_m)

    lens_free = ~jnp.isnan(mount.tilt) & (lens_sd > 0)
    zoom = jnp.exp(lens_free * found.floors[0, LOG_FOCAL])
    depths_m = jnp.maximum(joints_m[..., 2:] + (zoom - 1) * depth_m[:, None, None], NEAREST_M)
    rays = joints_m[..., :2] / joints_m[..., 2:] / zoom
    joints_m = on_rays(rays, depths_m * jnp.exp(log_scale)[:, None, None])

    # A plane that the most prominent people are well below is a balcony or a grandstand.
    sunk = counts & ankles & (above_floor_m(found.floors[floor], log_scale, feet, own) < -_SUNK_M)
    votes = ((ankles & (found.on_floor > 0.5)).astype(sd_m.dtype) - sunk) * rays.var(1).sum(-1)
    seen = (segment_sum(votes, floor, floors) > 0) | ~jnp.isnan(mount.height_m)
    # The ground may slope, so gravity follows its tilt only in part.
    tilt_sd, tilts = prior.sd[:, TILTS], found.floors[:, TILTS]
    share = jnp.maximum(1 - (stance.GROUND_SLOPE_SD / tilt_sd) ** 2, 0)
    up_variance = share * (1 - share) * tilt_sd**2 + (share * found.floor_sd[:, TILTS]) ** 2
    camera = dataclasses.replace(
        camera,
        focal_px=camera.focal_px * zoom,
        log_focal_sd=jnp.where(lens_free, found.floor_sd[0, LOG_FOCAL], lens_sd),
        up=prior.normal(share * tilts),
        up_sd=jnp.sqrt(up_variance.mean(-1) + 1e-8),
    )
    return Sized(
        joints_m=joints_m,
        depth_sd_m=joints_m[:, root, 2] * found.log_depth_sd,
        height_m=jnp.where(given, heights_m, STANDARD_HEIGHT_M * jnp.exp(found.log_size)),
        measured=found.measured,
        camera=camera,
        floors=Floors(prior.normal(tilts), found.floors[:, HEIGHT], seen, prior.sd),
        size_sd=found.prior_log_sd,
        floor_sd_m=sd_m * jax.lax.rsqrt(found.on_floor + 1e-8),
    )


@jax.jit(static_argnames=("skeleton", "root"))
def with_terms(
    found: Sized,
    weights: Float[ValuesOrNumbers, "detection joint"],
    rows: Int[ValuesOrNumbers, "*frame person"],
    terms: tuple[Term, ...],
    one_floor: Bool[ValuesOrNumbers, ""],
    *,
    skeleton: Skeleton,
    root: int,
) -> tuple[Sized, Bool[Array, ""]]:
    """Goes on from `found` with the general solver, and says whether that converged.

    Our own terms are centred on their optimum, with the choices of age and level made, so a term
    that is already met changes nothing. `rows` lays the detections out as the terms expect them,
    and points past their end where someone is absent.
    """

    def grid(values: Array, blank: float | int) -> Array:
        return values.at[rows].get(mode="fill", fill_value=blank)

    def by_person(values: Array) -> Array:
        values = grid(values, 0).reshape(-1, rows.shape[-1]).max(0)
        return jnp.where(values > 0, values, 1)

    camera, floors, weights = found.camera, found.floors, grid(weights, 0)
    joints_m, size = grid(found.joints_m, 1), by_person(found.height_m / STANDARD_HEIGHT_M)
    pose_m = (joints_m - joints_m[..., root, None, :]) / size[:, None, None]
    ours = [body_size(size, by_person(found.size_sd))]
    own_floor = any({"floor_up", "camera_height"} & term.unknowns.keys() for term in terms)
    if not own_floor:
        above_m = (joints_m * floors.normal[0]).sum(-1) + floors.camera_height_m[0]
        above_m /= size[:, None]
        floor = common_floor(
            range(len(skeleton)),
            sd_m=jnp.where(one_floor, grid(found.floor_sd_m, 1), 1e3),
            clearance_m=(lowest_shares(above_m, weights > 0) * above_m).sum(-1),
            up=floors.normal[0],
            up_sd=floors.prior_sd[0, 1],
            camera_height=floors.camera_height_m[0],
            camera_height_sd=floors.prior_sd[0, HEIGHT],
            reach=_FLOOR_REACH,
        )
        ours.append(floor)

    (fx, fy), zero = camera.focal_px, jnp.zeros((), joints_m.dtype)
    inputs = Inputs(
        *(camera.project(joints_m), pose_m, weights, camera.size_px, camera.centre_px),
        *(fx, camera.log_focal_sd, zero, fy / fx, zero, zero + _FRAME_CORRELATION),
    )
    settings = Settings(skeleton, "squared", False, MAX_ITERATIONS, lens_from_joints=False)
    fit = coupled_fit(inputs, camera.distortion, (*ours, *terms), settings)

    # Under another lens, the joints go back on their rays, less what the terms moved them aside.
    moved_m = fit.size[:, None, None] * pose_m + fit.translation[..., None, :]
    depths_m = jnp.maximum(moved_m[..., 2:], NEAREST_M)
    rays = joints_m[..., :2] / joints_m[..., 2:] * fx / fit.focal
    share = ((weights > 0) / (weights > 0).sum(-1, keepdims=True).clip(min=1))[..., None]
    rays += (share * (moved_m[..., :2] / depths_m - rays)).sum(-2, keepdims=True)
    placed = jnp.where((weights > 0).sum(-1) > 1, rows, len(found.height_m))

    def put(values: Array, new: Array) -> Array:
        return values.at[placed].set(new, mode="drop")

    growth = fit.size / size
    if {"floor_up", "camera_height"} <= fit.unknowns.keys():
        solved = unit(fit.unknowns["floor_up"]), fit.unknowns["camera_height"]
        new = Floors(*solved, floors.seen | own_floor, floors.prior_sd)
        floors = jax.tree.map(lambda a, b: jnp.where(one_floor | own_floor, a, b), new, floors)
    return found._replace(
        joints_m=put(found.joints_m, on_rays(rays, depths_m)),
        depth_sd_m=put(found.depth_sd_m, fit.depth_sd),
        height_m=put(found.height_m, grid(found.height_m, 0) * growth),
        measured=put(found.measured, grid(found.measured, False) | (abs(growth - 1) > 0.002)),
        camera=dataclasses.replace(
            camera, focal_px=camera.focal_px * fit.focal / fx, log_focal_sd=fit.log_focal_sd
        ),
        floors=floors,
    ), fit.converged
