import jax
import numpy as np
import pytest

from mp3d_jax.models.winograd import winograd


def direct(x, kernel):
    layout = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)


@pytest.mark.parametrize("size", [(4, 6), (5, 3)])
def test_it_equals_a_direct_convolution_with_both_gradients(size):
    """Small whole numbers pass through bfloat16 without rounding."""
    rng = np.random.default_rng(0)
    shapes = (2, *size, 4), (3, 3, 4, 6), (2, *size, 6)
    x, kernel, g = (rng.integers(-3, 4, shape).astype("f4") for shape in shapes)

    @jax.jit(static_argnums=0)
    def with_gradients(convolve, x, kernel, g):
        y, pullback = jax.vjp(convolve, x, kernel)
        return y, *pullback(g)

    ours, theirs = (with_gradients(f, x, kernel, g) for f in (winograd, direct))
    np.testing.assert_equal(*jax.device_get((ours, theirs)))
