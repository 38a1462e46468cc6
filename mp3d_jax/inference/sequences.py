"""Whether a file's images really follow each other, by their names and by their people."""

import itertools
import re
import statistics
from collections.abc import Sequence

import numpy as np
from jaxtyping import Complex, Float
from scipy.optimize import linear_sum_assignment

from mp3d_jax.geometry.people import People
from mp3d_jax.io.annotations.image_lists import counts_up, name_parts

_MOST_PAIRS = 50
_MOST_PEOPLE = 20
_FEWEST_JOINTS = 4
# These best tell projected motion capture, at 5 to 30 frames a second, from COCO's training photos.
# Travel counts for little, since a sprinter or a pan gives much of it.
_TRAVEL_SHARE, _MOST_CHANGE = 0.1, 0.21
_NUMBERED = re.compile(r"(.*?)([0-9]{1,15})((?:_keypoints)?(?:\.\w+)?)", re.S)


def numbered_runs(names: Sequence[str]) -> list[dict[int, int]] | None:
    """For names such as `a/001.jpg`: each video's images, by their place, with their frame numbers.

    Frames are sorted, and count from 0 in the usual step. None if the names do not count up.
    """
    runs: dict[str, dict[int, int]] = {}
    for place, name in enumerate(names):
        if not (parts := _NUMBERED.fullmatch("/".join(name_parts(name)))):
            return None
        runs.setdefault(parts[1], {})[place] = int(parts[2])
    numbered = []
    for run in runs.values():
        numbers = sorted(run.values())
        step = min((b - a for a, b in itertools.pairwise(numbers)), default=1)
        if not counts_up(numbers, step):
            return None
        places = sorted(run, key=run.__getitem__)
        numbered.append({place: (run[place] - numbers[0]) // step for place in places})
    return numbered


def people_carry_on(images: Sequence[People]) -> bool | None:
    """Whether most people are in the next image too, nearby and in a like pose and size.

    None if no two images in a row show anyone.
    """
    pairs = [i for i, (a, b) in enumerate(itertools.pairwise(images)) if len(a) and len(b)]
    changes: list[float] = []
    for i in pairs[:: len(pairs) // _MOST_PAIRS + 1]:
        fewer, more = sorted(map(_joints, images[i : i + 2]), key=len)  # People may come and go.
        change = _changes(fewer[:_MOST_PEOPLE, None], more)
        # One partner each, since a crowd has someone who resembles anyone.
        changes += change[linear_sum_assignment(change)].tolist()
    return statistics.median(changes) <= _MOST_CHANGE if changes else None


def _joints(people: People) -> Complex[np.ndarray, "person joint"]:
    """As x + iy, or NaN if unseen, for those who have enough of them."""
    seen = np.asarray(people.confidence) > 0
    xy = np.where(seen, np.asarray(people.joints_image) @ (1, 1j), complex(np.nan, np.nan))
    return xy[seen.sum(axis=-1) >= _FEWEST_JOINTS]


def _changes(
    a: Complex[np.ndarray, "a 1 joint"], b: Complex[np.ndarray, "b joint"]
) -> Float[np.ndarray, "a b"]:
    """How far the joints move within the body, plus a share of its travel, in lengths and to 1."""
    moves = b - a
    shared = np.isfinite(moves).sum(axis=-1)
    travel = np.nansum(moves, axis=-1) / np.maximum(shared, 1)
    within = np.nansum(abs(moves - travel[..., None]), axis=-1) / np.maximum(shared, 1)
    change = (within + _TRAVEL_SHARE * abs(travel)) / np.minimum(_length(a), _length(b))
    return np.where(shared >= _FEWEST_JOINTS, np.minimum(change, 1), 1)


def _length(xy: Complex[np.ndarray, "*person joint"]) -> Float[np.ndarray, "*person"]:
    sides = (np.nanmax(x, axis=-1) - np.nanmin(x, axis=-1) for x in (xy.real, xy.imag))
    return np.maximum(np.hypot(*sides), 1)
