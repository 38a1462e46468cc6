"""Greedy non-maximum suppression, exactly, without a step for each box."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from mp3d_jax.geometry.boxes import Detections, pairwise_iou

_WORD = 32


def survivors(
    boxes_xyxy: Float[Array, "box 4"], valid: Bool[Array, " box"], threshold: float
) -> Bool[Array, " box"]:
    """Of boxes sorted best first, those that overlap no better survivor by over `threshold`."""
    return unbeaten(pairwise_iou(boxes_xyxy, boxes_xyxy) > threshold, valid)


def unbeaten(same: Bool[Array, "box box"], valid: Bool[Array, " box"]) -> Bool[Array, " box"]:
    """Of candidates sorted best first, those that are the `same` as no better one that is kept.

    That rule has one fixed point. Applying it to all at once reaches it in as many rounds as the
    longest chain of candidates that suppress each other, which is short.
    """
    rank = jnp.arange(len(valid))
    rivals = _packed(same & (rank < rank[:, None]))

    def apply_rule(state: tuple[Array, Array]) -> tuple[Array, Array]:
        kept = valid & jnp.all(rivals & _packed(state[0]) == 0, axis=-1)
        return kept, jnp.any(kept != state[0])

    return jax.lax.while_loop(lambda state: state[1], apply_rule, (valid, jnp.array(True)))[0]


def best(found: Detections, count: int) -> Detections:
    """The `count` highest scores of one image, in order, with the valid ones first."""
    order = top_k(jnp.where(found.valid, found.scores, -jnp.inf), count)[1]
    return jax.tree.map(lambda x: x[order], found)


def top_k(
    scores: Float[Array, " box"], count: int
) -> tuple[Float[Array, " {count}"], Int[Array, " {count}"]]:
    """The highest scores in order, and where they are."""
    if jax.default_backend() == "cpu" and jax.device_count() == 1:
        top, index = jax.lax.top_k(scores, count)
        return top, index
    # XLA splits a batch of sorts over devices, but gives each device the whole batch of `top_k`.
    negated, order = jax.lax.sort_key_val(-scores, jnp.arange(len(scores)))
    return -negated[:count], order[:count]


def _packed(bits: Bool[Array, "*rows box"]) -> UInt32[Array, "*rows word"]:
    bits = jnp.pad(bits, [(0, 0)] * (bits.ndim - 1) + [(0, -bits.shape[-1] % _WORD)])
    # A word takes every n-th box, so that neighbouring words fill side by side in a vector.
    words = bits.reshape(*bits.shape[:-1], _WORD, -1).astype(jnp.uint32)
    return jnp.sum(words << jnp.arange(_WORD, dtype=jnp.uint32)[:, None], axis=-2, dtype=jnp.uint32)
