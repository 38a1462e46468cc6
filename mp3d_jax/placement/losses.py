"""How reprojection errors add up. The solver reweights each joint by the loss's slope."""

from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Loss = Literal["squared", "robust", "unsquared"]

STUDENT_DOF = 4  # The usual choice; an estimated noise then withstands a third of outliers.
_TIP = 1e-2


def total_loss(
    loss: Loss, squares: Float[Array, "person joint"], typical: Float[Array, ""]
) -> Float[Array, ""]:
    """Twice the negative log-likelihood of squared distances, in units of the noise's variance.

    `typical` is the mean number of coordinates that a person has.
    """
    if loss == "squared":
        return squares.sum()
    if loss == "robust":
        return (STUDENT_DOF + 2) * jnp.log1p(squares / STUDENT_DOF).sum()
    # HG-RCNN's Eq. 3 sums one norm per person. The factor gives a typical person unit slope, as
    # under the other losses, so that the prior keeps its strength. The tip of each cone is
    # rounded, far below the noise, for the sake of a finite slope.
    return 2 * jnp.sqrt(typical) * (jnp.sqrt(squares.sum(-1) + _TIP**2) - _TIP).sum()


def loss_slopes(
    loss: Loss, squares: Float[Array, "person joint"], typical: Float[Array, ""]
) -> Float[Array, "person joint"]:
    return jax.grad(total_loss, argnums=1)(loss, squares, typical)


def as_squares(
    loss: Loss, residuals: Float[Array, "2 person joint"], typical: Float[Array, ""]
) -> Float[Array, "2 person joint"]:
    """Rescaled, so that their squares add up to `total_loss`."""
    squares = (residuals**2).sum(0)
    if loss == "robust":
        ratio = jnp.maximum(squares / STUDENT_DOF, 1e-6)
        return residuals * jnp.sqrt((STUDENT_DOF + 2) / STUDENT_DOF * jnp.log1p(ratio) / ratio)
    if loss == "unsquared":
        norm = jnp.sqrt(squares.sum(-1, keepdims=True) + _TIP**2)
        return residuals * jnp.sqrt(2 * jnp.sqrt(typical) / (norm + _TIP))
    return residuals
