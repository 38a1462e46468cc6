"""Asking the camera network for each shot's focal length and the direction of gravity."""

import dataclasses
from collections.abc import Iterator, Sequence

import jax
import numpy as np

from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.batching import compiled, padded
from mp3d_jax.inference.detections import stray_joints
from mp3d_jax.inference.shots import Shot
from mp3d_jax.models.camera.from_joints import CameraNetwork, Sighted

_CHUNK = 8
_MOST_SAMPLES = 16
"""Of a shot that has more sightings than the network reads at once."""
_FEWEST_JOINTS = 4


class CameraGuesser:
    def __init__(self, network: CameraNetwork, sighted: Skeleton) -> None:
        """`sighted` names the joints of the shots that it will get."""
        self._sighted, self._skeleton = sighted, Skeleton(network.config.joints)
        self._slots = network.config.slots
        self._guess = compiled(network, "symmetric")

    def __call__(self, shots: Sequence[Shot]) -> list[Shot]:
        """With `up`, and for labelled joints with an estimated focal length for an assumed one."""
        samples = [(i, sample) for i, shot in enumerate(shots) for sample in self._samples(shot)]
        guesses: list[list[tuple]] = [[] for _ in shots]
        for start in range(0, len(samples), _CHUNK):
            owners, rows = zip(*samples[start : start + _CHUNK], strict=True)
            columns = (padded(column, _CHUNK) for column in zip(*rows, strict=True))
            chunk = Sighted(*map(jax.device_put, columns))
            found = jax.device_get(self._guess(chunk))
            for row, owner in enumerate(owners):
                guesses[owner].append(tuple(column[row, 0] for column in found))
        return [_told(shot, own) for shot, own in zip(shots, guesses, strict=True)]

    def _samples(self, shot: Shot) -> Iterator[tuple[np.ndarray, ...]]:
        """Rows of `Sighted`, each spread over the whole shot. None if nobody shows enough."""
        camera, people = shot.camera, People.concatenate(shot.frames)
        people = people.renamed(self._sighted, self._skeleton)
        weight = people.confidence * ~stray_joints(people, self._skeleton)
        side_px, ids = max(camera.width, camera.height), np.concatenate(shot.ids)
        xy = (people.joints_image - (camera.cx, camera.cy)) * (1, camera.fx / camera.fy) / side_px
        focal = 0.0 if _asks_for_focal(shot) else camera.fx / side_px

        telling = np.flatnonzero(np.sum(weight > 0, axis=-1) >= _FEWEST_JOINTS)
        by_person = telling[np.argsort(ids[telling], kind="stable")]
        count = min(-(-len(telling) // self._slots), _MOST_SAMPLES)
        picks = np.linspace(0, len(telling) - 1, min(len(telling), count * self._slots))
        for first in range(count):
            chosen = by_person[picks.round().astype(int)[first::count]]
            yield (
                padded(xy[chosen].astype("f4"), self._slots),
                padded(weight[chosen].astype("f4"), self._slots),
                np.zeros(self._slots, "i4"),
                padded(ids[chosen].astype("i4"), self._slots),
                np.full(self._slots, focal, "f4"),
            )


def _asks_for_focal(shot: Shot) -> bool:
    """Only of labels, whose confidences are 0 or 1.

    From a detector's joints the network's lens comes out much too long, and worse than no guess.
    """
    labels = all(np.isin(frame.confidence, (0, 1)).all() for frame in shot.frames)
    return labels and shot.camera.focal_source == "assumed"


def _told(shot: Shot, guesses: list[tuple]) -> Shot:
    if not guesses:
        return shot
    # The samples show the same people, so their errors are shared and the bars do not shrink.
    log_focal, log_sd, up, up_sd, _ = (np.mean(x, 0, float) for x in zip(*guesses, strict=True))
    camera = shot.camera
    if _asks_for_focal(shot):
        f = float(np.exp(log_focal)) * max(camera.width, camera.height)
        sd = f * float(log_sd)
        camera = dataclasses.replace(camera, fx=f, fy=f, focal_sd=sd, focal_source="estimated")
    return dataclasses.replace(shot, camera=camera, up=up / np.linalg.norm(up), up_sd=float(up_sd))
