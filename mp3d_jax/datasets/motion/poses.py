"""Drawing poses from motion capture that is held in memory."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.datasets.builders import Reader, open_motions
from mp3d_jax.datasets.examples import Motion
from mp3d_jax.datasets.motion.knees import knee_offset, without_knee_offset
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import MP3D

_LOW_M = 0.3


class Poses:
    """A long clip counts for more than a short one, but not in proportion."""

    def __init__(self, clips: Sequence[Motion], floor_weight: float = 1.0) -> None:
        """A frame whose pelvis is near the floor counts `floor_weight` times."""
        self._joints = np.concatenate([clip.joints_world_m for clip in clips])
        lengths = np.array([len(clip.joints_world_m) for clip in clips])
        self._ends = np.repeat(np.cumsum(lengths), lengths)
        self._starts = self._ends - np.repeat(lengths, lengths)
        heights_m = self._joints[..., 1]
        low = heights_m[:, MP3D.joints.index("pelvis")] - heights_m.min(axis=1) < _LOW_M
        self._cumulative = np.cumsum(np.repeat(lengths**-0.25, lengths) * floor_weight**low)

    @classmethod
    def of(
        cls,
        readers: Sequence[Reader],
        data: Path,
        subjects: Sequence[str],
        held_out: bool,
        floor_weight: float = 1.0,
    ) -> "Poses":
        """The clips of the held-out `subjects`, or else those of everyone else."""
        motions = (motion for reader in readers for motion in open_motions(reader, data))
        clips = [motion for motion in motions if (motion.subject in subjects) == held_out]
        if not clips:
            raise Mp3dError(
                f"--task.held-out-subjects must name some subjects of {readers[0]}, but not all."
            )
        return cls(_with_calibrated_knees(clips), floor_weight)

    def sample(self, rows: range, rng: np.random.Generator) -> Float[np.ndarray, "row joint 3"]:
        return self._joints[self._frames(rows, rng)]

    def excerpts(
        self, count: int, frames: int, rng: np.random.Generator
    ) -> Float[np.ndarray, "count frames joint 3"]:
        """Frames of one clip each, in no order, from a moment of it up to the whole."""
        middle = self._frames(range(count), rng)[:, None]
        reach = np.exp(rng.uniform(np.log(5), np.log(1000), (count, 1))).astype(int)
        low = np.maximum(middle - reach, self._starts[middle])
        high = np.minimum(middle + reach, self._ends[middle])
        return self._joints[rng.integers(low, high, (count, frames))]

    def _frames(self, rows: range, rng: np.random.Generator) -> Int[np.ndarray, " row"]:
        # Row n takes the step's nth number: a generator for each row would cost more than the step.
        draws = rng.uniform(0, self._cumulative[-1], rows.stop)[rows.start :]
        return np.searchsorted(self._cumulative, draws)


def _with_calibrated_knees(clips: Sequence[Motion]) -> list[Motion]:
    offsets = {
        subject: knee_offset(
            np.concatenate([clip.joints_world_m for clip in clips if clip.subject == subject])
        )
        for subject in {clip.subject for clip in clips}
    }
    return [
        dataclasses.replace(
            clip, joints_world_m=without_knee_offset(clip.joints_world_m, offsets[clip.subject])
        )
        for clip in clips
    ]
