"""What a term of the cost is, and what it is given."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import flax.struct
from jaxtyping import Array, Bool, Float

from mp3d_jax.placement.arguments import ArgumentError


class Estimate(NamedTuple):
    """The solver's current answer for one scene. Only a clip's has the frame axis."""

    focal: Float[Array, ""]
    aspect: Float[Array, ""]
    principal_point: Float[Array, "2"]
    translation: Float[Array, "*frame person 3"]
    size: Float[Array, " person"]
    joints_camera: Float[Array, "*frame person joint 3"]
    """`size` times `joints_root`, plus `translation`. A NaN has become the person's centroid."""
    joints_image: Float[Array, "*frame person joint 2"]
    """The projections of the given joints. The others are at the principal point."""
    given: Bool[Array, "*frame person joint"]
    present: Bool[Array, "*frame person"]
    """Who has two distinct joints. The solver moves nobody else, so mask their residuals."""
    unknowns: dict[str, Array]
    prior_focal: Float[Array, ""]
    prior_weight: Float[Array, ""]
    """A factor for residuals that hold once a clip, since its frames repeat their errors."""


@flax.struct.dataclass
class Term:
    """Adds half the squares of `residuals(estimate, **params)` to the cost.

    The function is traced once, as by `jit`, and returns an array or a pytree of arrays in units
    of their standard deviations. A bare function serves as a `Term` with the defaults below.
    """

    residuals: Callable[..., Any] = flax.struct.field(pytree_node=False)
    params: dict[str, Any] = flax.struct.field(default_factory=dict)
    """Arrays. New values need no new compilation."""
    unknowns: dict[str, Any] = flax.struct.field(default_factory=dict)
    """The first guesses of further unknowns, which a whole scene or clip shares."""
    frames: int | None = flax.struct.field(pytree_node=False, default=3)
    """How many consecutive frames one residual may depend on; None for any."""
    across_people: bool = flax.struct.field(pytree_node=False, default=True)
    """Whether one residual may depend on several people. If not, time is linear in people."""
    resizes: bool = flax.struct.field(pytree_node=False, default=False)
    """Whether `size` becomes an unknown, which the term must then hold in place."""


Terms: TypeAlias = Sequence | Term | Callable
"""A list of terms or bare functions, or just one."""


def as_terms(terms: Terms) -> tuple[Term, ...]:
    result = []
    for term in terms if isinstance(terms, Sequence) else [terms]:
        if not isinstance(term, Term) and not callable(term):
            raise ArgumentError(f"terms: expected a Term or a function, received {type(term)}")
        result.append(term if isinstance(term, Term) else Term(term))
    names = [name for term in result for name in term.unknowns]
    if len(set(names)) < len(names):
        raise ArgumentError(f"terms: expected each unknown to be declared once, received {names}")
    return tuple(result)
