"""Axis-aligned boxes, always as (x0, y0, x1, y1)."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

BODY_SHARE = 0.53
"""Of their box, that a person usually covers."""


class Detections(NamedTuple):
    """A detector's output, padded to a fixed number of boxes."""

    boxes_xyxy_px: Float[Array, "*batch box 4"]
    scores: Float[Array, "*batch box"]
    valid: Bool[Array, "*batch box"]


def area(boxes_xyxy: Float[ArrayLike, "*batch 4"]) -> Float[Array, "*batch"]:
    boxes_xyxy = jnp.asarray(boxes_xyxy)
    return jnp.prod(jnp.maximum(boxes_xyxy[..., 2:] - boxes_xyxy[..., :2], 0), axis=-1)


def pairwise_iou(
    a_xyxy: Float[ArrayLike, "*#batch a 4"], b_xyxy: Float[ArrayLike, "*#batch b 4"]
) -> Float[Array, "*batch a b"]:
    """Intersection over union of every pair. Two empty boxes give 0."""
    a, b = jnp.expand_dims(a_xyxy, -2), jnp.expand_dims(b_xyxy, -3)
    corners = [jnp.maximum(a[..., :2], b[..., :2]), jnp.minimum(a[..., 2:], b[..., 2:])]
    both = area(jnp.concatenate(corners, axis=-1))
    return both / jnp.maximum(area(a) + area(b) - both, 1e-9)
