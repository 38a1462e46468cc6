"""A scene's shots as the writers need them: upright, on a clock, and person by person."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.geometry.skeletons import LIMBS, Skeleton
from mp3d_jax.io.exports.clock import Grid, grid_of, times_of
from mp3d_jax.io.exports.world import world_from_camera
from mp3d_jax.io.files import file_error
from mp3d_jax.io.results.shots import shots_of
from mp3d_jax.scene import Frame, Person, Scene
from mp3d_jax.viz.stage import finite


@dataclasses.dataclass(frozen=True, eq=False)
class Track:
    """One person, in the frames where they were found."""

    id: int
    frames: Int[np.ndarray, " row"]
    """Places in the shot's `frames`."""
    people: Sequence[Person]

    def where(self, wanted: Sequence[bool]) -> "Track":
        people = list(itertools.compress(self.people, wanted))
        return Track(self.id, self.frames[np.array(wanted, bool)], people)


@dataclasses.dataclass(frozen=True, eq=False)
class Shot:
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

    def rigged(self, track: Track) -> Track:
        """The frames that place every limb joint, and every other joint that any frame places."""
        placed = ~np.isnan(self.joints_m(track.frames, track.people)[..., 0])
        needed = placed.any(axis=0) | np.isin(self.joints, LIMBS.joints)
        return track.where(placed[:, needed].all(axis=1).tolist())

    def points_m(self, track: Track) -> dict[str, Float[np.ndarray, "row 3"]]:
        """By name, the joints of a `rigged` track that have a place."""
        joints_m = self.joints_m(track.frames, track.people).swapaxes(0, 1)
        by_name = zip(self.joints, joints_m, strict=True)
        return {name: rows_m for name, rows_m in by_name if not np.isnan(rows_m).any()}


def upright_shots(scene: Scene, ids: Sequence[int] | None) -> list[Shot]:
    """Everyone helps to level the world, so that it is the same whoever is picked."""
    wanted = set(ids or ())

    def picked(frame: Frame) -> Frame:
        people = tuple(person for person in frame.people if ids is None or person.id in wanted)
        return dataclasses.replace(frame, people=people)

    return [
        Shot(scene.joints, [*map(picked, shot)], world_from_camera(shot, Skeleton(scene.joints)))
        for shot in shots_of(scene.frames)
    ]
