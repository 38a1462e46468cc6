"""The size and floor terms of `predict`'s cost, solved together with what the joints leave open.

Scaling someone about the camera's centre keeps their image. So of the reprojection error, only one
Gaussian is left for each detection: that of the lifter's error in its ln(distance). The unknowns
are these errors, each person's size, and each floor with its camera. They form a tree, so a
Gauss-Newton step is a few sums, and takes time linear in the detections of a clip.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_max, segment_sum
from jax.scipy.special import ndtr
from jaxtyping import Array, Bool, Float, Int

from mp3d_jax.geometry.rotations import unit
from mp3d_jax.placement.choices import (
    AGE_LOG_SDS,
    AGE_LOG_SIZES,
    AGE_SHARES,
    Candidates,
    choose,
    is_known,
)
from mp3d_jax.placement.losses import STUDENT_DOF
from mp3d_jax.placement.solvers.blocks import invert, times

HEIGHT, TILTS, LOG_FOCAL = 0, slice(1, 3), 3
"""A floor's unknowns: the camera's height, the changes of pitch and roll, and that of the lens."""

_STEPS = 8
_GIVEN_LOG_SD, _PROPORTIONS_SD = 1e-3, 0.025
"""A given height stays, but leaves the length of the limbs open by the second."""
_WIDE_LOG_SD = 0.12
"""For a child; and for anyone whom a known camera measures, so that the tall stay tall."""
_INDEPENDENT_DETECTIONS = 6
"""Errors last for a while, so a person's whole path on one floor counts as this many."""
_LASTING_VISIT = 30
"""Beside visits of this many frames, a short one may be a fragment or a double: it counts less."""
_LARGEST_STEP = 0.3
_LEAST_DROP_M = 0.3
_NINETY_PERCENT = 1.645


class Groups(NamedTuple):
    """What each detection belongs to. All are numbers below that of the detections."""

    frame: Int[Array, " detection"]
    person: Int[Array, " detection"]
    floor: Int[Array, " detection"]
    """A photo and a still camera have one floor, and a moving camera has one in each frame."""
    visit: Int[Array, " detection"]
    """Of one person to one floor."""

    @staticmethod
    def of_photo(people: int) -> "Groups":
        each = jnp.arange(people)
        return Groups(0 * each, each, 0 * each, each)


class Footing(NamedTuple):
    """Detections as they were placed, at the standard size."""

    point_m: Float[Array, "detection 3"]
    """On the ground, under the lowest joint."""
    sd_m: Float[Array, " detection"]
    """Of its height."""
    counts: Bool[Array, " detection"]
    """Whether the pose says where the ground is."""
    depth_m: Float[Array, " detection"]
    variance: Float[Array, " detection"]
    """Of the logarithm of the distance."""
    looks: Float[Array, "detection age"]
    """The log odds of each age from the person alone, apart from how common it is."""
    beside: Float[Array, "detection age"]
    """Those from their neighbours."""
    doubt: Float[Array, " detection"]
    """Neighbours and the floor speak for a child only by as much as they exceed these log odds."""
    given: Bool[Array, " detection"]
    """Whether the user gave their height."""
    given_log_size: Float[Array, " detection"]


class FloorPrior(NamedTuple):
    up: Float[Array, "floor 3"]
    across: Float[Array, "floor 2 3"]
    """The level directions in which pitch and roll move `up`."""
    mean: Float[Array, "floor 4"]
    sd: Float[Array, "floor 4"]

    def normal(self, tilts: Float[Array, "floor 2"]) -> Float[Array, "floor 3"]:
        return unit(self.up + (tilts[..., None] * self.across).sum(-2))


class Standing(NamedTuple):
    log_size: Float[Array, " detection"]
    """The same for all detections of a person."""
    error: Float[Array, " detection"]
    """What the logarithm of the distance needs beyond that."""
    log_depth_sd: Float[Array, " detection"]
    prior_log_sd: Float[Array, " detection"]
    """Of the size and the error together."""
    measured: Bool[Array, " detection"]
    """Whether the floor has said anything of the size."""
    on_floor: Float[Array, " detection"]
    """The chance."""
    floors: Float[Array, "floor 4"]
    floor_sd: Float[Array, "floor 4"]


