"""One person's motion, size, pose and colours so far, and how well a detection continues them."""

import collections
import dataclasses
import math

import numpy as np
from jaxtyping import Bool, Float

from mp3d_jax.tracking.colours import colour_cost, typical_colours

NEWCOMER_COST = 4.0
"""Costs are negative log-likelihoods. Above this one, a newcomer is the better explanation."""

# Lengths are in units of the person's size (their box's longer side), times in seconds.
_BOX_SD = 0.05  # Jitter of a box's centre.
_SPEED_SD = 1.5  # Of someone seen once; a sprint is about four sizes a second.
_SPEED_DRIFT = 0.7  # How far velocity wanders in a second.
_LOG_SIZE_SD, _LOG_SIZE_DRIFT = 0.1, 0.2
_POSE_SD, _POSE_DRIFT = 0.04, 0.15
_POSE_DOF = 4  # Joints move together, so a pose counts as a few measurements, not one per joint.
_POSE_SD_OF_STRANGERS = 0.25
_REMEMBERED_COLOURS = 60
_DOUBT_COST = 4.0
_PARTIAL_COST = 2.5


@dataclasses.dataclass(frozen=True)
class People:
    centre_px: Float[np.ndarray, "person 2"]
    size_px: Float[np.ndarray, " person"]
    joints_px: Float[np.ndarray, "person joint 2"]
    seen: Bool[np.ndarray, "person joint"]
    colours: Float[np.ndarray, "person part 4"]


class Track:
    """A constant-velocity Kalman filter on the box's centre, with the latest size and pose."""

    def __init__(self, identity: int, people: People, index: int, time: float) -> None:
        self.identity = identity
        self.state_px = np.stack([people.centre_px[index], np.zeros(2)])  # Position, velocity.
        self.covariance = np.diag([_BOX_SD, _SPEED_SD]) ** 2  # Alike for x and y.
        self.size_px = people.size_px[index]
        self.joints_px, self.seen = people.joints_px[index], people.seen[index]
        self.time = time
        self.colours = people.colours[index]
        self._worn = collections.deque([self.colours], _REMEMBERED_COLOURS)

    @property
    def doubt(self) -> float:
        """A cost that fades as detections add up: a new track may be a second copy of someone."""
        return _DOUBT_COST / math.sqrt(len(self._worn))

    def predict(self, time: float) -> tuple[Float[np.ndarray, "2 2"], Float[np.ndarray, "2 2"]]:
        """The state and its covariance at `time`."""
        dt = time - self.time
        motion = np.array([[1, dt], [0, 1]])
        drift = _SPEED_DRIFT**2 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
        return motion @ self.state_px, motion @ self.covariance @ motion.T + drift

    def position_cost(
        self, offset_px: Float[np.ndarray, "*batch 2"], time: float
    ) -> Float[np.ndarray, "*batch"]:
        """The negative log-likelihood of being this far from the predicted position."""
        variance = self.predict(time)[1][0, 0] + _BOX_SD**2
        return _surprise((offset_px**2).sum(-1) / self.size_px**2, variance, 2)

    def bridge_cost(
        self,
        state_px: Float[np.ndarray, "person 2 2"],
        variance: Float[np.ndarray, "person 2"],
        gap_s: Float[np.ndarray, " person"],
    ) -> Float[np.ndarray, " person"]:
        """Like `position_cost`, for later states whose velocity is known too."""
        position, speed = (variance + self.covariance.diagonal()).T
        change = (state_px - self.state_px) / self.size_px
        mean_velocity = (state_px[:, 1] + self.state_px[1]) / (2 * self.size_px)
        miss = np.sum((change[:, 0] - mean_velocity * gap_s[:, None]) ** 2, axis=-1)
        turn, drift = np.sum(change[:, 1] ** 2, axis=-1), _SPEED_DRIFT**2 * gap_s
        return (
            _surprise(miss, position + (speed / 4 + drift / 12) * gap_s**2, 2)
            + _surprise(turn, speed + np.minimum(drift, _SPEED_SD**2), 2)
            - _surprise(turn, speed + _SPEED_SD**2, 2)
        )

    def partial_cost(
        self, people: People, gap_s: Float[np.ndarray, " person"]
    ) -> Float[np.ndarray, " person"]:
        """Position and size, if one of the boxes holds only the part that an occluder left.

        It may then lie anywhere within the other, and its pose and velocity say nothing.
        """
        apart_px = np.linalg.norm(people.centre_px - self.state_px[0], axis=-1)
        beyond_px = np.maximum(apart_px - np.abs(people.size_px - self.size_px) / 2, 0)
        miss = beyond_px / np.maximum(people.size_px, self.size_px)
        variance = (2 * _BOX_SD) ** 2 + (_SPEED_DRIFT * gap_s) ** 2
        return _surprise(miss**2, variance, 2) + _PARTIAL_COST

    def looks_cost(
        self, people: People, time: float | Float[np.ndarray, " person"]
    ) -> Float[np.ndarray, " person"]:
        """How unlike in size, pose and colours each detection is; negative where familiar."""
        dt = time - self.time
        size_variance = _LOG_SIZE_SD**2 + _LOG_SIZE_DRIFT**2 * dt
        size_cost = _surprise(np.log(people.size_px / self.size_px) ** 2 / size_variance, 1.0, 1)

        both = (people.seen & self.seen)[..., None]
        count = both.sum((1, 2))
        moved = both * (people.joints_px - self.joints_px) / self.size_px
        moved -= both * moved.sum(1, keepdims=True) / np.maximum(count, 1)[:, None, None]
        squares = _POSE_DOF * (moved**2).sum((1, 2)) / np.maximum(2 * count - 2, 1)
        same = _surprise(squares, np.minimum(_POSE_SD**2 + _POSE_DRIFT**2 * dt, 0.04), _POSE_DOF)
        stranger = _surprise(squares, _POSE_SD_OF_STRANGERS**2, _POSE_DOF)
        pose_cost = np.where(count >= 3, same - stranger, 0)
        return size_cost + pose_cost + colour_cost(self.colours, people.colours)

    def update(self, people: People, index: int, time: float) -> None:
        state_px, covariance = self.predict(time)
        gain = covariance[:, 0] / (covariance[0, 0] + _BOX_SD**2)
        self.state_px = state_px + np.outer(gain, people.centre_px[index] - state_px[0])
        self.covariance = covariance - np.outer(gain, covariance[0])
        # One box cut short by an occluder should not redefine the person.
        self.size_px = np.sqrt(self.size_px * people.size_px[index])
        self.joints_px, self.seen = people.joints_px[index], people.seen[index]
        self.time = time
        self._worn.append(people.colours[index])
        if self._worn[-1].any():
            self.colours = typical_colours(np.array(self._worn))


def _surprise(
    squares: Float[np.ndarray, "*batch"],
    variance: float | Float[np.ndarray, "*batch"],
    dimensions: int,
) -> Float[np.ndarray, "*batch"]:
    """-ln of Student's t density, up to a constant. Its tails forgive a jolt or a bad box."""
    dof = 4
    misfit = (dof + dimensions) * np.log1p(squares / (dof * variance))
    return (misfit + dimensions * np.log(variance)) / 2
