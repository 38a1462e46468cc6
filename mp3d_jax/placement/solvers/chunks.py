"""Working through large problems in pieces that fit a CPU's cache. Accelerators take them whole."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

_SCENES, _PEOPLE_OF_SCENES = 16, 64
_PEOPLE_OF_A_CLIP = 1536


def by_scenes(function: Any, people: int) -> Any:
    """Make `vmap` work through chunks, which also wait only for their own slowest scene."""
    if jax.default_backend() != "cpu":
        return function
    chunked = jax.custom_batching.custom_vmap(function)

    @chunked.def_vmap
    def rule(size: int, batched: list, *args: Any) -> tuple[Any, Any]:
        count, width = _even(size, max(_SCENES, _PEOPLE_OF_SCENES // max(people, 1)))

        def split(x: Array, has_axis: bool) -> Array:
            x = x if has_axis else jnp.broadcast_to(x, (size, *x.shape))
            # A shorter last chunk would be compiled apart, so it is filled up with repeats.
            x = jnp.concatenate([x, x[: count * width - size]])
            return x.reshape(count, width, *x.shape[1:])

        chunks = jax.tree.map(split, list(args), list(batched))
        out = lax.map(lambda chunk: jax.vmap(function)(*chunk), chunks)
        out = jax.tree.map(lambda x: x.reshape(count * width, *x.shape[2:])[:size], out)
        return out, jax.tree.map(lambda _: True, out)

    return chunked


def by_people(function: Callable, people: int, in_axes: tuple, out_axes: tuple) -> Callable:
    """For a function whose outputs for each person depend on no other person's inputs.

    Taken whole, a long clip needs so much scratch memory that the allocator returns it to the
    system after every call, and a quarter of the time goes into paging it in again.
    The axes are given as to `vmap`, with None for what all share.
    """
    if jax.default_backend() != "cpu" or people <= _PEOPLE_OF_A_CLIP:
        return function
    count, width = _even(people, _PEOPLE_OF_A_CLIP)

    @jax.custom_jvp
    def chunked(*inputs: Any) -> tuple:
        # Dynamic slices stay in bounds, so the last chunk overlaps the one before.
        def cut(i: Array | int) -> tuple:
            def part(axis: int | None, x: Any) -> Any:
                return x if axis is None else lax.dynamic_slice_in_dim(x, i * width, width, axis)

            return jax.tree.map(part, in_axes, inputs, is_leaf=lambda axis: axis is None)

        def step(i: Array, state: tuple) -> tuple:
            def paste(whole: Array, part: Array, axis: int) -> Array:
                return lax.dynamic_update_slice_in_dim(whole, part, i * width, axis)

            # Cut a turn ahead: fused into `function`, slices would keep it from being vectorised.
            return cut(i + 1), jax.tree.map(paste, state[1], function(*state[0]), out_axes)

        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *inputs))
        return lax.fori_loop(0, count, step, (cut(0), blank))[1]

    # In reverse, the loop would pass over the whole clip once for every chunk.
    chunked.defjvp(lambda inputs, tangents: jax.jvp(function, inputs, tangents))
    return chunked


def _even(size: int, most: int) -> tuple[int, int]:
    """How many chunks of what one width cover `size`."""
    count = max(-(-size // most), 1)
    return count, -(-size // count)
