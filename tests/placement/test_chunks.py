import jax
import numpy as np
from numpy.testing import assert_allclose

from mp3d_jax.placement import place_clip


def test_a_clip_of_several_chunks_places_everyone():
    rng = np.random.default_rng(0)
    root = rng.uniform(-0.5, 0.5, (1033, 3, 6, 3))  # Not a whole number of chunks.
    translation = rng.uniform([-2, -1, 3], [2, 1, 8], (1033, 3, 3))
    cam = root + translation[..., None, :]
    image = 900 * cam[..., :2] / cam[..., 2:] + [959.5, 539.5]

    def scaled(factor):
        result = place_clip(image, factor * root, (1920, 1080))
        return result.translation, result.focal

    # Larger poses stand farther away in proportion, so the derivative is the translation itself.
    (found, focal), (change, _) = jax.jvp(scaled, (1.0,), (1.0,))
    assert_allclose(focal, 900, rtol=1e-4)
    assert_allclose(found, translation, atol=1e-3)
    assert_allclose(change, translation, atol=1e-2)
