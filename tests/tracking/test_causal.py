import numpy as np

from mp3d_jax.tracking.causal import CausalFilter
from tests.fixtures.people import in_camera

TIMES = np.arange(90) / 30


def filtered(joints_m):
    return np.array(list(map(CausalFilter(), TIMES, joints_m)))


def test_noise_is_damped_and_a_walk_is_not_left_behind():
    true_m = np.array([in_camera(t - 1, 7 - t) for t in TIMES])
    rng = np.random.default_rng(0)
    noisy_m = rng.normal(true_m, 0.005) * rng.normal(1, 0.02, (len(TIMES), 1, 1))
    before, after = ((x - true_m)[30:] for x in (noisy_m, filtered(noisy_m)))
    assert after.std() < 0.6 * before.std()
    assert np.abs(after.mean((0, 1))).max() < 0.04


def test_a_quick_wave_keeps_its_reach():
    joints_m = np.array([in_camera(0, 4)] * len(TIMES))
    joints_m[:, 9, 0] += 0.3 * np.sin(2 * np.pi * 2.5 * TIMES)
    assert np.ptp(filtered(joints_m)[30:, 9, 0]) > 0.95 * 0.6
