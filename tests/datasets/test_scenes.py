import jax
import numpy as np

from mp3d_jax.datasets.synthetic.scenes import film
from mp3d_jax.datasets.transforms.draws import Draws
from mp3d_jax.geometry.skeletons import MP3D
from tests.fixtures.people import STANDING_M


def test_the_labelled_lens_and_gravity_explain_the_filmed_people():
    body = jax.numpy.asarray(STANDING_M - STANDING_M[MP3D.joints.index("pelvis")])
    numbers = np.random.default_rng(0).uniform(1e-4, 1 - 1e-4, (4, 512, 256)).astype("f4")
    seen = jax.device_get(jax.jit(jax.vmap(lambda *n: film(body, *map(Draws, n))))(*numbers))

    rays = np.concatenate([seen.xy / seen.focal[:, None, None], np.ones((512, 22, 1))], axis=-1)
    joints_m = rays * seen.depth_m[..., None]
    shoulder, ankle = MP3D.indices("left_shoulder", "left_ankle")
    upright = joints_m[:, shoulder] - joints_m[:, ankle]
    rise_m = np.sum(upright * seen.up, axis=-1)
    assert abs(np.median(rise_m) - 1.33) < 0.04
    tilted = seen.up[:, 2] < -0.35
    assert tilted.sum() > 30
    assert np.median(rise_m[tilted] / np.linalg.norm(upright[tilted], axis=-1)) > 0.99
    assert np.mean(seen.confidence.any(axis=-1)) > 0.9
