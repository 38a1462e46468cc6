import jax
import numpy as np
import pytest

from mp3d_jax.models.camera.fusion import PRIOR, from_lines
from mp3d_jax.models.camera.manhattan import fit_frames, up_from_angles
from mp3d_jax.models.camera.segments import find_segments
from tests.fixtures import rooms

CANVAS_HW = 224, 320


@jax.jit
def _read(grey, size_hw):
    segments = find_segments(grey, size_hw, 128)
    return segments, from_lines(fit_frames(segments)).summary()


def read(grey):
    canvas = np.zeros(CANVAS_HW, "f4")
    canvas[: len(grey), : grey.shape[1]] = grey
    return jax.device_get(_read(canvas, np.array(grey.shape)))


@pytest.mark.parametrize("angle_deg", [0.7, 31, 88.5, 118])
def test_an_edge_is_found_to_a_tenth_of_a_degree(angle_deg):
    normal = np.array([np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))])
    xy = np.stack(np.meshgrid(np.arange(300) - 149.5, np.arange(200) - 99.5), axis=-1)
    segments, _ = read(100 + 40 * np.tanh(xy @ normal - 10.3))
    found = segments.weight > 0.5
    assert found.sum() >= 8
    turn = segments.normal[found] @ [-normal[1], normal[0]]
    assert np.degrees(np.abs(turn)).max() < 0.1
    np.testing.assert_allclose(300 * segments.middle[found] @ normal, 10.3, atol=0.1)


@pytest.mark.parametrize(
    ("focal_px", "yaw", "pitch", "roll"), [(170, 35, 5, 0), (260, 130, 38, -6), (330, 50, -12, 17)]
)
def test_a_room_gives_its_lens_and_gravity(focal_px, yaw, pitch, roll):
    pixels, up = rooms.photo(300, 200, focal_px, yaw, pitch, roll)
    _, (mean, _) = read(pixels[..., 0])
    assert mean[0] == pytest.approx(np.log(focal_px / 300), abs=0.05)
    assert np.degrees(np.linalg.norm(up_from_angles(mean[1:]) - up)) < 1


def test_a_wall_seen_square_on_gives_gravity_but_no_lens():
    _, (mean, sd) = read(rooms.photo(300, 200, 480, 0, 0, 0)[0][..., 0])
    assert np.degrees(np.abs(mean[1:])).max() < 1
    assert sd[0] > 0.25


def test_the_border_of_the_padding_is_no_line():
    segments, (_, sd) = read(np.full((150, 260), 255))
    assert segments.weight.max() == 0
    assert sd[0] > 0.8 * PRIOR.sd[0]
