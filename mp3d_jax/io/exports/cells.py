"""Numbers as the cells of a text table."""

import numpy as np
from jaxtyping import Float


def cells(numbers: Float[np.ndarray, " cell"], template: str) -> str:
    """`template` has a % format for each number. One that is not finite is left blank."""
    known = np.where(np.isfinite(numbers), numbers, np.nan)
    return (template % tuple(known.tolist())).replace("nan", "")
