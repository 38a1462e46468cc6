"""The discrete part of the cost: who is a child, and who stands on the floor.

Someone 1/μ times the standard size, r metres above a floor that lies H below the camera, is placed
with their feet μ (H - r) below the camera, plus what the floor's tilt adds. Each person has one of
a few ages and levels, with a Gaussian μ and r for each. Given everyone's choice, the floor is a
linear regression with an exact evidence. So from several starts, everyone takes the choice that
suits the floor of the others, and the best outcome is kept: a max-mixture.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ops import segment_max, segment_sum
from jaxtyping import Array, Bool, Float, Int

from mp3d_jax.placement.solvers.blocks import invert, times

AGE_LOG_SIZES, AGE_LOG_SDS = np.array([[0, -0.2, -0.4, -0.65], [0.06, 0.08, 0.1, 0.13]])
"""An adult, or a child of about 1.4, 1.15 or 0.9 m, over the standard size."""
AGE_SHARES = np.array([0.93, 0.02, 0.03, 0.02])

# On the floor; hopping or on a step; on furniture, a stage or a horse; anywhere.
_LEVELS_M, _LEVEL_SDS_M = np.array([[0, 0.16, 0.6, 1.0], [0, 0.11, 0.4, 2.5]])
_LEVEL_DROP_SHARES = np.array([0, 0, 0, 0.3])
"""Of the drop, as a further sd: "anywhere" includes the top of a cliff."""
_GROUNDS = np.array([0.85, 0.15])
_LEVEL_SHARES = np.array([[0.88, 0.07, 0.025, 0.025], [0.4, 0.12, 0.24, 0.24]])
"""On flat ground, and on stairs, stands or a hillside."""
_OFF_A_KNOWN_FLOOR = 0.1
"""A factor on those chances: whoever gives the camera's height means the floor in view."""
_CAMERA_HEIGHTS_M = np.array([[0.6, 0.32, 0.08], [1.35, 2.1, 5.0], [0.35, 1.0, 8.0]])
"""The shares, means and sds of three Gaussians. They only choose among outcomes: as a term, they
would make adults tall under a low camera."""
_AGE, _LEVEL = np.divmod(np.arange(len(AGE_SHARES) * len(_LEVELS_M)), len(_LEVELS_M))
_ADULT_ON_FLOOR, _ADULT_ANYWHERE = 0, len(_LEVELS_M) - 1
_TURNS = 4


class Candidates(NamedTuple):
    """People as they were placed, at the standard size."""

    drop_m: Float[Array, " person"]
    """From the camera down to the ground under them."""
    slopes: Float[Array, "person 3"]
    """Its change with the floor's further unknowns."""
    drop_variance: Float[Array, " person"]
    log_size: Float[Array, "person age"]
    variance: Float[Array, "person age"]
    """Of the logarithm of their distance."""
    log_prior: Float[Array, "person age"]
    floor: Int[Array, " person"]
    counts: Bool[Array, " person"]
    """Whether their pose says where the ground is."""


class Choices(NamedTuple):
    chance: Float[Array, "person age level"]
    """Given the others' choices. Level 0 is the floor."""
    floors: Float[Array, "floor 4"]
    """The regression's answer: the camera's height first."""


