"""The posterior of people's sizes, given that they may share a floor.

Someone 1/μ times the standard size, r metres above a floor that lies H below the camera and has
the slopes g, is placed with their feet at

    drop = μ (H - r) + g · position

below the camera. Each person has one of a few ages and one of a few levels, with a Gaussian μ and
r for each. Given everyone's, the floor (H, g) is a linear regression. So a beam of hypotheses
takes in one person after another, with a Kalman filter for each.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.inference.sums import ratio


class Ages(NamedTuple):
    """A person's size over the standard one, as a Gaussian in its logarithm for each age."""

    log_size: Float[np.ndarray, "*batch age"]
    variance: Float[np.ndarray, "*batch age"]
    log_odds: Float[np.ndarray, "*batch age"]
    """What speaks for each age, apart from the floor and from how common it is."""


ANYONE = Ages(np.array([0, -0.2, -0.4, -0.65]), np.array([0.06, 0.08, 0.1, 0.13]) ** 2, np.zeros(4))
"""An adult, or a child of about 1.4, 1.15 or 0.9 m."""
# On the floor; hopping or on a step; on furniture, a stage or a horse; anywhere.
_LEVELS_M, _LEVEL_SDS_M = np.array([0, 0.16, 0.6, 1.0]), np.array([0, 0.11, 0.4, 2.5])
_LEVEL_SHARES = np.array([0, 0, 0, 0.3])
"""Of the drop, as a further sd: "anywhere" includes the top of a cliff."""
_FIRST_HIGH_LEVEL = 2

# Kinds of scene: a floor with adults, the public or a family; and stairs, stands or a hillside.
_KINDS = np.array([0.58, 0.2, 0.13, 0.09])
_CHILDREN = np.array([[0.015], [0.12], [0.42], [0.08]])
_AGES = np.c_[1 - _CHILDREN, _CHILDREN * [0.4, 0.4, 0.2]]
_LEVELS = np.array([[0.88, 0.07, 0.025, 0.025]] * 3 + [[0.4, 0.12, 0.24, 0.24]])
_CHOICES = (_AGES[:, :, None] * _LEVELS[:, None]).reshape(len(_KINDS), -1)
AGE_PRIOR = _KINDS @ _AGES

# The camera's height above the floor: the share, mean and sd of each of three Gaussians.
_CAMERA_HEIGHTS_M = ((0.6, 1.35, 0.35), (0.32, 2.1, 1.0), (0.08, 5.0, 8.0))
_FLAT_SD_M = 50.0

_BEAM = 24
_PEOPLE_AT_ONCE = 256


class Footing(NamedTuple):
    """People as they were placed, at the standard size."""

    drop_m: Float[np.ndarray, "*batch"]
    """From the camera down to the ground under them."""
    position_m: Float[np.ndarray, "*batch 2"]
    drop_variance: Float[np.ndarray, "*batch"]
    lifter_variance: Float[np.ndarray, "*batch"]
    """Of the logarithm of their distance."""
    log_size: Float[np.ndarray, "*batch age"]
    size_variance: Float[np.ndarray, "*batch age"]
    log_odds: Float[np.ndarray, "*batch age"]


class Verdict(NamedTuple):
    """For each person and age."""

    chance: Float[np.ndarray, "*batch age"]
    on_floor: Float[np.ndarray, "*batch age"]
    """The chance of that age and the floor together."""
    shift: Float[np.ndarray, "*batch age"]
    """The mean of what their own size and the lifter's error add to the age's `log_size`."""
    variance: Float[np.ndarray, "*batch age"]


class _Floors(NamedTuple):
    mean: Float[np.ndarray, "*batch 3"]
    covariance: Float[np.ndarray, "*batch 3 3"]


class _Rows(NamedTuple):
    """Of the regression."""

    x: Float[np.ndarray, "*batch 3"]
    y: Float[np.ndarray, "*batch"]
    variance: Float[np.ndarray, "*batch"]