def stand(feet: Footing, groups: Groups, prior: FloorPrior, log_focal_sd: Array) -> Standing:
    """`log_focal_sd` widens the error bars by as much as `prior` does not already cover."""
    floor, visit, count = groups.floor, groups.visit, len(groups.visit)
    given = feet.given
    age_log_size = jnp.where(given[:, None], feet.given_log_size[:, None], AGE_LOG_SIZES)
    age_sd = jnp.where(given[:, None], _GIVEN_LOG_SD, AGE_LOG_SDS)
    feet = feet._replace(variance=feet.variance + given * _PROPORTIONS_SD**2)
    child = np.arange(len(AGE_SHARES)) > 0
    alone = np.log(AGE_SHARES) + jnp.where(given[:, None], -50.0 * child, feet.looks)
    log_prior = jax.nn.log_softmax(alone + feet.beside - feet.doubt[:, None] * child)

    # The choices are made once for each visit.
    own = jax.tree.map(lambda x: x[floor], prior)
    drop_m = -(feet.point_m * own.up).sum(-1)
    slopes = jnp.c_[times(own.across, feet.point_m), own.up[:, 2] * feet.depth_m]
    weight = feet.counts / (feet.sd_m**2 + drop_m**2 * feet.variance) + 1e-6
    variance = age_sd**2 + feet.variance[:, None]
    columns = drop_m, slopes, feet.sd_m**2, age_log_size, variance, log_prior
    visits = segment_sum(feet.counts.astype(int), visit, count)
    visit_floor = jnp.maximum(segment_max(floor, visit, count), 0)
    merged = Candidates._make(
        [*(mean_by(x, weight, visit) for x in columns), visit_floor, visits > 0]
    )
    # There may be fewer visits than rows for them.
    merged = merged._replace(drop_variance=merged.drop_variance + 1e-6)
    chance, floors = choose(merged, prior.mean, prior.sd)
    # Doubt of the floor is no evidence of an adult, so it must not narrow a child's error bar.
    chance = chance[visit]
    lost = _child_log_odds(jax.nn.softmax(alone)) - _child_log_odds(chance.sum(-1))
    back = jnp.clip(lost, 0, mean_by(feet.doubt, weight, visit)[visit])
    chance *= jnp.exp(back[:, None] * child)[..., None]
    chance /= chance.sum((1, 2), keepdims=True)

    # A floor tells of someone's size only through the others on it, or through a known camera.
    company = segment_sum((visits > 0).astype(int), visit_floor, len(floors))[floor] > 1
    telling = feet.counts & (company | is_known(own.sd))
    ages = mean_by(chance.sum(-1), telling + 0.02, groups.person)[groups.person]
    # The mean of "adult" and "child" would be wrong for both, so the likelier is chosen.
    chosen = (ages[:, :1] < 0.5) == child
    among = chosen * ages / (chosen * ages).sum(-1, keepdims=True)
    mean = (among * age_log_size).sum(-1)
    gauged = ~given & is_known(own.sd) & (visits[visit] > 0)
    size_variance = jnp.where(chosen[:, 0] & ~gauged, age_sd[:, 0], _WIDE_LOG_SD) ** 2
    size_variance += (among * (age_log_size - mean[:, None]) ** 2).sum(-1)
    levels = (chosen[..., None] * chance).sum(1)
    on_floor = feet.counts * levels[:, 0] / (levels.sum(-1) + 1e-6)
    longest = segment_max(visits, visit_floor, len(floors))[floor].clip(1, _LASTING_VISIT)
    on_floor *= jnp.minimum(visits[visit] / longest, 1) ** 2
    share = _INDEPENDENT_DETECTIONS / jnp.maximum(visits[visit], _INDEPENDENT_DETECTIONS)

    # Most of a visit's errors repeat in all its frames. These parts are solved for with the size,
    # and then told apart by their variances, so a visit says no more of a size than a photo does.
    lasting = 1 - 1 / jnp.clip(visits[visit], 1, _INDEPENDENT_DETECTIONS)
    of_lifter = lasting * mean_by(feet.variance, weight, visit)[visit]
    of_feet = lasting * merged.drop_variance[visit] / (merged.drop_m[visit] ** 2 + _LEAST_DROP_M**2)
    total = size_variance + of_lifter + of_feet
    found = _solve(feet, groups, prior, floors, mean, total, on_floor, share)
    surplus, moves = (found.log_size - mean) / total, 1 - of_feet / total
    found = found._replace(
        log_size=mean + size_variance * surplus,
        error=found.error + of_lifter * surplus,
        depth_variance=moves**2 * found.depth_variance + moves * of_feet,
    )
    # For the same reason, a person's visits are averaged, not multiplied.
    gained = jnp.maximum(1 - found.size_variance / total, 0)
    log_size = mean_by(found.log_size, gained + 1e-3, groups.person)[groups.person]
    gained = mean_by(gained, gained + 1e-3, groups.person)[groups.person]

    lens = jnp.maximum(log_focal_sd**2 - own.sd[:, LOG_FOCAL] ** 2, 0)
    own_age = jnp.maximum(found.depth_variance + lens, 1e-6)[:, None]
    offsets = jnp.where(chosen, 0, age_log_size - log_size[:, None])
    sds = jnp.sqrt(jnp.where(chosen, own_age, variance + log_focal_sd**2))
    return Standing(
        log_size=log_size,
        error=found.error,
        log_depth_sd=_interval_sd(ages, offsets, sds),
        prior_log_sd=jnp.where(given, 1e-4, jnp.sqrt(size_variance + feet.variance)),
        measured=(gained > 0.05) | ~chosen[:, 0],
        on_floor=on_floor,
        floors=found.floors,
        floor_sd=found.floor_sd,
    )


