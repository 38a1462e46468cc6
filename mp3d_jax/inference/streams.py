"""Placing the frames of a shot one by one, from what the earlier ones have shown."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from mp3d_jax.geometry import cameras
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.rotations import unit
from mp3d_jax.inference.clips import unzoomed, zoomed
from mp3d_jax.inference.origins import Origin
from mp3d_jax.inference.settings import Settings
from mp3d_jax.inference.shots import triple
from mp3d_jax.inference.smoothing import POSTURE_FRAMES
from mp3d_jax.scene import Camera, Floor, Frame, Person
from mp3d_jax.tracking.causal import CausalFilter
from mp3d_jax.tracking.identities import Tracker

_MEMORY_S = 3.0
"""For which someone out of sight keeps their id."""
_FLOOR_S = 0.5
"""The time constant of gravity and the floor, unless the camera stands still."""


@dataclasses.dataclass
class _Known:
    """Of one person."""

    filter: CausalFilter
    frames: int = 0
    height_m: float = 0.0
    age_log_odds: np.ndarray | float = 0.0
    posture_log_odds: np.ndarray | float = 0.0


class LiveShot:
    def __init__(
        self, place: Callable[[Origin, People], Frame], settings: Settings, first_id: int
    ) -> None:
        """`place` takes an image as if it were a photo."""
        self._place, self._settings = place, settings
        self.tracker = Tracker(first_id, _MEMORY_S)
        self._known: dict[int, _Known] = {}
        self._camera: Camera | None = None
        self._readings, self._precision, self._peopled = 0, 0.0, 0
        self._up, self._floor = np.zeros(3), np.zeros(5)
        self._frames, self._time_s, self._still = 0, -math.inf, True

    def __call__(self, origin: Origin, people: People, time_s: float) -> Frame:
        step_s, self._time_s = max(time_s - self._time_s, 1e-3), max(time_s, self._time_s + 1e-3)
        if self._camera:
            _, people = unzoomed(origin, people, self._camera)
        assert origin.colours is not None
        found = people.box, people.joints_image, people.confidence
        ids = self.tracker.update(*found, self._time_s, origin.colours)[0]
        self._known = {
            track.identity: self._known.get(track.identity)
            or _Known(CausalFilter(self._settings.hz))
            for track in self.tracker.tracks
        }
        people = self._with_mean_looks(people, ids)
        zoom, origin = origin.zoom, dataclasses.replace(origin, ids=ids, zoom=1.0)
        self._frames += 1
        self._still &= origin.stayed is not False

        # Neighbouring frames repeat their errors, so the lens is read ever more rarely.
        self._peopled += bool(len(people))
        due = len(people) and self._peopled.bit_count() == 1
        if not self._camera or due or people.camera is not None:
            frame = self._place(origin, people)
            self._firm_up(frame.camera)
        camera = self._camera
        assert camera
        if self._frames > 1:
            fixed = dataclasses.replace(camera, focal_source="given")
            origin = dataclasses.replace(origin, camera=fixed)
            frame = self._place(origin, people.replace(camera=None))

        keep = 1 - 1 / self._frames if self._still else math.exp(-step_s / _FLOOR_S)
        self._up = keep * self._up + (1 - keep) * np.array(frame.camera.up)
        seen = np.r_[frame.floor.up, frame.floor.camera_height, 1] if frame.floor else 0
        self._floor = keep * self._floor + (1 - keep) * seen
        floor = None
        if self._floor[4] > 0.2 or (self._still and self._floor[4]):
            floor = Floor(triple(unit(self._floor[:3])), float(self._floor[3] / self._floor[4]))
        camera = dataclasses.replace(camera, up=triple(unit(self._up)), up_sd=frame.camera.up_sd)

        frame = dataclasses.replace(
            frame,
            camera=camera,
            people=tuple(self._smoothed(person, camera) for person in frame.people),
            floor=floor,
            still=self._still and bool(origin.stayed),
        )
        return zoomed(frame, zoom)

    def _with_mean_looks(self, people: People, ids: np.ndarray) -> People:
        """So that nobody is a child, or sits, in one frame and not in the next."""
        for name, most in ("age_log_odds", math.inf), ("posture_log_odds", POSTURE_FRAMES / 2):
            if (odds := getattr(people, name)) is None:
                continue
            means = np.array(odds)
            for row, known in enumerate(self._known[i] for i in ids.tolist()):
                before = getattr(known, name)
                means[row] = before + (means[row] - before) / min(known.frames + 1, most)
                setattr(known, name, means[row].copy())
            people = people.replace(**{name: means})
        return people

    def _firm_up(self, new: Camera) -> None:
        """The mean of the readings, which at best are worth two."""
        if self._camera and new.focal_source == self._camera.focal_source == "estimated":
            weight = (new.fx / new.focal_sd) ** 2
            share = weight / (self._precision + weight)
            factor = (self._camera.fx / new.fx) ** (1 - share)
            self._readings, self._precision = self._readings + 1, self._precision + weight
            log_sd = math.sqrt((self._readings + 1) / (2 * self._precision))
            fx, fy = factor * new.fx, factor * new.fy
            new = dataclasses.replace(new, fx=fx, fy=fy, focal_sd=fx * log_sd)
        elif new.focal_sd:
            self._readings, self._precision = 1, (new.fx / new.focal_sd) ** 2
        self._camera = new

    def _smoothed(self, person: Person, camera: Camera) -> Person:
        """At the mean of the heights that they were given so far."""
        known, joints_m = self._known[person.id], person.joints_camera.copy()
        assert person.height is not None
        known.frames += 1
        known.height_m += (person.height - known.height_m) / known.frames
        joints_m *= known.height_m / person.height
        person = dataclasses.replace(person, height=round(known.height_m, 4))
        if self._settings.smooth == "off":
            return dataclasses.replace(person, joints_camera=joints_m)
        lifted, joints_px = np.isfinite(joints_m).all(-1), person.joints_image.copy()
        # In focal lengths, a depth does not move as the lens firms up.
        per_focal = np.array([1, 1, 1000 / camera.fx])
        joints_m[lifted] = known.filter(self._time_s, joints_m[lifted] * per_focal) / per_focal
        lens = np.array([[camera.fx, camera.fy], [camera.cx, camera.cy]])
        distortion = np.array(camera.distortion) if camera.distortion else None
        joints_px[lifted] = cameras.Camera(lens[0], lens[1], distortion).project(joints_m[lifted])
        detected_px = np.where(person.confidence[:, None] > 0, person.joints_image, np.nan)
        return dataclasses.replace(
            person, joints_camera=joints_m, joints_image=joints_px, joints_detected=detected_px
        )