def fit_floors(
    people: Footing,
    floor: Int[np.ndarray, " person"],
    slope_covariance: Float[np.ndarray, "floor 2 2"],
) -> tuple[Verdict, Float[np.ndarray, "floor 2"]]:
    """Also each floor's slopes. Floors are independent, and `floor` says whose each person is."""
    verdict = Verdict(*np.zeros((len(Verdict._fields), *people.log_size.shape)))
    slopes = np.zeros(slope_covariance.shape[:-1])
    counts = np.bincount(floor, minlength=len(slopes))
    # The surest come first, so that the beam is pruned on good evidence.
    order = np.lexsort((people.drop_variance + people.lifter_variance, floor))
    for count in np.unique(counts[counts > 0]):
        alike = order[counts[floor[order]] == count].reshape(-1, count)
        for rows in np.array_split(alike, min(alike.size // _PEOPLE_AT_ONCE + 1, len(alike))):
            floors = floor[rows[:, 0]]
            own, slopes[floors] = _fit(
                Footing(*(x[rows] for x in people)), slope_covariance[floors]
            )
            for whole, part in zip(verdict, own, strict=True):
                whole[rows] = part
    return verdict, slopes


def _fit(people: Footing, slope_covariance: np.ndarray) -> tuple[Verdict, np.ndarray]:
    """Floors with equally many people. Axes are floor, hypothesis, person and choice."""
    ages, levels = len(AGE_PRIOR), len(_LEVELS_M)
    age, level = np.divmod(np.arange(ages * levels), levels)
    shrink, drop_m = np.exp(-people.log_size[..., age]), people.drop_m[..., None]
    spread = people.size_variance[..., age] + people.lifter_variance[..., None]
    level_variance = (shrink * _LEVEL_SDS_M[level]) ** 2 + (drop_m * _LEVEL_SHARES[level]) ** 2
    rows = _Rows(
        np.stack(
            np.broadcast_arrays(shrink, *np.moveaxis(people.position_m, -1, 0)[..., None]), -1
        ),
        drop_m + shrink * _LEVELS_M[level],
        drop_m**2 * spread + level_variance + people.drop_variance[..., None],
    )
    odds = np.exp(people.log_odds)[..., age]
    floors, weight, kind, choice = _search(rows, odds, slope_covariance)

    # The beam soon agrees on those who came first. So under each hypothesis everyone is taken out
    # in turn, and all their choices are weighed against the floor of the others.
    batch, person = np.arange(len(odds))[:, None, None], np.arange(odds.shape[1])
    taken = _Rows(*(x[batch, person, choice] for x in rows))
    others = _update(_Floors(*(x[:, :, None] for x in floors)), taken, sign=-1)
    miss, variance, likelihood, usual = _weigh(others, _Rows(*(x[:, None] for x in rows)))
    chance = _CHOICES[kind][:, :, None] * odds[:, None] * likelihood * usual
    chance = weight[..., None, None] * ratio(chance, chance.sum(axis=-1, keepdims=True))
    # A guess at the height of a roof is no ground for resizing whoever stands on it.
    gain = (level < _FIRST_HIGH_LEVEL) * (drop_m * spread)[:, None] / variance
    shift, left = -gain * miss, spread[:, None] * (1 - gain * drop_m[:, None])

    def by_age(values: np.ndarray) -> np.ndarray:
        return values.sum(axis=1).reshape(*people.log_size.shape, levels).sum(axis=-1)

    total = by_age(chance)
    mean, square = (ratio(by_age(chance * x), total) for x in (shift, shift**2 + left))
    verdict = Verdict(total, by_age(chance * (level == 0)), mean, np.maximum(square - mean**2, 0))
    return verdict, np.sum(weight[..., None] * floors.mean[..., 1:], axis=1)


def _search(
    rows: _Rows, odds: np.ndarray, slope_covariance: np.ndarray
) -> tuple[_Floors, np.ndarray, np.ndarray, np.ndarray]:
    """The likeliest hypotheses: their floors, weights, kinds of scene and choices per person."""
    count, people, choices = odds.shape
    batch = np.arange(count)[:, None]
    kind = np.tile(np.arange(len(_KINDS)), (count, 1))
    covariance = np.zeros((*kind.shape, 3, 3))
    covariance[..., 0, 0], covariance[..., 1:, 1:] = _FLAT_SD_M**2, slope_covariance[:, None]
    floors, evidence = _Floors(np.zeros((*kind.shape, 3)), covariance), _KINDS[kind]
    steps = []
    for i in range(people):
        *_, likelihood, usual = _weigh(floors, _Rows(*(x[:, None, i] for x in rows)))
        evidence = evidence[..., None] * _CHOICES[kind] * odds[:, None, i] * likelihood
        scores = (evidence * usual).reshape(count, -1)
        best = np.argpartition(-scores, _BEAM, axis=-1)[:, :_BEAM]
        parent, choice = np.divmod(best, choices)
        total = scores[batch, best].sum(axis=-1, keepdims=True)
        evidence, kind = evidence[batch, parent, choice] / total, kind[batch, parent]
        floors = _update(
            _Floors(*(x[batch, parent] for x in floors)),
            _Rows(*(x[batch, i, choice] for x in rows)),
        )
        steps.append((parent, choice))
    hypothesis, chosen = np.arange(_BEAM), []
    for parent, choice in reversed(steps):
        chosen.append(choice[batch, hypothesis])
        hypothesis = parent[batch, hypothesis]
    return floors, scores[batch, best] / total, kind, np.stack(chosen[::-1], axis=-1)


def _weigh(floors: _Floors, rows: _Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each choice's residual, its variance and likelihood, and how usual it leaves the camera.

    The camera's height only chooses among hypotheses. In the filter it would also make adults tall
    under a low camera.
    """
    lean = rows.x @ floors.covariance
    miss = rows.y - (rows.x @ floors.mean[..., None])[..., 0]
    variance = np.einsum("...k,...k", lean, rows.x) + rows.variance
    height_m = floors.mean[..., :1] + lean[..., 0] * miss / variance
    unsure = floors.covariance[..., 0, :1] - lean[..., 0] ** 2 / variance
    usual = sum(p * density(height_m - mean, unsure + sd**2) for p, mean, sd in _CAMERA_HEIGHTS_M)
    return miss, variance, density(miss, variance), np.asarray(usual)


def _update(floors: _Floors, row: _Rows, sign: int = 1) -> _Floors:
    """Take in a row, or with `sign` -1 take it out again."""
    lean = (floors.covariance @ row.x[..., None])[..., 0]
    gain = lean / (np.sum(lean * row.x, axis=-1) + sign * row.variance)[..., None]
    miss = row.y - np.sum(floors.mean * row.x, axis=-1)
    return _Floors(
        floors.mean + gain * miss[..., None],
        floors.covariance - gain[..., None] * lean[..., None, :],
    )


def density(miss: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Gaussian up to a constant, but with Student's far tails, so that it does not underflow."""
    return (1 + miss**2 / (40 * variance)) ** -20 / np.sqrt(variance)