def _child_log_odds(chance: Float[Array, "row age"]) -> Float[Array, " row"]:
    return jnp.log(chance[:, 1:].sum(-1) + 1e-9) - jnp.log(chance[:, 0] + 1e-9)


def _interval_sd(
    chance: Float[Array, "row age"], mean: Float[Array, "row age"], sd: Float[Array, "row age"]
) -> Float[Array, " row"]:
    """Of the Gaussian about 0 whose 90% interval holds 90% of a mixture."""

    def excess(reach: Array) -> Array:
        low, high = (ndtr((sign * reach[:, None] - mean) / sd) for sign in (-1, 1))
        return (chance * (high - low)).sum(-1) - 0.9

    def bisect(excess: Callable[[Array], Array], middle: Array) -> Array:
        def halve(i: Array, reach: Array) -> Array:
            return reach - jnp.sign(excess(reach)) * middle * 0.5 ** (i + 1).astype(middle.dtype)

        return jax.lax.fori_loop(jnp.int32(0), 18, halve, middle)

    def divide(slope: Callable[[Array], Array], change: Array) -> Array:
        return change / (slope(jnp.ones_like(change)) + 1e-6)

    middle = jax.lax.stop_gradient(jnp.max(abs(mean) + 2 * sd, axis=-1)) / 2
    return jax.lax.custom_root(excess, middle, bisect, divide) / _NINETY_PERCENT


def above_floor_m(
    floors: Float[Array, "detection 4"], log_scale: Array, feet: Footing, prior: FloorPrior
) -> Float[Array, " detection"]:
    """The floor's residual, in lengths of the standard body. In metres, small people would fit."""
    point_m = feet.point_m.at[:, 2].add(feet.depth_m * jnp.expm1(floors[:, LOG_FOCAL]))
    normal = prior.normal(floors[:, TILTS])
    return (normal * point_m).sum(-1) + floors[:, HEIGHT] * jnp.exp(-log_scale)


