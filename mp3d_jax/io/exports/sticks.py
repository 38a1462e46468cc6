"""A visible skeleton: a spike along each bone and a bead on each joint, skinned to the rig."""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.io.exports.rig import norm, unit

# An octahedron: a ring of four about its first axis, and then the two poles.
_CORNERS = np.array([[0, 1, 0], [0, 0, 1], [0, -1, 0], [0, 0, -1], [-1, 0, 0], [1, 0, 0]], float)
_FACES = np.array(
    [face for a, b in itertools.pairwise([0, 1, 2, 3, 0]) for face in ([a, b, 5], [b, a, 4])]
)
_WIDEST_AT = 0.2


def stick_figure(
    rest_m: Float[np.ndarray, "node 3"], bones: Sequence[tuple[int, int]], radius_m: float
) -> tuple[
    Float[np.ndarray, "vertex 3"], Int[np.ndarray, "face 3"], Float[np.ndarray, "vertex node"]
]:
    """Vertices, faces and weights. A spike's point follows its far node, so it can stretch."""
    near, far = np.transpose(bones)
    spans_m = rest_m[far] - rest_m[near]
    along = unit(spans_m)
    side = unit(np.cross(along, [0, 0, 1]))
    axes = np.stack([along, side, np.cross(along, side)], axis=1)
    spikes = np.minimum(radius_m, 0.2 * norm(spans_m))[..., None] * (_CORNERS * [0, 1, 1]) @ axes
    spikes += rest_m[near, None] + np.r_[[_WIDEST_AT] * 4, 0, 1][:, None] * spans_m[:, None]
    beads = rest_m[:, None] + 0.6 * radius_m * _CORNERS
    nodes = np.r_[np.c_[np.tile(near[:, None], 5), far].ravel(), np.arange(len(rest_m)).repeat(6)]
    faces = _FACES + len(_CORNERS) * np.arange(len(spikes) + len(beads))[:, None, None]
    return np.r_[spikes, beads].reshape(-1, 3), faces.reshape(-1, 3), np.eye(len(rest_m))[nodes]
