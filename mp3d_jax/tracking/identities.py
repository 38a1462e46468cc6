"""Lasting identities for detections, by one optimal assignment per frame and one per shot."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from mp3d_jax.errors import Mp3dError
from mp3d_jax.tracking.colours import PARTS
from mp3d_jax.tracking.linking import rejoined
from mp3d_jax.tracking.track import NEWCOMER_COST, People, Track

ASSUMED_FPS = 30.0
_MEMORY_S = 1.5
_MEMORY_FRAMES = 2  # At under a frame a second, still outlast one missed detection.
_ABSENCE_COST = 1.0
_JOLT_COST = 4.0


def assign_ids(
    boxes: Sequence[np.ndarray] | np.ndarray,
    joints_image: Sequence[np.ndarray] | np.ndarray,
    confidence: Sequence[np.ndarray] | np.ndarray,
    times: Sequence[float] | np.ndarray | None = None,
    colours: Sequence[np.ndarray] | np.ndarray | None = None,
) -> list[Int[np.ndarray, " _person"]]:
    """Give every detection of every frame an id, unique within its frame.

    Ids count from 0 in order of first appearance, and from left to right within a frame. They do
    not depend on the order of a frame's detections.

    Args:
        boxes: Per frame, [person, 4] as (x0, y0, x1, y1).
        joints_image: Per frame, [person, joint, 2].
        confidence: Per frame, [person, joint]; 0 for a joint that was not seen.
        times: Of each frame in seconds; by default 30 frames a second.
        colours: Per frame, what `body_colours` gives.
    """
    seconds = np.arange(len(boxes)) / ASSUMED_FPS if times is None else np.asarray(times, float)
    lengths = [len(x) for x in (boxes, joints_image, confidence, seconds)]
    if len(set(lengths)) > 1:
        raise Mp3dError(
            f"expected as many frames of boxes, joints, confidence and times, received {lengths}"
        )
    if colours is None:
        colours = [np.zeros((len(frame), PARTS, 4)) for frame in boxes]
    if [np.shape(frame) for frame in colours] != [(len(frame), PARTS, 4) for frame in boxes]:
        raise Mp3dError(f"colours: expected [person, {PARTS}, 4] in each frame, or None")
    if not np.isfinite(seconds).all():
        raise Mp3dError("times: expected finite seconds for every frame, or None")
    # Containers sometimes carry a timestamp that steps back; time then stands still for a frame.
    seconds = np.cumsum(np.maximum(np.diff(seconds, prepend=seconds[:1]), 0))

    tracker = Tracker()
    steps = list(map(tracker.update, boxes, joints_image, confidence, seconds, colours))
    ids = [own for own, _, _ in steps]
    if found := [vars(people).values() for _, people, _ in steps if people]:
        everyone = People(*map(np.concatenate, zip(*found, strict=True)))
        frames = np.repeat(np.arange(len(ids)), list(map(len, ids)))
        tracklets = np.concatenate([own[order] for own, _, order in steps])
        lasting = iter(rejoined(tracklets, frames, seconds[frames], everyone))
        for own, _, order in steps:
            own[order] = [next(lasting) for _ in order]
    return ids


class Tracker:
    """Ids from the frames so far alone. `assign_ids` goes on to link its tracks."""

    def __init__(self, first_id: int = 0, memory_s: float = _MEMORY_S) -> None:
        self.next_id, self._memory_s = first_id, memory_s
        self.tracks: list[Track] = []
        self.jolts_px = np.zeros(2)
        """The sum of the camera's sudden moves."""
        self._times: collections.deque[float] = collections.deque(maxlen=_MEMORY_FRAMES)

    def update(
        self,
        boxes: np.ndarray,
        joints_image: np.ndarray,
        confidence: np.ndarray,
        time: float,
        colours: np.ndarray,
    ) -> tuple[Int[np.ndarray, " person"], People | None, Int[np.ndarray, " person"]]:
        """A frame's ids, then its people in an order of their own, and that order."""
        earlier = list(self._times) or [time]
        self._times.append(time)
        ids = np.zeros(len(boxes), int)
        if not len(boxes):
            return ids, None, ids
        people, order = _sorted_people(boxes, joints_image, confidence, colours)
        oldest = min(time - self._memory_s, earlier[0])
        self.tracks = [track for track in self.tracks if track.time >= oldest]
        matches, jolt_px = _match(self.tracks, people, time, earlier[-1])
        self.jolts_px = self.jolts_px + jolt_px
        for index, place in enumerate(order):
            if track := matches.get(index):
                track.update(people, index, time)
            else:
                self.tracks.append(track := Track(self.next_id, people, index, time))
                self.next_id += 1
            ids[place] = track.identity
        return ids, dataclasses.replace(people, centre_px=people.centre_px - self.jolts_px), order


