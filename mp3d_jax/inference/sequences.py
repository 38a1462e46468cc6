"""Whether a file's images really follow each other, by their names and by their people."""

import itertools
import re
import statistics
from collections.abc import Sequence

import numpy as np

from mp3d_jax.geometry.people import People
from mp3d_jax.io.annotations.image_lists import counts_up, name_parts

_MOST_PAIRS = 50
_MOST_PEOPLE = 20
_FEWEST_JOINTS = 4
# In units of a body's length. A sprinter at 10 frames a second moves by more than the first, but
# changes their pose by less than the second.
_FAR, _UNLIKE = 0.25, 0.12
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
    """Whether most people are in the next image too, nearby or in a like pose.

    None if no two images in a row show anyone.
    """
    pairs = [(a, b) for a, b in itertools.pairwise(images) if len(a) and len(b)]
    sample = pairs[:: len(pairs) // _MOST_PAIRS + 1]
    votes = [vote for a, b in sample for vote in _found_again(a, b)]
    return statistics.mean(votes) >= 0.5 if votes else None


def _found_again(a: People, b: People) -> list[bool]:
    a, b = sorted((a, b), key=len)  # People may come and go.
    xy, seen = np.asarray(b.joints_image), np.asarray(b.confidence) > 0
    votes = []
    for own_xy, confidence in zip(a.joints_image[:_MOST_PEOPLE], a.confidence, strict=False):
        both = seen & (confidence > 0)
        if not (usable := both.sum(axis=1) >= _FEWEST_JOINTS).any():
            continue
        length = np.linalg.norm(np.ptp(own_xy[confidence > 0], axis=0))
        moves = np.ma.array((xy - own_xy) @ (1, 1j), mask=~both)[usable]
        moved = np.ma.median(abs(moves), axis=1)
        changed = abs(moves - moves.mean(axis=1, keepdims=True)).mean(axis=1)
        votes.append(bool(np.any((moved <= _FAR * length) | (changed <= _UNLIKE * length))))
    return votes
