"""Result types that survive `jax.export`."""

from typing import TypeVar

import jax

Class = TypeVar("Class", bound=type)


def exportable(cls: Class) -> Class:
    """Register a named tuple, or a pytree dataclass without static fields, for serialisation."""
    name = f"mp3d_jax.{cls.__name__}"
    if issubclass(cls, tuple):
        jax.export.register_namedtuple_serialization(cls, serialized_name=name)
    else:
        jax.export.register_pytree_node_serialization(
            cls,
            serialized_name=name,
            serialize_auxdata=lambda _: b"",
            deserialize_auxdata=lambda _: (),
        )
    return cls
