"""Each person's size and each frame's floor, from people who were placed at the standard size.

Scaling someone about the camera's centre keeps their image, so only that one factor is sought.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.common_floor import AGE_PRIOR, ANYONE, Ages
from mp3d_jax.inference.faces import face_log_odds
from mp3d_jax.inference.floor_evidence import floors_under, gather_evidence
from mp3d_jax.inference.shots import Shot
from mp3d_jax.inference.stance import Contacts, Stances
from mp3d_jax.inference.sums import REACH, along_tracks, mean_by, ratio
from mp3d_jax.scene import Floor

STANDARD_HEIGHT_M = 1.72
"""Of the lifter's body: 1.33 m from ankles to shoulders, 0.31 m above and 0.08 m below."""
_PROPORTIONS_SD, _CHILD_PROPORTIONS_SD = 0.025, 0.08
"""How far a given height leaves the limbs' size open: for anyone, and per unit of ln(size)."""
_CORRECTIONS = -0.5, 0.5
"""Of the lifter's ln(distance). The floor's model is linear, and does not hold farther out."""
_CHILD = ANYONE.log_size < 0
_NINETY_PERCENT = 1.645


class Sized(NamedTuple):
    """Everyone, shot after shot and frame after frame."""

    scale: Float[np.ndarray, " sighting"]
    log_depth_sd: Float[np.ndarray, " sighting"]
    height_m: Float[np.ndarray, " sighting"]
    floors: list[list[Floor | None]]
    """Of each shot's frames."""


def infer_sizes(
    shots: Sequence[Shot],
    skeleton: Skeleton,
    joints_m: Float[np.ndarray, "sighting joint 3"],
    weight: Float[np.ndarray, "sighting joint"],
    lifter_variance: Float[np.ndarray, " sighting"],
    log_focal_sd: Float[np.ndarray, " shot"],
) -> Sized:
    """For one shot, or for several photos, which are independent and only share the overhead.

    `weight` is 0 for an inferred joint, and `lifter_variance` is of each ln(distance).
    """
    still = len(shots[0].ids) > 1 and shots[0].still
    # The shots are laid end to end, with empty frames between them that no running mean spans.
    counts = [[*map(len, shot.ids), *[0] * REACH] for shot in shots]
    owner = np.repeat(np.arange(len(shots)), [len(own) for own in counts])
    frame = np.repeat(np.arange(len(owner)), np.concatenate(counts))
    names = np.c_[owner[frame], np.concatenate([ids for shot in shots for ids in shot.ids])]
    ids, person = np.unique(names, axis=0, return_inverse=True)
    given_m = np.array([shots[s].heights_m.get(i, np.nan) for s, i in ids.tolist()], float)
    ages = _ages(given_m)

    stances = Stances(joints_m, weight, frame, skeleton)
    gravity = stances.gravity(shots, log_focal_sd, owner, still)
    contacts = stances.contacts(gravity)
    rows = np.flatnonzero(np.isfinite(contacts.sd_m))
    contacts, who = Contacts(*(x[rows] for x in contacts)), person[rows]
    own_ages = Ages(*(x[who] for x in ages))
    focal_px = np.array([shot.camera.fx for shot in shots], float)[owner[frame[rows]]]
    faces = face_log_odds(joints_m[rows], weight[rows], skeleton, focal_px)
    faces *= np.bincount(frame[rows])[frame[rows], None] > 1  # Nobody is a child by face alone.
    own_ages = own_ages._replace(log_odds=own_ages.log_odds + faces)
    found = gather_evidence(
        contacts, own_ages, lifter_variance[rows], who, frame[rows], gravity, still
    )

    # Most errors repeat from frame to frame, so a person's verdicts are averaged, not multiplied.
    verdict, by_age = found.verdict, found.weight[:, None] * found.verdict.chance
    chance, variance = AGE_PRIOR * np.exp(ages.log_odds), ages.variance.copy()
    chance[who] = mean_by(verdict.chance, found.weight, who, len(ids))[who]
    chance /= chance.sum(axis=-1, keepdims=True)
    variance[who] = mean_by(verdict.variance, by_age, who, len(ids))[who]
    # A shift is part size and part the lifter's error. A given height stays, so there it is error.
    share = own_ages.variance / (own_ages.variance + found.lifter_variance[:, None])
    share *= np.isnan(given_m[who, None])
    log_sizes = ages.log_size + mean_by(share * verdict.shift, by_age, who, len(ids))

    # The mean of "adult" and "child" would be wrong for both, so the likelier is chosen.
    chosen = (chance[:, _CHILD].sum(axis=-1, keepdims=True) > 0.5) == _CHILD
    log_size = _mean(log_sizes, chosen * chance)
    error = np.zeros(len(person))
    error[rows] = _mean((1 - share) * verdict.shift, chosen[who] * verdict.chance) + found.own_shift
    scale = np.exp(log_size[person] + along_tracks(error.clip(*_CORRECTIONS), person, frame))

    counted = mean_by(found.lifter_variance, found.weight, who, len(ids))
    further = np.maximum(lifter_variance - counted[person], 0) + log_focal_sd[owner[frame]] ** 2
    offsets = log_sizes - log_size[:, None]
    sd = _interval_sd(chance[person], offsets[person], variance[person] + further[:, None])

    on = contacts.seen & (np.sum(chosen[who] * verdict.on_floor, axis=-1) > 0.5)
    feet_m = contacts.point_m[on] * scale[rows[on], None]
    floors = floors_under(feet_m, contacts.sd_m[on], frame[rows[on]], found.up, still)
    starts = np.searchsorted(owner, np.arange(len(shots)))
    by_shot = [floors[i : i + len(shot.ids)] for i, shot in zip(starts, shots, strict=True)]
    return Sized(scale, sd, STANDARD_HEIGHT_M * np.exp(log_size)[person], by_shot)


def _ages(heights_m: Float[np.ndarray, " person"]) -> Ages:
    """A height that is not NaN takes the adult's place, and rules out the other ages."""
    log_size = np.log(heights_m / STANDARD_HEIGHT_M)[:, None]
    variance = _PROPORTIONS_SD**2 + (_CHILD_PROPORTIONS_SD * log_size) ** 2
    given = log_size, variance, -50.0 * _CHILD
    return Ages(*(np.where(np.isnan(log_size), *pair) for pair in zip(ANYONE, given, strict=True)))


def _mean(
    values: Float[np.ndarray, "row age"], weights: Float[np.ndarray, "row age"]
) -> Float[np.ndarray, " row"]:
    return ratio(np.sum(weights * values, axis=-1), weights.sum(axis=-1))


def _interval_sd(
    chance: Float[np.ndarray, "row age"],
    mean: Float[np.ndarray, "row age"],
    variance: Float[np.ndarray, "row age"],
) -> Float[np.ndarray, " row"]:
    """Of the Gaussian about 0 whose 90% interval holds 90% of a mixture, by bisection."""
    sd = np.sqrt(variance + 1e-12)
    step = np.max(np.abs(mean) + 2 * sd, axis=-1, keepdims=True) / 2
    reach = step
    for _ in range(14):
        held = np.sum(chance * (ndtr((reach - mean) / sd) - ndtr((-reach - mean) / sd)), axis=-1)
        step = step / 2
        reach = reach + np.where(held[:, None] < 0.9, step, -step)
    return reach[:, 0] / _NINETY_PERCENT
