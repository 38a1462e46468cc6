import numpy as np
import pytest
from PIL import Image

from mp3d_jax.viz.canvas import Canvas
from mp3d_jax.viz.meshes import Mesh, _fragments, draw_meshes

WHOLE = np.array([[0.0, 0], [40, 40]])


def square(nearness, colour, xy=((0, 0), (0, 40), (40, 40), (40, 0))):
    normals, faces = np.tile([0.0, 0, -1], (4, 1)), np.array([[0, 1, 2], [0, 2, 3]])
    return Mesh(np.array(xy, float), np.array(nearness, float), normals, faces, np.ones(4), colour)


def drawn(meshes, window=WHOLE):
    canvas = Canvas(Image.new("RGB", (40, 40)))
    draw_meshes(canvas, meshes, window)
    return np.asarray(canvas.finish()).astype(int)


@pytest.mark.parametrize("seed", range(8))
def test_a_triangle_covers_the_pixels_with_positive_barycentric_weights(seed):
    corners = np.random.default_rng(seed).uniform(-15, 45, (3, 5))
    y, x = np.indices((20, 30)).reshape(2, -1)
    weights = np.linalg.solve(np.c_[corners[:, :2], [1, 1, 1]].T, [x, y, 0 * x + 1])
    inside = (weights > 0).all(axis=0)
    # Only one of the two windings faces the viewer.
    pixels, values = _fragments(np.stack([corners, corners[::-1]]), 30, 20)
    np.testing.assert_array_equal(pixels, np.flatnonzero(inside))
    np.testing.assert_allclose(values, corners[:, 2:].T @ weights[:, inside], atol=1e-3)


def test_crossing_surfaces_hide_each_other_by_the_pixel():
    red, blue = square([2, 2, 1, 1], (255, 0, 0)), square([1, 1, 2, 2], (0, 0, 255))
    image = drawn([red, blue])
    assert (image[:, :20, 0] > 200).all() and (image[:, 20:, 2] > 200).all()
    np.testing.assert_array_equal(drawn([blue, red]), image)


@pytest.mark.filterwarnings("error")
def test_nothing_is_drawn_outside_the_window_or_behind_the_camera():
    image = drawn([square([1] * 4, (255, 0, 0))], np.array([[10.0, 0], [30, 40]]))
    assert image.any(axis=(0, 2)).tolist() == [False] * 10 + [True] * 20 + [False] * 10
    assert not drawn([square([np.nan] * 4, (255, 0, 0), [[np.nan] * 2] * 4)]).any()
