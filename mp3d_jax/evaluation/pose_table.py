"""The people in a run of frames. Labels and predictions are of this one type."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.scene import Frame

_PLAUSIBLE_EXTENT_MM = (500, 4000)
_MM_PER_UNIT = {"millimetres": 1, "metres": 1000}


@dataclasses.dataclass(frozen=True, eq=False)
class PoseTable:
    """One row for each person in each frame. What is not known is NaN."""

    skeleton: Skeleton
    frame: Int[np.ndarray, " person"]
    """Never falls."""
    joints_px: Float[np.ndarray, "person joint 2"]
    joints_mm: Float[np.ndarray, "person joint 3"]
    confidence: Float[np.ndarray, "person joint"]
    occluded: Float[np.ndarray, "person joint"]
    score: Float[np.ndarray, " person"]
    box_xyxy_px: Float[np.ndarray, "person 4"]
    size_px: Float[np.ndarray, " person"]
    """What 2D errors are measured in: MPII's head size, or the square root of COCO's area."""
    focal_px: Float[np.ndarray, " person"]

    @classmethod
    def of(cls, skeleton: Skeleton, frame: Any, **known: Any) -> "PoseTable":
        """From any of the fields, each with a row for every person or one value for all."""
        frame, joints = np.asarray(frame, int), len(skeleton)
        shapes = {"joints_px": (joints, 2), "joints_mm": (joints, 3), "box_xyxy_px": (4,)}
        shapes |= {"confidence": (joints,), "occluded": (joints,)}
        arrays = {}
        for name in FIELDS[1:]:
            arrays[name] = np.empty((len(frame), *shapes.get(name, ())))
            if len(frame):
                arrays[name][:] = known.get(name, _DEFAULTS.get(name, math.nan))
        return cls(skeleton, frame, **arrays)

    @classmethod
    def from_slots(
        cls, skeleton: Skeleton, present: Bool[np.ndarray, "frame slot"], **known: np.ndarray
    ) -> "PoseTable":
        """From padded arrays, [frame, slot, ...]."""
        rows = {name: values[present] for name, values in known.items()}
        return cls.of(skeleton, np.nonzero(present)[0], **rows)

    @classmethod
    def from_frames(cls, joints: Sequence[str], frames: Sequence[Frame]) -> "PoseTable":
        people = [person for frame in frames for person in frame.people]
        owner = owners([frame.people for frame in frames])
        return cls.of(
            Skeleton(tuple(joints)),
            owner,
            joints_px=[person.joints_image for person in people],
            joints_mm=1000 * np.array([person.joints_camera for person in people]),
            confidence=[person.confidence for person in people],
            score=[person.score for person in people],
            box_xyxy_px=[person.box for person in people],
            focal_px=[math.sqrt(abs(frames[i].camera.fx * frames[i].camera.fy)) for i in owner],
        )

    @classmethod
    def joined(cls, parts: Sequence["PoseTable"], frames: Sequence[int]) -> "PoseTable":
        """One run after the other, which are `frames` long."""
        starts = np.cumsum([0, *frames[:-1]])
        frame = np.concatenate([p.frame + start for p, start in zip(parts, starts, strict=True)])
        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in FIELDS[1:])
        return cls(parts[0].skeleton, frame, *arrays)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def places(self) -> Int[np.ndarray, " _person"]:
        """Each one's slot in their frame."""
        return np.arange(len(self)) - np.searchsorted(self.frame, self.frame)

    @property
    def slots(self) -> int:
        """Enough for any frame, and a power of two, so that few sizes compile."""
        return 1 << int(self.places.max(initial=0)).bit_length()

    def padded(self, values: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """A row for each person, as [frame, slot, ...] with zeros in the empty slots."""
        slots = np.zeros(shape + values.shape[1:], bool if values.dtype == bool else np.float32)
        slots[self.frame, self.places] = values
        return slots

    def replace(self, **fields: Any) -> "PoseTable":
        return dataclasses.replace(self, **fields)

    def within(self, start: int, stop: int) -> "PoseTable":
        """The people of these frames, which then count from 0."""
        rows = slice(*np.searchsorted(self.frame, [start, stop]))
        arrays = {name: getattr(self, name)[rows] for name in FIELDS}
        return self.replace(**arrays | {"frame": self.frame[rows] - start})

    def renamed(self, skeleton: Skeleton) -> "PoseTable":
        """In another order of joints."""
        if skeleton == self.skeleton:
            return self
        absent = np.where(np.isin(skeleton.joints, self.skeleton.joints), 0, np.nan)[:, None]
        px, mm, confidence, occluded = (
            skeleton.take_from(self.skeleton, values, axis=1)
            for values in (self.joints_px, self.joints_mm, self.confidence, self.occluded)
        )
        joints = {"joints_px": px + absent, "joints_mm": mm + absent}
        return self.replace(skeleton=skeleton, confidence=confidence, occluded=occluded, **joints)

    def with_midpoints(self) -> "PoseTable":
        """With a pelvis between the hips and a thorax between the shoulders, if they lack one."""
        people = self
        for name, part in (("pelvis", "hip"), ("thorax", "shoulder")):
            pair, joints = (f"left_{part}", f"right_{part}"), people.skeleton.joints
            if name not in joints and set(pair) <= set(joints):
                people = people.renamed(Skeleton((*joints, name)))
                for values in (people.joints_px, people.joints_mm):
                    values[:, -1] = values[:, people.skeleton.indices(*pair)].mean(axis=1)
        return people

    def enlarged(self, factors: Float[np.ndarray, " frame"]) -> "PoseTable":
        """As they would be in images that are so many times as large."""
        by = factors[self.frame]
        # Integers are pixel centres. Written this way, a factor of 1 changes no bit.
        shift = (by - 1) / 2
        return self.replace(
            joints_px=self.joints_px * by[:, None, None] + shift[:, None, None],
            box_xyxy_px=self.box_xyxy_px * by[:, None] + shift[:, None],
            focal_px=self.focal_px * by,
        )

    def in_unit(self, unit: str, origin: object) -> "PoseTable":
        """These people, if their size shows that `origin` gave 3D in `unit` and 2D in pixels."""
        low, high = _PLAUSIBLE_EXTENT_MM
        if len(tall := extents(self.joints_mm)) and not low < np.median(tall) < high:
            size = np.median(tall) / _MM_PER_UNIT[unit]
            raise Mp3dError(f"{origin}: people are {size:.4g} tall. Give {unit}.")
        if len(tall := extents(self.joints_px)) and np.median(tall) <= 2:
            raise Mp3dError(f"{origin}: people are {np.median(tall):.2g} px tall. Give pixels.")
        return self


FIELDS = tuple(field.name for field in dataclasses.fields(PoseTable))[1:]
"""The arrays."""
_DEFAULTS = {"confidence": 1.0, "occluded": 0.0, "score": 1.0}


def owners(by_frame: Sequence[Any]) -> Int[np.ndarray, " person"]:
    """`PoseTable.frame`, from the people of each frame."""
    return np.repeat(np.arange(len(by_frame)), [len(people) for people in by_frame])


def corners(joints: Float[np.ndarray, "person joint axis"]) -> Float[np.ndarray, "2 person axis"]:
    """The lowest and highest coordinates among the known joints."""
    return np.stack([np.fmin.reduce(joints, axis=1), np.fmax.reduce(joints, axis=1)])


def extents(joints: Float[np.ndarray, "person joint axis"]) -> Float[np.ndarray, " _known"]:
    """The longest side of the box around each person's joints, for those who have one."""
    low, high = corners(joints)
    sides = (high - low).max(axis=-1)
    return sides[sides > 0]


def is_someone(joints: Float[np.ndarray, "*slot joint axis"]) -> Bool[np.ndarray, "*slot"]:
    """Others pad their arrays with people who are all 0 or NaN."""
    return np.any(np.abs(joints) > 0, axis=(-1, -2))
