"""Which way up a person is, in quarter turns. The keypoint network reads upright people best."""

import functools

import numpy as np
from jaxtyping import Float, Int

from mp3d_jax.geometry.arrays import Values, namespace
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import Skeleton

_BODY: dict[str, tuple[int, float]] = {
    "head_top": (9, 1),
    "nose": (8, 1),
    "eye": (8, 1),
    "ear": (8, 1),
    "neck": (7, 1),
}
_BODY |= {"shoulder": (6, 1), "elbow": (5, 0.3), "wrist": (4, 0.1), "hip": (3, 1)}
_BODY |= {"knee": (1, 0.3), "ankle": (-1, 0.3)}
"""Each part's place along a standing body, and how reliably it stays there."""
_STILL_UPRIGHT = np.tan(np.radians(50))

TURNS = np.array([np.linalg.matrix_power([[0, 1], [-1, 0]], i) for i in range(4)], np.float32)
"""`R_image_upright` for someone whose head points up, left, down or right."""


def quarter_turns(people: People, skeleton: Skeleton) -> Int[Values, "..."]:
    """Indices into `TURNS`, from the regression of the joints on their places along the body."""
    xp = namespace(people.joints_image)
    place, trust = _body(skeleton)
    weight = people.confidence * trust
    middle = (weight * place).sum(-1, keepdims=True) / (weight.sum(-1, keepdims=True) + 1e-9)
    up = ((weight * (place - middle))[..., None] * people.joints_image).sum(-2)
    x, y = up[..., 0], up[..., 1]
    # The added pixel keeps someone whose joints give no direction upright.
    sideways = abs(x) > 1 + xp.where(y < 0, -_STILL_UPRIGHT * y, y)
    return xp.where(sideways, 2 + xp.sign(x).astype(int), 2 * (y > 1))


@functools.cache
def _body(skeleton: Skeleton) -> Float[np.ndarray, "2 joint"]:
    parts = (name.removeprefix("left_").removeprefix("right_") for name in skeleton.joints)
    return np.array([_BODY.get(part, (0, 0)) for part in parts], np.float32).T


def turned_box(
    box_xyxy_px: Float[Values, "*batch 4"], R: Float[Values, "*#batch 2 2"]
) -> Float[Values, "*batch 4"]:
    """After a whole number of quarter turns about the origin."""
    xp = namespace(box_xyxy_px, R)
    a, b = ((R * box_xyxy_px[..., None, i : i + 2]).sum(-1) for i in (0, 2))
    return xp.concatenate([xp.minimum(a, b), xp.maximum(a, b)], axis=-1)
