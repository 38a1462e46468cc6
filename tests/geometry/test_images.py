import jax
import numpy as np
import pytest
from PIL import Image

from mp3d_jax.geometry import crops
from mp3d_jax.geometry.images import letterbox, mipmap, resample

RAMP = np.dstack([*np.indices((300, 400), "f4")[::-1], np.zeros((300, 400), "f4")])
NOISE = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
GRID = np.indices((12, 10), "f4")[::-1].transpose(1, 2, 0)


@jax.jit
def view(pixels, T, size=(400, 300)):
    return resample(mipmap(pixels, jax.numpy.array(size)), T, (10, 12))


@pytest.mark.parametrize(("scale", "angle"), [(0.3, 0), (1, 0), (2.5, 0.4), (9, -1.2)])
def test_a_ramp_gives_each_pixel_its_own_position(scale, angle):
    cos, sin = scale * np.cos(angle), scale * np.sin(angle)
    T = np.array([[cos, -sin, 150.3], [sin, cos, 140.6]], "f4")
    np.testing.assert_allclose(view(RAMP, T)[..., :2], crops.transform(T, GRID), atol=1e-3)


def test_shrinking_averages_and_padding_is_never_read():
    T = np.array([[4, 0, 1.5], [0, 4, 1.5]], "f4")
    blocks = NOISE[:48, :40].reshape(12, 4, 10, 4, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(view(NOISE, T), blocks, atol=1)
    T[:, 2], other = (365, 259), NOISE.copy()
    other[291:], other[:, 391:] = 0, 0
    np.testing.assert_array_equal(view(NOISE, T, (391, 291)), view(other, T, (391, 291)))
    np.testing.assert_array_equal(view(NOISE, T, (391, 291))[-1, -1], crops.OUTSIDE_RGB)


def test_inference_cuts_the_crop_that_training_does():
    T, _ = crops.crop_around(np.array([100, 50, 107, 63.0]), (10, 12), 1.05)
    np.testing.assert_allclose(
        view(NOISE, T), crops.cut(Image.fromarray(NOISE), T, (10, 12)), atol=2
    )


def test_a_letterbox_maps_the_filled_canvas_onto_its_region():
    fitted, canvas = letterbox((100, 20, 300, 420), (64, 48))
    assert (canvas, fitted.size_hw.tolist()) == ((48, 64), [64, 32])
    boxes = np.array([[-9, -9, 99, 99], [15.5, 31.5, 23.5, 47.5]], "f4")
    expected = [[100, 20, 299, 419], [199.5, 219.5, 249.5, 319.5]]
    np.testing.assert_allclose(fitted.boxes_to_image(boxes), expected)
