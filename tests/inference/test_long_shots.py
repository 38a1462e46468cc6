"""Shots in windows of 160 frames, against the truth and against the same shot placed whole."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.inference.assembly import assemble
from mp3d_jax.inference.lens import Lens
from mp3d_jax.inference.origins import Origin
from mp3d_jax.inference.settings import Settings
from mp3d_jax.inference.windows import windows_of
from mp3d_jax.io.results.shots import shots_of
from tests.fixtures.people import in_camera, project

FRAMES = 300
THERE = range(FRAMES), [*range(98), *range(108, 240)], range(190, 215)
"""The second is hidden across the first seam, and the third is seen only around the second."""


def seen(still):
    rng = np.random.default_rng(0)
    for i in range(FRAMES):
        places = (np.sin(i / 40) - 1.5, 5 + i / 150, i), (0.7, 6, 30), (-4.2, 7, -20)
        bodies = np.array([in_camera(*place) for place in places])
        ground = bodies[:, :1] * [1, 0, 1] + [0, 1.4, 0]
        bodies = ground + (bodies - ground) * np.array([1.08, 0.9, 0.93])[:, None, None]
        xy = rng.normal(project(bodies[[i in own for own in THERE]], 1000, 1000, 639.5, 359.5), 1)
        sure = np.full(xy.shape[:2], 0.9)
        people = People.unpadded(np.c_[xy.min(1), xy.max(1)], sure[:, 0], xy, sure)
        yield Origin("a", (1280, 720), 0, i, stayed=still), people


def track(frames, person):
    return [p for frame in frames for p in frame.people if p.id == person]


@pytest.mark.parametrize("still", [True, False])
def test_a_long_shot_has_no_seams(estimator, monkeypatch, unchecked, still):
    def run():
        return assemble(list(seen(still)), Lens(), Settings(), estimator._lifting).frames

    whole = run()
    monkeypatch.setattr("mp3d_jax.inference.windows._MARGIN_FRAMES", (16, 16))
    monkeypatch.setattr("mp3d_jax.io.stored.MOST_IN_MEMORY", 50)
    assert [window.own.start for window in windows_of(np.arange(FRAMES) / 30)] == [0, 105, 194]
    frames = run()
    assert [frame.index for frame in frames] == list(range(FRAMES))
    assert len(shots_of(frames)) == 1
    assert frames[0].camera.fx == pytest.approx(whole[0].camera.fx, rel=0.03)
    near, far = np.transpose(MP3D.bones)
    for person, there in enumerate(THERE):
        assert [f.index for f in frames if person in [p.id for p in f.people]] == list(there)
        [height] = {p.height for p in track(frames, person)}
        assert height == pytest.approx(track(whole, person)[0].height, abs=0.03)
        ours, theirs = (
            np.array([p.joints_camera for p in track(own, person)]) for own in (frames, whole)
        )
        assert_allclose(ours[..., 2], theirs[..., 2], rtol=0.025)
        assert np.ptp(np.linalg.norm(ours[:, near] - ours[:, far], axis=-1), axis=0).max() < 0.001
        assert abs(np.diff(ours - theirs, axis=0)).max() < 0.006
    # A moving camera's floor differs between windows, and here a fade is only eight frames long.
    floors = [(*frame.floor.up, frame.floor.camera_height) for frame in frames]
    assert abs(np.diff(floors, axis=0)).max() <= (0 if still else 0.02)


@pytest.mark.parametrize("there", [[], [200]])
def test_a_long_shot_may_show_hardly_anyone(estimator, monkeypatch, unchecked, there):
    monkeypatch.setattr("mp3d_jax.inference.windows._MARGIN_FRAMES", (16, 16))
    images = [(o, people.take(slice(int(o.index in there)))) for o, people in seen(False)]
    frames = assemble(images, Lens(), Settings(), estimator._lifting).frames
    assert [len(frame.people) for frame in frames] == [i in there for i in range(FRAMES)]
    assert len(shots_of(frames)) == 1
