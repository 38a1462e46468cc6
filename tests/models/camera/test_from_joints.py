import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.models.camera.from_joints import CameraNetwork, CameraNetworkConfig, Sighted
from tests.training.shrunk import seeded


@pytest.fixture(scope="module")
def guess():
    config = CameraNetworkConfig(width=16)
    network = seeded(lambda: CameraNetwork(config, dtype=jnp.float32, rngs=nnx.Rngs(0)))
    run = jax.jit(lambda seen: network.symmetric(seen))
    return lambda seen: jax.device_get(run(seen))


@pytest.fixture
def seen():
    """Three sightings of one shot, two of another, and an empty slot."""
    random = np.random.default_rng(0)
    confidence = random.uniform(-0.2, 1, (1, 6, 22)).clip(0) * (np.arange(6) < 5)[:, None]
    xy = random.normal(0, 0.1, (1, 6, 22, 2))
    shot, person = np.int32([[0, 0, 0, 1, 1, 0]]), np.int32([[0, 0, 1, 0, 1, 0]])
    return Sighted(np.float32(xy), np.float32(confidence), shot, person, np.zeros((1, 6), "f4"))


def test_a_shot_depends_on_neither_other_shots_nor_hidden_joints_nor_order(guess, seen):
    before = guess(seen).log_focal[0]
    assert before[0] == pytest.approx(before[2])
    assert abs(before[0] - before[3]) > 1e-4
    xy = np.where(seen.confidence[..., None] > 0, seen.xy, np.nan)
    xy[0, 3:5] *= 2
    backward = jax.tree.map(lambda x: x[:, ::-1], seen._replace(xy=xy))
    assert guess(backward).log_focal[0, -1] == pytest.approx(before[0], abs=1e-5)


def test_a_mirror_keeps_the_lens_and_mirrors_gravity(guess, seen):
    xy, confidence = seen.xy[:, :, MP3D.mirror], seen.confidence[:, :, MP3D.mirror]
    mirrored = guess(seen._replace(xy=xy * np.float32([-1, 1]), confidence=confidence))
    np.testing.assert_allclose(mirrored.log_focal, guess(seen).log_focal, atol=1e-5)
    np.testing.assert_allclose(mirrored.up * [-1, 1, 1], guess(seen).up, atol=1e-5)
