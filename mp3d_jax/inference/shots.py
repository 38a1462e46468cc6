"""Shots, and groups of them laid out for the solver."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.detections import stray_joints
from mp3d_jax.scene import Camera


@dataclasses.dataclass(frozen=True, eq=False)
class Shot:
    """Frames from one camera.

    A focal length that is "assumed", or "estimated" by the camera network, is a prior for
    placement to refine. Any other stays fixed. Each has `focal_sd` as its error bar.
    """

    camera: Camera
    frames: Sequence[People]
    ids: Sequence[Int[np.ndarray, " _person"]]
    """Of each frame's people."""
    heights_m: Mapping[int, float] = dataclasses.field(default_factory=dict)
    """Of those people, by id, whose height the user gave."""
    still: bool = False
    """Whether the camera is known not to move."""
    up: Float[np.ndarray, "3"] | None = None
    """Against gravity, in the camera's frame, on average over the shot."""
    up_sd: float = 0.0
    """Radians."""


class ShotGroup:
    """Shots that are solved together: cameras by shot, and everyone in flat arrays.

    To the solver a shot is one scene, with everyone in every frame as a person of their own. So
    one crowded frame adds no padding to the others.
    """

    def __init__(self, shots: list[Shot], skeleton: Skeleton, shape: tuple[int, int]) -> None:
        self.shots, self._shape = shots, shape
        counts = np.array([sum(map(len, shot.frames)) for shot in shots])
        self.slots = np.nonzero(np.arange(shape[1]) < counts[:, None])
        self.owner = self.slots[0]

        self.people = People.concatenate([frame for shot in shots for frame in shot.frames])
        self.weight = self.people.confidence * ~stray_joints(self.people, skeleton)
        """The confidence of each joint that is believed, else 0."""

        filled = shots + shots[:1] * (shape[0] - len(shots))
        cameras = [shot.camera for shot in filled]
        self.size_px = np.array([(c.width, c.height) for c in cameras], float)
        self.guess_px = np.array([c.fx for c in cameras])
        self.guess_log_sd = np.array([c.focal_sd / c.fx for c in cameras])
        self.peopled_frames = np.array([sum(len(f) > 0 for f in shot.frames) for shot in filled])
        # Two joints fit any lens.
        telling = np.isin(np.arange(shape[0]), self.owner[np.sum(self.weight > 0, axis=-1) > 2])
        self.assumed = np.array([c.focal_source == "assumed" for c in cameras])
        self.free = telling & (self.assumed | [c.focal_source == "estimated" for c in cameras])
        """Whose focal length is to be estimated."""
        self._centre_px = np.array([(c.cx, c.cy) for c in cameras])[self.owner, None]
        self._squash = np.array([(1, c.fx / c.fy) for c in cameras])[self.owner, None]

    def centred(
        self, xy_px: Float[np.ndarray, "person point 2"]
    ) -> Float[np.ndarray, "person point 2"]:
        """From the principal point, and as if the pixels were square."""
        return (xy_px - self._centre_px) * self._squash

    def uncentred(
        self, centred_px: Float[np.ndarray, "person point 2"]
    ) -> Float[np.ndarray, "person point 2"]:
        return centred_px / self._squash + self._centre_px

    def padded(self, values: np.ndarray) -> np.ndarray:
        """From one row a person to the solver's [shot, person]."""
        grid = np.zeros((*self._shape, *values.shape[1:]), np.float32)
        grid[self.slots] = values
        return grid
