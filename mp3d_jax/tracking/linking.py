"""Who is who on either side of an absence, decided once the whole shot is known."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from mp3d_jax.tracking.colours import colour_cost, typical_colours
from mp3d_jax.tracking.holes import with_holes_filled
from mp3d_jax.tracking.track import NEWCOMER_COST, People, Track

_ABSENCE_S = 0.25
_LONGEST_S = 3.0
"""Of an absence, unless the clothes are known."""
_GAPS_S = np.array([-0.3, 10.0])
"""A detector may find someone twice as they come out from behind another."""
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
    successors = _successors(pieces, ids, frames, times, people)

    labels = np.empty_like(ids)
    for i, piece in enumerate(pieces):
        labels[piece] = i
    for piece, successor in zip(pieces, successors, strict=True):
        if successor < len(pieces):
            later = pieces[successor]
            labels[later[frames[later] > frames[piece[-1]]]] = labels[piece[-1]]
            # Where both were found at once, the lesser copy is left with an id of its own.
            _, ours, theirs = np.intersect1d(frames[piece], frames[later], return_indices=True)
            copies = np.stack([piece[ours], later[theirs]])
            copies = copies[:, people.size_px[copies[1]] > people.size_px[copies[0]]]
            labels[copies] = labels[copies[::-1]]
    labels = with_holes_filled(labels, frames, times, people)
    _, firsts, labels = np.unique(labels, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[labels]


def _successors(
    pieces: Sequence[np.ndarray],
    ids: Int[np.ndarray, " person"],
    frames: Int[np.ndarray, " person"],
    times: Float[np.ndarray, " person"],
    people: People,
) -> Int[np.ndarray, " piece"]:
    """The piece that continues each; a number beyond the last for none."""
    firsts, lasts = np.array([piece[[0, -1]] for piece in pieces]).T
    first_times, backward = times[firsts], -times
    starts = [_track(piece[::-1], backward, people) for piece in pieces]
    links = [(i, len(pieces) + i, 0.0) for i in range(len(pieces))]
    for i, last in enumerate(lasts):
        low, high = np.searchsorted(first_times, times[last] + _GAPS_S)
        later = np.arange(max(low, i + 1), high)
        later = later[frames[lasts[later]] > frames[last]]
        if len(later):
            costs = _link_costs(_track(pieces[i], times, people), [starts[j] for j in later])
            own = np.flatnonzero(ids[firsts[later]] == ids[last])[:1]
            costs[own] = np.minimum(costs[own], 0) - _INCUMBENT_GAIN
            links += [(i, j, cost) for j, cost in zip(later, costs, strict=True) if cost < 0]
    rows, columns, costs = map(np.array, zip(*links, strict=True))
    # To the solver, a weight of 0 is no edge.
    graph = sparse.csr_array((costs - 1, (rows, columns)))
    return sparse.csgraph.min_weight_full_bipartite_matching(graph)[1]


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
    signed_gap_s = np.array([-start.time for start in starts]) - end.time
    gap_s = np.abs(signed_gap_s)
    state_px = np.array([start.state_px for start in starts]) * [[1], [-1]]
    variance = np.array([start.covariance.diagonal() for start in starts])
    columns = zip(*((s.size_px, s.joints_px, s.seen, s.colours) for s in starts), strict=True)
    people = People(state_px[:, 0], *map(np.array, columns))

    clothes = colour_cost(end.colours, people.colours)
    known = clothes < _SAME_CLOTHES
    motion = end.bridge_cost(state_px, variance, gap_s)
    motion = np.where(known & (gap_s > _ANYWHERE_AFTER_S), motion.clip(max=_ANYWHERE_COST), motion)
    whole = motion + end.looks_cost(people, end.time + gap_s)
    partial = end.partial_cost(people, gap_s) + clothes
    # In the same frames, only a box within a box can be the same person.
    cost = np.where(signed_gap_s > 0, np.minimum(whole, partial), partial)
    cost += _ABSENCE_COST + _ABSENCE_COST_PER_S * np.minimum(gap_s, _LONGEST_S) - NEWCOMER_COST
    return np.where(known | (gap_s <= _LONGEST_S), cost, np.inf)
