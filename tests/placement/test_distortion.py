import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mp3d_jax.geometry.cameras import Camera

LENS = np.array([-0.3, 0.1, 0.004, -0.003, -0.02, 0.05, 0.01, 0.002, 0.001, -0.002, 0.003, 0.0015])
POINTS_M = np.array([[1.5, -0.8, 2], [-0.3, 0.4, 3], [0, 0, 1]])
# From `projectPoints` of OpenCV 5.1.0.
PIXELS = {
    4: [[1196.7809, 48.0466], [550.5181, 471.9606], [640.0, 350.0]],
    12: [[1168.8238, 65.8451], [550.6662, 471.8686], [640.0, 350.0]],
}


def camera(distortion):
    return Camera(np.array([900.0, 920.0]), np.array([640.0, 350.0]), distortion)


@pytest.mark.parametrize("count", PIXELS)
def test_projection_matches_opencv_and_rays_undo_it(count):
    assert_allclose(jax.jit(camera(LENS[:count]).project)(POINTS_M), PIXELS[count], atol=1e-3)
    rays = camera(LENS[:count]).rays(np.array(PIXELS[count]))
    assert_allclose(rays, POINTS_M[:, :2] / POINTS_M[:, 2:], atol=1e-6)


def test_a_pixel_that_the_polynomial_never_reaches_has_a_ray_too():
    # x (1 - 0.3 x²) peaks at x = 1.054, where it is 0.703.
    lens, pixel = camera(np.array([-0.3, 0, 0, 0])), np.array([[640 + 900 * 0.8, 350]])
    assert_allclose(lens.project(np.c_[lens.rays(pixel), 1]), pixel, atol=0.01)