def choose(
    people: Candidates, mean: Float[Array, "floor 4"], sd: Float[Array, "floor 4"]
) -> Choices:
    """`mean` and `sd` are the priors of the floors, which are independent."""
    floor, fixed = people.floor, jax.lax.stop_gradient((people, mean, sd))
    height = jnp.arcsinh(fixed[0].drop_m)
    count, total = (segment_sum(people.counts * x, floor, len(mean)) for x in (1.0, height))
    middle = (total / jnp.maximum(count, 1))[floor]

    def search(score: Array, alone: Array) -> tuple[Array, Array]:
        """From an adult on the floor who stays there, or else from everyone on it."""
        best = segment_max(jnp.where(people.counts, score, -jnp.inf), floor, len(mean))
        anchor = alone & (score == best[floor])

        def turn(choice: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
            log_chance, _, evidence = _weigh(*fixed, choice)
            return jnp.where(anchor, _ADULT_ON_FLOOR, log_chance.argmax(-1)), (choice, evidence)

        first = jnp.where(anchor | ~alone, _ADULT_ON_FLOOR, _ADULT_ANYWHERE).astype(int)
        return jax.lax.scan(turn, first, length=_TURNS)[1]

    # The lowest feet, the highest, the most typical, and all.
    scores = jnp.stack([height, -height, -abs(height - middle), height])
    tried = jax.lax.map(lambda start: search(*start), (scores, np.arange(4) < 3))
    choices, evidence = (jax.lax.collapse(x, 0, 2) for x in tried)
    choice = choices[evidence.argmax(0)[floor], np.arange(len(floor))]
    log_chance, floors, _ = _weigh(people, mean, sd, choice)
    return Choices(jax.nn.softmax(log_chance).reshape(*people.log_size.shape, -1), floors)


@jax.jit
def _weigh(people: Candidates, mean: Array, sd: Array, choice: Array) -> tuple[Array, Array, Array]:
    """Everyone's log chances given the others' choices; and the floors with their log evidence."""
    floor, drop_m = people.floor, people.drop_m[:, None]
    shrink = jnp.exp(-people.log_size[:, _AGE])
    slopes = jnp.broadcast_to(people.slopes[:, None], (*shrink.shape, 3))
    x = jnp.concatenate([shrink[..., None], slopes], axis=-1)
    y = drop_m + shrink * _LEVELS_M[_LEVEL] - (x * mean[floor, None]).sum(-1)
    variance = drop_m**2 * (people.variance[:, _AGE] + _LEVEL_DROP_SHARES[_LEVEL] ** 2)
    variance += (shrink * _LEVEL_SDS_M[_LEVEL]) ** 2 + people.drop_variance[:, None]

    def by_floor(values: Array) -> Array:
        return segment_sum(values, floor, len(mean))

    rows = np.arange(len(floor))
    own_x, own_y, own_variance = x[rows, choice], y[rows, choice], variance[rows, choice]
    lean = own_x * (people.counts / own_variance)[:, None]
    information, pull = lean[:, None] * own_x[..., None], lean * own_y[:, None]
    prior = sd[:, None] ** -2 * np.eye(4)
    # Each floor, and then each person's floor without them.
    both = [jnp.concatenate([s := by_floor(own), s[floor] - own]) for own in (information, pull)]
    covariance, log_determinant = invert(both[0] + jnp.concatenate([prior, prior[floor]]))
    change, others = jnp.split(times(covariance, both[1]), [len(mean)])

    miss = y - (x * others[:, None]).sum(-1)
    unsure = (x * times(covariance[len(mean) :, None], x)).sum(-1)
    log_chance = people.counts[:, None] * _log_density(miss, variance + unsure)
    log_chance += people.log_prior[:, _AGE] + np.log(_GROUNDS @ _LEVEL_SHARES)[_LEVEL]
    log_chance += np.log(_OFF_A_KNOWN_FLOOR) * (is_known(sd)[floor, None] & (_LEVEL > 0))

    age, level = jnp.divmod(choice, len(_LEVELS_M))
    fit = _log_density(own_y - (own_x * change[floor]).sum(-1), own_variance)
    fit = (fit + people.log_prior[rows, age])[:, None] + jnp.log(_LEVEL_SHARES).T[level]
    evidence = jax.nn.logsumexp(by_floor(people.counts[:, None] * fit) + np.log(_GROUNDS), axis=-1)
    evidence -= (((change / sd) ** 2).sum(-1) + log_determinant[: len(mean)]) / 2
    shares, heights_m, sds_m = _CAMERA_HEIGHTS_M
    usual = _log_density(
        (mean + change)[:, :1] - heights_m, covariance[: len(mean), 0, :1] + sds_m**2
    )
    return log_chance, mean + change, evidence + jax.nn.logsumexp(usual + np.log(shares), axis=-1)


def is_known(sd: Float[Array, "floor 4"]) -> Bool[Array, " floor"]:
    """Whether the user gave the camera's height."""
    return sd[:, 0] < 1


def _log_density(miss: Array, variance: Array) -> Array:
    return -(miss**2 / variance + jnp.log(variance)) / 2
