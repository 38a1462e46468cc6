"""Who is who on either side of an absence, decided once the whole shot is known."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from mp3d_jax.tracking.colours import colour_cost, typical_colours
from mp3d_jax.tracking.track import NEWCOMER_COST, People, Track

_ABSENCE_S = 0.25
_LONGEST_S, _LONGEST_BY_COLOUR_S = 3.0, 10.0
_END_FRAMES = 15
"""Enough for a velocity."""
_ABSENCE_COST, _ABSENCE_COST_PER_S = 1.0, 0.5
_SAME_CLOTHES = -1.5
_ANYWHERE_COST, _ANYWHERE_AFTER_S = 3.0, 1.0
_INCUMBENT_GAIN = 1.0


def rejoined(
    ids: Int[np.ndarray, " person"],
    frames: Int[np.ndarray, " person"],
    times: Float[np.ndarray, " person"],
    people: People,
) -> Int[np.ndarray, " person"]:
    """Cuts tracks at their absences, and pairs the ends with the starts by one optimal assignment.

    Unlike a decision at the moment of return, this knows how the person moves on, and their usual
    colours. The arguments hold every detection of a shot, in order of time.
    """
    order = np.argsort(ids, kind="stable")
    gap_s = np.diff(times[order])
    absent = (np.diff(frames[order]) > 1) & (gap_s > _ABSENCE_S) & (gap_s <= _LONGEST_S)
    pieces = np.split(order, np.flatnonzero(absent | (np.diff(ids[order]) != 0)) + 1)
    pieces.sort(key=lambda piece: piece[0])
    firsts = np.array([piece[0] for piece in pieces])
    starts = [_track(piece[::-1], -times, people) for piece in pieces]
    first_frames, first_times, first_ids = frames[firsts], times[firsts], ids[firsts]

    links = []
    for i, piece in enumerate(pieces):
        last = piece[-1]
        later = np.arange(
            np.searchsorted(first_frames, frames[last], "right"),
            np.searchsorted(first_times, times[last] + _LONGEST_BY_COLOUR_S, "right"),
        )
        links.append((i, len(pieces) + i, 0.0))  # To nobody.
        if len(later):
            costs = _link_costs(_track(piece, times, people), [starts[j] for j in later])
            own = np.flatnonzero(first_ids[later] == ids[last])[:1]
            costs[own] = np.minimum(costs[own], 0) - _INCUMBENT_GAIN
            links += [(i, j, cost) for j, cost in zip(later, costs, strict=True) if cost < 0]
    rows, columns, costs = map(np.array, zip(*links, strict=True))
    # To the solver, a weight of 0 is no edge.
    graph = sparse.csr_array((costs - 1, (rows, columns)))
    successors = sparse.csgraph.min_weight_full_bipartite_matching(graph)[1]

    identity = np.full(2 * len(pieces), -1)
    joined, count = np.empty_like(ids), 0
    for i, piece in enumerate(pieces):
        if identity[i] < 0:
            identity[i], count = count, count + 1
        joined[piece] = identity[successors[i]] = identity[i]
    return joined


def _track(
    piece: Int[np.ndarray, " member"], times: Float[np.ndarray, " person"], people: People
) -> Track:
    """The state at the piece's end, with the colours of all of it."""
    first, *rest = piece[-_END_FRAMES:]
    track = Track(0, people, int(first), times[first])
    for index in rest:
        track.update(people, int(index), times[index])
    track.colours = typical_colours(people.colours[piece])
    return track


def _link_costs(end: Track, starts: Sequence[Track]) -> Float[np.ndarray, " start"]:
    """`starts` were tracked backward in time. Negative where a link beats a newcomer."""
    gap_s = np.array([-start.time for start in starts]) - end.time
    state_px = np.array([start.state_px for start in starts]) * [[1], [-1]]
    columns = zip(*((s.size_px, s.joints_px, s.seen, s.colours) for s in starts), strict=True)
    looks = People(state_px[:, 0], *map(np.array, columns))
    variance = np.array([start.covariance.diagonal() for start in starts])
    motion = end.bridge_cost(state_px, variance, gap_s)
    known = colour_cost(end.colours, looks.colours) < _SAME_CLOTHES
    anywhere = known & (gap_s > _ANYWHERE_AFTER_S)
    motion[anywhere] = np.minimum(motion[anywhere], _ANYWHERE_COST)
    absence = _ABSENCE_COST + _ABSENCE_COST_PER_S * np.minimum(gap_s, _LONGEST_S)
    cost = motion + end.looks_cost(looks, end.time + gap_s) + absence - NEWCOMER_COST
    return np.where(known | (gap_s <= _LONGEST_S), cost, np.inf)
