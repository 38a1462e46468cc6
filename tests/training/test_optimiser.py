import jax
import numpy as np
import optax
import pytest

from mp3d_jax.errors import Mp3dError
from mp3d_jax.training.recipe import Optimiser

GRADIENTS = np.array([0.5, -2.0, 3.0], np.float32)


def test_the_rate_drops_tenfold_at_each_share():
    optimiser = Optimiser(2.0, warmup_share=0.03, drop_shares=(0.6, 0.8))
    rates = [optimiser.rate(done, 100) for done in (0, 3, 59, 60, 79, 80, 99)]
    np.testing.assert_allclose(rates, [0.5, 2, 2, 0.2, 0.2, 0.02, 0.02], rtol=1e-5)


@pytest.mark.parametrize("method", ["sgd", "rmsprop"])
def test_updates_follow_the_textbook_and_decay_only_kernels(method):
    update = Optimiser(0.01, 0.1, 0.0, 0.0, float("inf"), method).build(3)
    weights = {"kernel": np.ones((1, 1), np.float32), "bias": np.ones(1, np.float32)}
    moments, step = update.init(weights), jax.jit(update.update)
    expected, memory = np.ones(2), np.zeros(2)
    for gradient in GRADIENTS:
        grads = {name: np.full(w.shape, gradient) for name, w in weights.items()}
        change, moments = step(grads, moments, weights)
        weights = optax.apply_updates(weights, change)
        penalised = gradient + [0.1, 0] * expected
        if method == "sgd":
            memory = 0.9 * memory + penalised
            expected -= 0.01 * memory
        else:
            memory = 0.99 * memory + 0.01 * penalised**2
            expected -= 0.01 * penalised / (np.sqrt(memory) + 1e-8)
    np.testing.assert_allclose([weights["kernel"][0, 0], weights["bias"][0]], expected, rtol=1e-5)


def test_drops_given_in_steps_are_refused():
    with pytest.raises(Mp3dError, match=r"Keep them in \[0, 1\]"):
        Optimiser(0.1, drop_shares=(60_000.0,))


def test_the_cosine_schedule_is_optaxs():
    optimiser = Optimiser(2.0, warmup_share=0.0, decay_share=1.0, schedule="cosine")
    done = np.arange(0, 10_000, 500)
    expected = optax.cosine_decay_schedule(2.0, 10_000)(done)
    np.testing.assert_allclose([optimiser.rate(step, 10_000) for step in done], expected, atol=1e-3)
