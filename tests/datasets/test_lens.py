import math

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.datasets import lens
from mp3d_jax.errors import Mp3dError
from tests.fixtures import rooms


def room_view(yaw, pitch, roll, focal_px=120):
    pixels, _ = rooms.photo(160, 112, focal_px, yaw, pitch, roll)
    return lens.View(Image.fromarray(pixels), math.log(focal_px / 160), *np.radians([pitch, roll]))


def mismatch(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b.resize(a.size), float)).mean()


def test_a_view_of_a_panorama_is_what_that_camera_would_see():
    expected = room_view(10, 25, -12)
    view = lens.cut_view(
        [rooms.panorama(1024)], (160, 112), expected[1], math.radians(10), *expected[2:]
    )
    assert mismatch(view.image, expected.image) < 3


def test_a_zoomed_and_turned_view_is_what_its_labels_say():
    view = lens.zoomed(room_view(30, 10, 4), 1.5, turn=0.2)
    assert view.log_focal == pytest.approx(math.log(1.5 * 120 / 160))
    expected = room_view(30, 10, math.degrees(view.roll), focal_px=180)
    assert mismatch(expected.image, view.image) < 4


def test_a_turned_view_has_no_empty_corners():
    white = lens.View(Image.new("RGB", (300, 200), "white"), 0.0, 0.0, 0.0)
    view = lens.zoomed(white, 1.0, 16 / 9, turn=-0.3)
    assert np.asarray(view.image)[2:-2, 2:-2].min() == 255
    assert view.log_focal > 0.2


def test_a_list_gives_its_split_and_names_a_missing_file(tmp_path):
    table = tmp_path / "photos.tsv"
    table.write_text(
        "split\trepository\tcommit\tpath\twidth\theight\tfocal_px\n"
        "train\ta/b\t0\tone.jpg\t300\t400\t800\ndev\ta/b\t0\ttwo.jpg\t300\t400\t400\n"
    )
    (row,) = lens.read_list(table, "train")
    assert (row.path, row.log_focal) == (tmp_path / "a/b/one.jpg", math.log(2))
    with pytest.raises(Mp3dError, match=r"one\.jpg: is missing"):
        lens.read_photo(row.path, row.log_focal)
