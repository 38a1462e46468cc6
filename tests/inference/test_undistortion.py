"""A lens with distortion gives the people that a pinhole gives, in the image's own pixels."""

import json

import numpy as np
import pytest

from mp3d_jax.geometry import cameras
from mp3d_jax.geometry.cameras import Calibration
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import LIMBS, MP3D
from mp3d_jax.inference.assembly import assemble
from mp3d_jax.inference.lens import Lens
from mp3d_jax.inference.origins import Origin, from_saved
from mp3d_jax.inference.settings import Settings
from mp3d_jax.io.results.poses_json import read_scene, write_scene
from mp3d_jax.io.results.shots import shots_of
from tests.fixtures.people import in_camera

INTRINSICS, LENS = (700.0, 705.0, 650.0, 350.0), (-0.28, 0.09, 0.0012, -0.0007, -0.012)
SEEN = np.isin(MP3D.joints, LIMBS.joints)


def project(joints_m, lens):
    camera = cameras.Camera(*np.reshape(INTRINSICS, (2, 2)), np.array(lens) if lens else None)
    return np.asarray(camera.project(joints_m), float)


def images(lens, frames):
    for i in range(frames):
        xy = project(np.stack([in_camera(2.6 + 0.01 * i, 3.5), in_camera(-1.0, 4.0)]), lens)
        boxes = np.c_[xy.min(axis=1), xy.max(axis=1)]
        people = People.unpadded(boxes, np.ones(2), xy * SEEN[:, None], np.tile(0.9 * SEEN, (2, 1)))
        yield Origin("a.jpg", (1280, 720), 0, i, given=True, image_id=[i, f"id{i}"][i % 2]), people


@pytest.fixture(scope="module")
def run(estimator):
    lifting = estimator._lifting
    return lambda images, lens: assemble(list(images), lens, Settings(), lifting)


def joints(scene, name="joints_camera"):
    return np.array([[getattr(person, name) for person in frame.people] for frame in scene.frames])


@pytest.mark.parametrize("frames", [1, 8])
def test_distortion_is_applied_kept_and_read_again(run, tmp_path, frames):
    plain = run(images((), frames), Lens(INTRINSICS))
    ignored = run(images(LENS, frames), Lens(INTRINSICS))
    scene = run(images(LENS, frames), Lens(calibration=Calibration(*INTRINSICS, LENS, (1280, 720))))
    assert np.abs(joints(ignored) - joints(plain)).max() > 0.3
    np.testing.assert_allclose(joints(scene), joints(plain), atol=0.002)

    pixels, inputs = joints(scene, "joints_image"), [seen for _, seen in images(LENS, frames)]
    np.testing.assert_allclose(
        pixels[:, :, SEEN], [s.joints_image[:, SEEN] for s in inputs], atol=1e-6
    )
    inferred = project(joints(scene)[:, :, ~SEEN], LENS)
    np.testing.assert_allclose(pixels[:, :, ~SEEN], inferred, atol=0.01)
    np.testing.assert_array_equal(joints(scene, "box"), [s.box for s in inputs])

    write_scene(scene, tmp_path / "p.json")
    again = run(from_saved(shots_of(read_scene(tmp_path / "p.json").frames), MP3D, 0.0), Lens())
    assert again.frames[0].camera.distortion == LENS
    assert [frame.image_id for frame in again.frames[:2]] == [0, "id1"][:frames]
    np.testing.assert_allclose(joints(again), joints(scene), atol=0.02)

    write_scene(plain, tmp_path / "p.json")
    assert "distortion" not in json.loads((tmp_path / "p.json").read_text())["frames"][0]["camera"]
