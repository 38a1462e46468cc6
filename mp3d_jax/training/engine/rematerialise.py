"""Trading time for memory: blocks that work out their activations again in the backward pass."""

from typing import Any, cast

import jax
from flax import nnx


def rematerialise(model: nnx.Module) -> None:
    """Make every block in an `nnx.List` of `model` keep only its inputs for the backward pass.

    One `jax.checkpoint` around the whole loss would save nothing: the backward pass would start
    by making all activations again, and hold them all at once.
    """
    for key, child in list(nnx.iter_children(model)):
        if isinstance(model, nnx.List) and callable(child):
            # Not the blocks within it too, which would then run a third time.
            model[cast(int, key)] = _Recomputed(child)
        elif isinstance(child, nnx.Module):
            rematerialise(child)


class _Recomputed(nnx.Module):
    def __init__(self, block: Any) -> None:
        self.block = block

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Closed over, so that arguments which are not arrays stay as they are.
        return jax.checkpoint(lambda: self.block(*args, **kwargs))()
