"""Fill a module from named tensors, and account for every one of them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from flax import nnx

from mp3d_jax.errors import Mp3dError

Module = TypeVar("Module", bound=nnx.Module)
Tensors = Mapping[str, np.ndarray]

LINEAR = (1, 0)
CONV = (2, 3, 1, 0)


class Row(NamedTuple):
    """One tensor of a checkpoint, its name in our module, and how to permute its axes."""

    source: str
    destination: str
    axes: tuple[int, ...] | None = None


def rename(tensors: Tensors, rows: list[Row], *, what: str) -> dict[str, np.ndarray]:
    """Apply a table. A tensor without a row, or a row without a tensor, is an error."""
    _require_same_names(set(tensors), {row.source for row in rows}, what)
    return {
        destination: tensors[source] if axes is None else tensors[source].transpose(axes)
        for source, destination, axes in rows
    }


def named_tensors(module: nnx.Module, only: nnx.filterlib.Filter = ...) -> dict[str, jax.Array]:
    """A module's variables under dotted names."""
    flat = nnx.to_flat_state(nnx.state(module, only))
    return {_name(path): variable.get_value() for path, variable in flat}


def build_filled(build: Callable[[], Module], tensors: Tensors, *, what: str) -> Module:
    """The module that `build` makes, holding `tensors`. Its random initialisers never run."""
    module = nnx.eval_shape(build)
    fill(module, tensors, what=what)
    return module


def fill(
    module: nnx.Module, tensors: Tensors, *, what: str, only: nnx.filterlib.Filter = ...
) -> None:
    """Set the variables that `only` selects, each in the dtype that the module declares."""
    state = nnx.state(module, only)
    variables = {_name(path): variable for path, variable in nnx.to_flat_state(state)}
    _require_same_names(set(tensors), set(variables), what)
    wrong = [
        f"{name} is {tensors[name].shape}, not {variable.shape}"
        for name, variable in variables.items()
        if tensors[name].shape != variable.shape
    ]
    if wrong:
        raise Mp3dError(f"{what} does not fit the model: {_some(wrong)}")
    for name, variable in variables.items():
        variable.set_value(jax.device_put(np.asarray(tensors[name], variable.dtype, order="C")))
    nnx.update(module, state)


def _name(path: tuple) -> str:
    return ".".join(map(str, path))


def _require_same_names(present: set[str], expected: set[str], what: str) -> None:
    faults = {"missing": expected - present, "unused": present - expected}
    found = [f"{kind} tensors {_some(sorted(names))}" for kind, names in faults.items() if names]
    if found:
        raise Mp3dError(f"{what} does not fit the model: {'; '.join(found)}")


def _some(items: list[str], most: int = 5) -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
