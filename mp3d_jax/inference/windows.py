"""A long shot in overlapping windows, so that the memory for it does not grow with its length."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_MARGIN_S = 12.0
"""More than the longest absence that an id outlasts."""
_MARGIN_FRAMES = 384, 3072
_MARGINS = 10
"""The length of a window."""


class Window(NamedTuple):
    seen: slice
    """The frames that are worked on together."""
    own: slice
    """Those that it answers for, less a margin towards each neighbour."""


def windows_of(clock: Float[np.ndarray, " frame"]) -> list[Window]:
    """All are about equally long, so they share their compiled programs."""
    count, margin = len(clock), _MARGIN_FRAMES[0]
    if count > _MARGINS * margin:
        margin = int(np.clip(_MARGIN_S / np.median(np.diff(clock)), *_MARGIN_FRAMES))
    if count <= _MARGINS * margin:
        return [Window(slice(0, count), slice(0, count))]
    windows = -(-(count - 2 * margin) // ((_MARGINS - 2) * margin))
    inner = np.linspace(margin, count - margin, windows + 1)[1:-1].astype(int).tolist()
    return [
        Window(slice(max(start - margin, 0), min(stop + margin, count)), slice(start, stop))
        for start, stop in itertools.pairwise([0, *inner, count])
    ]
