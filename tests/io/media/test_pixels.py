import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.media.pixels import as_rgb


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x / 255,
        lambda x: jnp.asarray(x / 255, jnp.bfloat16),
        lambda x: x.astype(np.uint16) * 257,
        lambda x: x.astype(np.uint16) * 16,
        lambda x: np.dstack([x, np.full(x.shape[:2], 255, np.uint8)]),
        Image.fromarray,
    ],
)
def test_every_form_gives_the_same_pixels(quarters, convert):
    np.testing.assert_allclose(as_rgb(convert(quarters)), quarters.astype(int), atol=1)


def test_grey_is_repeated_and_transparent_is_white(quarters):
    for grey in (quarters[..., 0], quarters[..., :1]):
        np.testing.assert_array_equal(as_rgb(grey), quarters[..., [0, 0, 0]])
    assert (as_rgb(np.zeros((2, 2, 4), np.uint8)) == 255).all()


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (np.zeros((3, 20, 30), np.uint8), "channels last"),
        (np.zeros((0, 30, 3), np.uint8), "shape"),
        (np.full((8, 8, 3), 200.0), "200"),
        (np.full((8, 8, 3), -1.0), "-1"),
        (np.full((8, 8, 3), np.nan), "nan"),
        (np.ones((8, 8, 3), np.int64), "int64"),
    ],
)
def test_ambiguous_arrays_are_refused(image, cause):
    with pytest.raises(Mp3dError, match=cause):
        as_rgb(image)
