"""A tuned backward pass that leaves forward mode working, which `jax.custom_vjp` does not."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array


def with_pullback(
    function: Callable[..., Array], pullback: Callable[..., Sequence[Array | None]]
) -> Callable[..., Array]:
    """`function` of arrays, whose reverse mode is `pullback(*inputs, cotangent)`.

    The pullback gives a gradient for each input, and None for an input of integers.
    """

    def jvp(inputs: tuple, tangents: tuple) -> tuple[Array, Array]:
        fixed = len(inputs)
        moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

        def forward(*arrays: Array) -> Array:
            def of_moving(*values: Array) -> Array:
                changed = dict(zip(moving, values, strict=True))
                return function(*(changed.get(i, x) for i, x in enumerate(arrays[:fixed])))

            return jax.jvp(of_moving, tuple(arrays[i] for i in moving), arrays[fixed:])[1]

        def backward(*arrays: Array) -> list[Array | None]:
            gradients = pullback(*arrays)
            return [gradients[i] for i in moving]

        arrays = *inputs, *(tangents[i] for i in moving)
        tangent = _linear_map.bind(*arrays, fixed=fixed, forward=forward, backward=backward)
        return tuned(*inputs), tangent

    tuned = jax.custom_jvp(function)
    tuned.defjvp(jvp, symbolic_zeros=True)
    return tuned


# `forward` is linear in all operands after the first `fixed`, and `backward` is its transpose.
# JAX's own `linear_call` is the same, but has no rule for `vmap`.
_linear_map = Primitive("linear_map")


def _apply(*arrays: Array, forward: Callable, **_: Any) -> Array:
    return forward(*arrays)


def _output_type(*types: Any, forward: Callable, **_: Any) -> Any:
    return jax.make_jaxpr(forward)(*types).out_avals[0]


def _transpose(cotangent: Any, *arrays: Any, fixed: int, backward: Callable, **_: Any) -> list:
    gradients = backward(*arrays[:fixed], ad.instantiate_zeros(cotangent))
    pairs = zip(arrays[fixed:], gradients, strict=True)
    return [None] * fixed + [g if ad.is_undefined_primal(x) else None for x, g in pairs]


def _batch(
    arrays: Sequence[Array], axes: tuple, *, fixed: int, forward: Callable, backward: Callable
) -> tuple[Array, int]:
    def batched_backward(*saved: Array) -> list[Array]:
        gradients = jax.vmap(backward, (*axes[:fixed], 0))(*saved)
        pairs = zip(gradients, axes[fixed:], strict=True)
        return [g.sum(0) if axis is None else jax.numpy.moveaxis(g, 0, axis) for g, axis in pairs]

    batched = {"forward": jax.vmap(forward, tuple(axes)), "backward": batched_backward}
    return _linear_map.bind(*arrays, fixed=fixed, **batched), 0


def _higher_order(arrays: Sequence[Array], tangents: Sequence, **params: Any) -> tuple:
    tangents = [ad.instantiate_zeros(tangent) for tangent in tangents]
    return jax.jvp(functools.partial(_apply, **params), list(arrays), tangents)


_linear_map.def_impl(_apply)
_linear_map.def_abstract_eval(_output_type)
mlir.register_lowering(_linear_map, mlir.lower_fun(_apply, multiple_results=False))
ad.primitive_transposes[_linear_map] = _transpose
ad.primitive_jvps[_linear_map] = _higher_order
batching.primitive_batchers[_linear_map] = _batch
