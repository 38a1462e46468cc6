"""A box as a shift of another's centre and a change of its log size."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Boxes = Float[Array, "*batch 4"]
Weights = tuple[float, float]
"""What shifts and log sizes are multiplied by, to give targets of about unit size."""

FOR_ANCHORS: Weights = (1.0, 1.0)
FOR_PROPOSALS: Weights = (10.0, 5.0)

_LARGEST_LOG_GROWTH = math.log(1000 / 16)


def encode(boxes_xyxy: Boxes, reference_xyxy: Boxes, weights: Weights) -> Boxes:
    """Finite even for empty boxes, since a mask would not keep a NaN out of the gradient."""
    (centre, size), (origin, unit) = _centred(boxes_xyxy), _centred(reference_xyxy)
    size, unit = jnp.maximum(size, 1e-4), jnp.maximum(unit, 1e-4)
    shift, growth = (centre - origin) / unit, jnp.log(size / unit)
    return jnp.concatenate([weights[0] * shift, weights[1] * growth], axis=-1)


def decode(deltas: Boxes, reference_xyxy: Boxes, weights: Weights) -> Boxes:
    origin, unit = _centred(reference_xyxy)
    centre = origin + deltas[..., :2] / weights[0] * unit
    half = jnp.exp(jnp.minimum(deltas[..., 2:] / weights[1], _LARGEST_LOG_GROWTH)) * unit / 2
    return jnp.concatenate([centre - half, centre + half], axis=-1)


def clip(boxes_xyxy: Boxes, size_hw: Int[Array, "2"]) -> Boxes:
    return jnp.clip(boxes_xyxy, 0, jnp.tile(size_hw[::-1], 2))


def shorter_side(boxes_xyxy: Boxes) -> Float[Array, "*batch"]:
    return _centred(boxes_xyxy)[1].min(axis=-1)


def _centred(boxes_xyxy: Array) -> tuple[Array, Array]:
    low, high = boxes_xyxy[..., :2], boxes_xyxy[..., 2:]
    return (low + high) / 2, high - low
