import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from mp3d_jax.tracking.zoom import Zoom
from tests.fixtures.clips import SIZE, view, wall, with_people

WALL = wall(0)
NOBODY = np.zeros((0, 4))
RAYS = np.dstack([*np.meshgrid(*(np.arange(n) - (n - 1) / 2 for n in SIZE)), np.ones(SIZE[::-1])])


def scales(frames, boxes=NOBODY):
    first, *rest = frames
    zoom = Zoom.start(first, boxes)
    return np.array([0] + [(zoom := zoom.after(frame, boxes)).scale for frame in rest])


def painted(xy_px):
    xy_px = xy_px + np.array(WALL.size) / 2
    grey = ndimage.map_coordinates(np.asarray(WALL), xy_px.T[::-1], order=1, mode="mirror").T
    return np.dstack([grey] * 3)


@pytest.mark.parametrize("true", [np.geomspace(1, 2, 25), np.geomspace(2, 1, 12)])
def test_a_zoom_is_followed_while_the_camera_drifts(true):
    found = scales(view(WALL, i, zoom) for i, zoom in enumerate(true))
    np.testing.assert_allclose(found[4:], np.log(true / true[0])[4:], atol=0.015)


def test_a_wide_lens_that_pans_does_not_zoom():
    turns = Rotation.from_euler("y", np.linspace(-25, 25, 20)[:, None], degrees=True).as_matrix()
    rays = (RAYS * [1, 1, 250] @ R.T for R in turns)
    assert not scales(painted(200 * r[..., :2] / r[..., 2:]) for r in rays).any()


def test_a_walk_through_a_room_is_no_zoom():
    def room(forward_m):
        rays = RAYS / [250, 250, 1]
        depth_m = np.min([2.0, 1.3, 7 - forward_m] / np.abs(rays), axis=-1, keepdims=True)
        points_m = rays * depth_m + [0, 0, forward_m]
        return painted(points_m[..., :2] / points_m[..., 2:] * 400)

    assert not scales(map(room, np.linspace(0, 2, 25))).any()


def test_someone_who_nears_a_blank_wall_is_no_zoom():
    box, blank = np.array([[60.0, 0, 260, 180]]), np.full((180, 320, 3), 90, "u1")
    inside = with_people(0 * blank, box)[..., :1] > 0
    frames = (np.where(inside, view(WALL, zoom=z), blank) for z in np.geomspace(1, 1.5, 8))
    assert not scales(frames, box).any()
