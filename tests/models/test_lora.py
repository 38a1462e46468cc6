import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mp3d_jax.models.layers import product
from mp3d_jax.models.lora import LowRankDense

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return jnp.asarray(RANDOM.normal(size=shape), jnp.float32)


@pytest.fixture
def layer():
    layer = LowRankDense(5, 7, 2, dtype=jnp.float32, rngs=nnx.Rngs(0))
    layer.kernel[...], layer.up[...] = normal(5, 7), normal(2, 7)
    return layer


def test_our_gradient_of_a_product_is_autodiffs():
    a, b = normal(2, 3, 4), normal(2, 4, 5)
    ours = jax.grad(lambda a, b: jnp.sin(product(a, b, jnp.float32)).sum(), (0, 1))(a, b)
    plain = jax.grad(lambda a, b: jnp.sin(a @ b).sum(), (0, 1))(a, b)
    for x, y in zip(ours, plain, strict=True):
        np.testing.assert_allclose(x, y, atol=1e-5)


def test_our_gradient_of_a_low_rank_change_is_autodiffs(layer):
    x = normal(2, 3, 5)
    state, dx = nnx.grad(lambda layer, x: jnp.sin(layer(x)).sum(), argnums=(0, 1))(layer, x)
    plain = jax.grad(
        lambda a, b, x: jnp.sin(x @ (layer.kernel[...] + 0.15 * a @ b)).sum(), (0, 1, 2)
    )
    ours = state["down"][...], state["up"][...], dx
    for a, b in zip(ours, plain(layer.down[...], layer.up[...], x), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4)


def test_merging_changes_no_output_and_leaves_nothing_to_train(layer):
    x = normal(3, 5)
    before = layer(x)
    layer.merge()
    np.testing.assert_allclose(layer(x), before, atol=1e-5)
    assert not jax.tree.leaves(nnx.state(layer, nnx.Param))