class _Solution(NamedTuple):
    log_size: Array
    error: Array
    floors: Array
    size_variance: Array
    depth_variance: Array
    floor_sd: Array


def _solve(
    feet: Footing,
    groups: Groups,
    prior: FloorPrior,
    floors: Array,
    size_mean: Array,
    size_variance: Array,
    on_floor: Array,
    share: Array,
) -> _Solution:
    """Each step eliminates the errors, then the sizes, and solves for the floors."""
    floor, visit = groups.floor, groups.visit
    own = jax.tree.map(lambda x: x[floor], prior)
    members = segment_sum(jnp.ones_like(share), visit, len(visit))[visit]

    def over_visit(values: Array) -> Array:
        return segment_sum(values, visit, len(visit))[visit]

    def step(x: _Solution, robust: Array) -> tuple[_Solution, None]:
        miss, pull_back = jax.vjp(
            lambda at, log_scale: above_floor_m(at, log_scale, feet, own),
            x.floors[floor],
            x.log_size + x.error,
        )
        by_floor, by_scale = pull_back(jnp.ones_like(miss))
        miss -= by_scale * x.error
        noise = feet.sd_m**2 + by_scale**2 * feet.variance
        # This form scales all that a person says of the floor by the chance that they are on it.
        weight = on_floor / (noise + (1 - on_floor) * by_scale**2 * size_variance)
        weight /= 1 + robust * weight * miss**2 / STUDENT_DOF  # For jumps.

        lean = share * weight * by_scale
        stiffness = over_visit(lean * by_scale) + 1 / size_variance
        follow = -over_visit(lean[:, None] * by_floor) / stiffness[:, None]
        size_step = (
            -(over_visit(lean * miss) + (x.log_size - size_mean) / size_variance) / stiffness
        )
        rest, left = by_floor + by_scale[:, None] * follow, miss + by_scale * size_step
        pulled = (share * weight)[:, None] * rest
        held = follow / (size_variance * members)[:, None]
        information = pulled[..., None] * rest[:, None] + held[..., None] * follow[:, None]
        gradient = pulled * left[:, None] + held * (x.log_size + size_step - size_mean)[:, None]
        information, gradient = (
            segment_sum(v, floor, len(floors)) for v in (information, gradient)
        )
        covariance = invert(information + prior.sd[:, None] ** -2 * np.eye(4))[0]
        floor_step = -times(covariance, gradient + (x.floors - prior.mean) / prior.sd**2)

        size_step += (follow * floor_step[floor]).sum(-1)
        gain = weight * by_scale * feet.variance
        error = -gain * (left + (rest * floor_step[floor]).sum(-1))
        kept = 1 - gain * by_scale
        depth = follow - gain[:, None] * rest + (np.arange(4) == LOG_FOCAL)

        def through_floor(change: Array) -> Array:
            return (change * times(covariance[floor], change)).sum(-1)

        return _Solution(
            x.log_size + jnp.clip(size_step, -_LARGEST_STEP, _LARGEST_STEP),
            jnp.clip(error, -_LARGEST_STEP, _LARGEST_STEP),
            x.floors + floor_step,
            1 / stiffness + through_floor(follow),
            feet.variance * kept + kept**2 / stiffness + through_floor(depth),
            jnp.sqrt(jnp.diagonal(covariance, axis1=1, axis2=2)),
        ), None

    zeros = jnp.zeros_like(size_mean)
    start = _Solution(size_mean, zeros, floors, zeros, zeros, floors)
    return jax.lax.scan(step, start, jnp.arange(_STEPS) > 0)[0]


def mean_by(values: Array, weights: Array, group: Int[Array, " detection"]) -> Array:
    """By group. One without members has the mean 0."""
    weights = jnp.expand_dims(weights, tuple(range(1, values.ndim)))
    sums, total = (segment_sum(x, group, len(group)) for x in (weights * values, weights))
    return sums / jnp.where(total > 0, total, 1)
