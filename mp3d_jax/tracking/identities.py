"""Lasting identities for detections, by one optimal assignment per frame."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from mp3d_jax.errors import Mp3dError
from mp3d_jax.tracking.track import People, Track

_ASSUMED_FPS = 30.0
_MEMORY_S = 1.5
_MEMORY_FRAMES = 2  # At under a frame a second, still outlast one missed detection.
# Costs are negative log-likelihoods. Above this one, a newcomer is the better explanation.
_NEWCOMER_COST = 4.0
_ABSENCE_COST = 1.0
_JOLT_COST = 4.0


def assign_ids(
    boxes: Sequence[np.ndarray] | np.ndarray,
    joints_image: Sequence[np.ndarray] | np.ndarray,
    confidence: Sequence[np.ndarray] | np.ndarray,
    times: Sequence[float] | np.ndarray | None = None,
) -> list[Int[np.ndarray, " _person"]]:
    """Give every detection of every frame an id, unique within its frame.

    Ids count from 0 in order of first appearance, and from left to right within a frame. They do
    not depend on the order of a frame's detections, nor on later frames.

    Args:
        boxes: Per frame, [person, 4] as (x0, y0, x1, y1).
        joints_image: Per frame, [person, joint, 2].
        confidence: Per frame, [person, joint]; 0 for a joint that was not seen.
        times: Of each frame in seconds; by default 30 frames a second.
    """
    seconds = np.arange(len(boxes)) / _ASSUMED_FPS if times is None else np.asarray(times, float)
    lengths = [len(x) for x in (boxes, joints_image, confidence, seconds)]
    if len(set(lengths)) > 1:
        raise Mp3dError(
            f"expected as many frames of boxes, joints, confidence and times, received {lengths}"
        )
    if not np.isfinite(seconds).all():
        raise Mp3dError("times: expected finite seconds for every frame, or None")
    # Containers sometimes carry a timestamp that steps back; time then stands still for a frame.
    seconds = np.cumsum(np.maximum(np.diff(seconds, prepend=seconds[:1]), 0))

    tracks: list[Track] = []
    next_id = 0
    ids = []
    for frame, time in enumerate(seconds):
        ids.append(np.zeros(len(boxes[frame]), int))
        if not len(boxes[frame]):
            continue
        people, order = _sorted_people(boxes[frame], joints_image[frame], confidence[frame])
        oldest = min(time - _MEMORY_S, seconds[max(frame - _MEMORY_FRAMES, 0)])
        tracks = [track for track in tracks if track.time >= oldest]
        matches = _match(tracks, people, time, seconds[max(frame - 1, 0)])
        for index, original in enumerate(order):
            if index in matches:
                track = matches[index]
                track.update(people, index, time)
            else:
                track = Track(next_id, people, index, time)
                tracks.append(track)
                next_id += 1
            ids[frame][original] = track.identity
    return ids


def _sorted_people(
    boxes: np.ndarray, joints_px: np.ndarray, confidence: np.ndarray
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
    return People((low + high) / 2, size_px, joints_px[order], seen[order]), order


def _match(
    tracks: list[Track], people: People, time: float, previous_time: float
) -> dict[int, Track]:
    """The track that each detection continues. Moves all tracks along if the camera jolted."""
    if not tracks:
        return {}
    offsets_px = np.stack([people.centre_px - track.predict(time)[0][0] for track in tracks])
    absent = np.array([track.time < previous_time for track in tracks])
    looks = np.stack([track.looks_cost(people, time) for track in tracks])
    looks += _ABSENCE_COST * absent[:, None] - _NEWCOMER_COST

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
    rows, columns, _ = options[best]
    return {int(column): tracks[row] for row, column in zip(rows, columns, strict=True)}


def _assign(
    cost: Float[np.ndarray, "track person"],
) -> tuple[Int[np.ndarray, " pair"], Int[np.ndarray, " pair"], Float[np.ndarray, " pair"]]:
    """The cheapest set of pairs and their costs, where staying unpaired is free."""
    rows, columns = linear_sum_assignment(np.minimum(cost, 0))
    keep = cost[rows, columns] < 0
    return rows[keep], columns[keep], cost[rows, columns][keep]
