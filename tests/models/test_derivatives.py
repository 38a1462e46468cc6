"""Layers with a tuned backward pass, against plain autodiff of the same arithmetic."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mp3d_jax.models import lora
from mp3d_jax.models.convolution import convolve
from mp3d_jax.models.detection.pyramid import blend_cells
from mp3d_jax.models.layers import attend, product

RANDOM = np.random.default_rng(0)


def normal(*shape):
    """Halves, which bfloat16 multiplies exactly."""
    return jnp.asarray(RANDOM.integers(-2, 3, shape) / 2, jnp.float32)


KERNEL, INDEX, WEIGHT = normal(4, 6), jnp.array([[0, 2, 2], [1, 1, 3]]), normal(2, 3)
CASES = {
    "product": (lambda a, b: product(a, b, jnp.float32), jnp.matmul, (3, 4), (4, 6)),
    "lora": (
        lambda x, a: lora._adapted(np.dtype("f4"))(x, KERNEL, a, KERNEL[:2]),
        lambda x, a: x @ (KERNEL + a @ KERNEL[:2]),
        (3, 4),
        (4, 2),
    ),
    "convolution": (
        lambda x, kernel: convolve(x, kernel, jnp.bfloat16),
        lambda x, kernel: convolve(x, kernel, jnp.float32),
        (1, 3, 3, 128),
        (3, 3, 128, 2),
    ),
    "blend": (
        lambda cells, gain: gain * blend_cells(cells, INDEX, WEIGHT),
        lambda cells, gain: gain * (cells[INDEX] * WEIGHT[..., None]).sum(0),
        (4, 2),
        (2,),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_forward_reverse_batched_and_second_derivatives_are_autodiffs(name):
    ours, plain, *shapes = CASES[name]
    inputs, tangents = (tuple(normal(*shape) for shape in shapes) for _ in range(2))
    weight = normal(*jax.eval_shape(plain, *inputs).shape)

    def derivatives(f):
        def gradient(f):
            return jax.grad(lambda *xs: (weight * f(*xs)).sum(), (0, 1))

        batch = jnp.stack([inputs[0], tangents[0]])
        return (
            jax.jvp(f, inputs, tangents),
            gradient(f)(*inputs),
            gradient(jax.vmap(jax.jit(f), (0, None)))(batch, inputs[1]),
            jax.jvp(gradient(f), inputs, tangents),
            jax.vmap(jax.linearize(lambda x: f(x, inputs[1]), inputs[0])[1])(batch),
        )

    found, expected = jax.jit(lambda: (derivatives(ours), derivatives(plain)))()
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


def test_attention_on_a_cpu_is_that_of_an_accelerator(monkeypatch):
    inputs, valid = [normal(2, n, 3, 4) for n in (5, 6, 6)], jnp.arange(12).reshape(2, 6) < 10
    on_cpu = jax.jit(lambda: attend(*inputs, jnp.float32, valid))()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(
        on_cpu, jax.jit(lambda: attend(*inputs, jnp.float32, valid))(), atol=1e-5
    )
