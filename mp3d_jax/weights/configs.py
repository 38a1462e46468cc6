"""The configs in `model.json`, which people edit by hand."""

import contextlib
import dataclasses
import math
import reprlib
import types
import typing
from collections.abc import Iterator
from typing import Any, Literal, TypeVar

from mp3d_jax.errors import Mp3dError

Config = TypeVar("Config")

FAULTS = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
"""What Python and JAX raise for values of the wrong kind or size."""


def parse_config(cls: type[Config], fields: dict[str, Any]) -> Config:
    """Undo `dataclasses.asdict` and JSON, for nested configs that hold tuples."""
    hints = typing.get_type_hints(cls)
    if unknown := set(fields) - set(hints):
        raise Mp3dError(
            f"model.json has settings unknown to this release ({str(sorted(unknown))[1:-1]}). "
            "Upgrade mp3d_jax."
        )
    parsed = {}
    for name, value in fields.items():
        try:
            parsed[name] = _parse(hints[name], value)
        except (TypeError, ValueError, OverflowError) as error:
            wanted = hints[name].__name__ if isinstance(hints[name], type) else hints[name]
            raise Mp3dError(
                f'model.json is damaged: "{name}" is {reprlib.repr(value)}, not '
                f"{str(wanted).removeprefix('typing.')}. Correct it, or export the model again."
            ) from error
    with building():
        return cls(**parsed)


@contextlib.contextmanager
def building() -> Iterator[None]:
    """Around code that makes a network from a config, whose sizes may be impossible."""
    try:
        yield
    except FAULTS as error:
        raise Mp3dError(
            f"model.json is damaged: its settings make no network ({cause_of(error)}). "
            "Correct them, or export the model again."
        ) from error


def cause_of(error: Exception) -> str:
    """Short, and on one line."""
    text = f"no {error}" if isinstance(error, KeyError) else str(error)
    return " ".join(text.split())[:160]


def _parse(hint: Any, value: Any) -> Any:
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        for member in members[:-1]:
            with contextlib.suppress(TypeError, ValueError):
                return _parse(member, value)
        return _parse(members[-1], value)
    if origin is tuple and isinstance(value, list | tuple):
        kinds = members[:1] * len(value) if members[-1] is ... else members
        return tuple(_parse(kind, item) for kind, item in zip(kinds, value, strict=True))
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(value, dict):
        return parse_config(hint, value)
    if hint in (int, float, bool) and isinstance(value, int | float):
        if math.isfinite(value) and hint(value) == value:
            return hint(value)
    elif value in members if origin is Literal else isinstance(value, origin or hint):
        return value
    raise TypeError
