import dataclasses

import jax.numpy as jnp
from flax import nnx

from mp3d_jax.inference.batching import compiled

TRACED = []


class Scaled(nnx.Module):
    def __init__(self, factor, config=None):
        self.factor, self.config = nnx.Param(jnp.float32(factor)), config

    def __call__(self, x):
        TRACED.append(x)
        return self.factor[...] * x


def test_models_that_differ_in_their_weights_share_one_program():
    TRACED.clear()
    assert [compiled(Scaled(factor), "__call__")(2.0) for factor in (3, 5)] == [6, 10]
    assert len(TRACED) == 1


def test_a_network_may_hold_settings_that_cannot_be_hashed():
    config = dataclasses.make_dataclass("Config", ["width"])(8)
    assert compiled(Scaled(3, config), "__call__")(2.0) == 6