def _sorted_people(
    boxes: np.ndarray, joints_px: np.ndarray, confidence: np.ndarray, colours: np.ndarray
) -> tuple[People, Int[np.ndarray, " person"]]:
    """A frame's detections in an order of their own, so that ties always break the same way."""
    boxes, joints_px, confidence = (np.asarray(x, float) for x in (boxes, joints_px, confidence))
    shapes = boxes.shape, joints_px.shape, confidence.shape
    if confidence.ndim != 2 or shapes[:2] != ((len(confidence), 4), (*confidence.shape, 2)):
        expected = "[person, 4], [person, joint, 2] and [person, joint]"
        raise Mp3dError(f"expected {expected} in each frame, received {shapes}")
    if not np.isfinite(boxes).all():
        raise Mp3dError("boxes: expected finite corners, received NaN or infinity")
    seen = (confidence > 0) & np.isfinite(joints_px).all(-1)
    joints_px = np.where(seen[..., None], joints_px, 0)
    order = np.lexsort(np.hstack([boxes, joints_px.reshape(len(boxes), -1)]).T[::-1])
    low, high = boxes[order, :2], boxes[order, 2:]
    size_px = np.maximum((high - low).max(-1), 1)
    looks = joints_px[order], seen[order], np.asarray(colours)[order]
    return People((low + high) / 2, size_px, *looks), order


def _match(
    tracks: list[Track], people: People, time: float, previous_time: float
) -> tuple[dict[int, Track], Float[np.ndarray, "2"]]:
    """The track that each detection continues, and the camera's jolt, by which all tracks move."""
    if not tracks:
        return {}, np.zeros(2)
    offsets_px = np.stack([people.centre_px - track.predict(time)[0][0] for track in tracks])
    absent = np.array([track.time < previous_time for track in tracks])
    looks = np.stack([track.looks_cost(people, time) for track in tracks])
    looks += _ABSENCE_COST * absent[:, None] - NEWCOMER_COST

    # A steady pan is part of each track's velocity, but a sudden one shifts everyone alike. Each
    # pairing of lookalikes proposes such a shift.
    present = np.flatnonzero(~absent)
    alike = np.argsort(looks[present], axis=None, kind="stable")[:32]
    shifts_px = np.vstack([np.zeros(2), offsets_px[present].reshape(-1, 2)[alike]])
    costs = looks + np.stack(
        [
            track.position_cost(offset_px - shifts_px[:, None], time)
            for track, offset_px in zip(tracks, offsets_px, strict=True)
        ],
        axis=1,
    )
    options = [_assign(cost) for cost in costs]
    # The pair that proposes a shift fits it by construction, so only the others speak for it.
    totals = [gains.sum() for *_, gains in options[:1]]
    totals += [gains.sum() - gains.min(initial=0) + _JOLT_COST for *_, gains in options[1:]]
    best = int(np.argmin(totals))
    for track in tracks:
        track.state_px[0] += shifts_px[best]
    # Doubt only ranks the tracks that want one detection. It keeps none from going on.
    doubt = np.array([[track.doubt] for track in tracks])
    rows, columns, _ = _assign(np.minimum(costs[best] + doubt - doubt.min(), costs[best] / 4))
    matches = {int(column): tracks[row] for row, column in zip(rows, columns, strict=True)}
    return matches, shifts_px[best]


def _assign(
    cost: Float[np.ndarray, "track person"],
) -> tuple[Int[np.ndarray, " pair"], Int[np.ndarray, " pair"], Float[np.ndarray, " pair"]]:
    """The cheapest set of pairs and their costs, where staying unpaired is free."""
    rows, columns = linear_sum_assignment(np.minimum(cost, 0))
    keep = cost[rows, columns] < 0
    return rows[keep], columns[keep], cost[rows, columns][keep]
