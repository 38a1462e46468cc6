"""What the floor says of a shot's people: one floor if the camera is still, else one a frame."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from mp3d_jax.inference.common_floor import Ages, Footing, Verdict, fit_floors
from mp3d_jax.inference.stance import Contacts, Gravity
from mp3d_jax.inference.still_camera import merge_tracks
from mp3d_jax.inference.sums import ratio, sum_around
from mp3d_jax.scene import Floor

_COMPANION_ODDS, _COMPANION_LOG_SD = 2.5, 0.13
"""A third of those who are next to each other in a picture are about equally far away."""
_JUMP_M = 0.05


class Evidence(NamedTuple):
    verdict: Verdict
    weight: Float[np.ndarray, " sighting"]
    """How much each verdict counts among those on the same person."""
    lifter_variance: Float[np.ndarray, " sighting"]
    """As the verdict took it."""
    own_shift: Float[np.ndarray, " sighting"]
    """What a sighting's ln(distance) needs beyond a verdict on its whole track."""
    up: Float[np.ndarray, "frame 3"]
    """The floor's normal, of about unit length."""


def gather_evidence(
    contacts: Contacts,
    ages: Ages,
    lifter_variance: Float[np.ndarray, " sighting"],
    person: Int[np.ndarray, " sighting"],
    frame: Int[np.ndarray, " sighting"],
    gravity: Gravity,
    still: bool,
) -> Evidence:
    seen = Footing(
        -np.sum(contacts.point_m * gravity.up[frame], axis=-1),
        np.einsum("sk,sak->sa", contacts.point_m, gravity.across[frame]),
        contacts.sd_m**2,
        lifter_variance,
        ages.log_size,
        ages.variance,
        ages.log_odds + _companionship(contacts.point_m, ages.log_size, frame),
    )
    if still:
        _, track = np.unique(person, return_inverse=True)
        merged, slope, covariance, own_shift = merge_tracks(seen, track, gravity.slope_sd[0])
        verdict, slopes = fit_floors(merged, np.zeros(len(merged.drop_m), int), covariance[None])
        verdict, slopes = Verdict(*(x[track] for x in verdict)), slopes + slope
        weight, lifter_variance = np.ones(len(track)), merged.lifter_variance[track]
    else:
        verdict, slopes = fit_floors(seen, frame, gravity.slope_sd[..., None] ** 2 * np.eye(2))
        # A frame tells of someone's size only through the others in it.
        company = np.clip(np.bincount(frame)[frame] - 1, 0.02, 2)
        weight = company / (ages.variance[:, 0] + lifter_variance + seen.drop_variance)
        own_shift = np.zeros(len(frame))
    up = gravity.up + np.sum(slopes[..., None] * gravity.across, axis=1)
    return Evidence(verdict, weight, lifter_variance, own_shift, up)


def floors_under(
    feet_m: Float[np.ndarray, "sighting 3"],
    sd_m: Float[np.ndarray, " sighting"],
    frame: Int[np.ndarray, " sighting"],
    up: Float[np.ndarray, "frame 3"],
    still: bool,
) -> list[Floor | None]:
    """Each frame's floor, from the feet that stand on it in the frames around."""
    frames, weight = len(up), sd_m**-2
    up = sum_around(weight[:, None] * up[frame], frame, frames, still)
    up = ratio(up, np.linalg.norm(up, axis=-1, keepdims=True))
    drop_m = -np.sum(feet_m * up[frame], axis=-1)
    for _ in range(4):
        sums = sum_around(np.c_[weight * drop_m, weight], frame, frames, still)
        height_m = ratio(*sums.T)
        weight = sd_m**-2 / (1 + (np.maximum(height_m[frame] - drop_m, 0) / _JUMP_M) ** 2)
    found: Bool[np.ndarray, " frame"] = np.isin(np.arange(frames), frame) | (
        still and len(frame) > 0
    )
    return [
        Floor((x, y, z), height) if there else None
        for (x, y, z), height, there in zip(up.tolist(), height_m.tolist(), found, strict=True)
    ]


def _companionship(
    point_m: Float[np.ndarray, "sighting 3"],
    log_size: Float[np.ndarray, "sighting age"],
    frame: Int[np.ndarray, " sighting"],
) -> Float[np.ndarray, "sighting age"]:
    """The log odds of each age, from whether it brings someone beside an adult next to them.

    A child beside an adult looks like an adult behind someone on a box. This tips the balance.
    """
    order = np.lexsort((np.arctan2(point_m[:, 0], point_m[:, 2]), frame))
    left, right = (x[np.diff(frame[order]) == 0] for x in (order[:-1], order[1:]))
    log_distance = np.log(np.linalg.norm(point_m, axis=-1, keepdims=True)) + log_size
    beside = np.zeros_like(log_size)
    for one, other in ((left, right), (right, left)):
        apart = (log_distance[one] - log_distance[other, :1]) / _COMPANION_LOG_SD
        beside[one] = np.maximum(beside[one], np.exp(-(apart**2) / 2))
    return np.log1p(_COMPANION_ODDS * beside)
