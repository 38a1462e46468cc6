"""A scene's shots as the writers need them: upright, on a clock, and person by person."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.exports.clock import Grid, grid_of, times_of
from mp3d_jax.io.exports.world import finite, world_from_camera
from mp3d_jax.io.files import file_error
from mp3d_jax.io.results.shots import shots_of
from mp3d_jax.scene import Frame, Person, Scene


@dataclasses.dataclass(frozen=True, eq=False)
class Track:
    """One person's sightings."""

    id: int
    frames: Int[np.ndarray, " row"]
    """Places in the take's `frames`."""
    people: Sequence[Person]

    def where(self, wanted: Sequence[bool]) -> "Track":
        people = list(itertools.compress(self.people, wanted))
        return Track(self.id, self.frames[np.array(wanted, bool)], people)

    def whole(self) -> "Track":
        """The sightings that have a number for every joint."""
        return self.where([not np.isnan(finite(p.joints_camera)).any() for p in self.people])


@dataclasses.dataclass(frozen=True, eq=False)
class Take:
    """A shot, with only the people who are to be exported."""

    joints: tuple[str, ...]
    frames: Sequence[Frame]
    T_world_camera: Float[np.ndarray, "frame 4 4"]

    @functools.cached_property
    def times_s(self) -> Float[np.ndarray, " frame"]:
        return times_of(self.frames)

    @functools.cached_property
    def grid(self) -> Grid:
        return grid_of(self.frames, self.times_s)

    @functools.cached_property
    def tracks(self) -> list[Track]:
        found: dict[int, dict[int, Person]] = collections.defaultdict(dict)
        for place, frame in enumerate(self.frames):
            for person in frame.people:
                if place in found[person.id]:
                    problem = f"frame {frame.index} has two people with the id {person.id}."
                    raise file_error(frame.source, f"{problem} Give each their own.")
                found[person.id][place] = person
        return [Track(i, np.array([*own]), [*own.values()]) for i, own in sorted(found.items())]

    def joints_m(
        self, frames: Int[np.ndarray, " row"], people: Sequence[Person]
    ) -> Float[np.ndarray, "row joint 3"]:
        """In the world, for people at those places in `frames`. A joint without a place is NaN."""
        camera_m = np.reshape([p.joints_camera for p in people], (len(people), len(self.joints), 3))
        T = self.T_world_camera[frames]
        return finite(camera_m) @ T[:, :3, :3].mT + T[:, None, :3, 3]


def takes_of(scene: Scene, ids: Sequence[int] | None) -> list[Take]:
    """Everyone helps to level the world, so that it is the same whoever is picked."""
    wanted = set(ids or ())

    def picked(frame: Frame) -> Frame:
        people = tuple(person for person in frame.people if ids is None or person.id in wanted)
        return dataclasses.replace(frame, people=people)

    return [
        Take(scene.joints, [*map(picked, shot)], world_from_camera(shot, Skeleton(scene.joints)))
        for shot in shots_of(scene.frames)
    ]
