"""TRC, and through it the clock that it shares with BVH."""

from dataclasses import replace

import numpy as np
import pytest
from trc import TRCData

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.io.exports import export_scene
from tests.io.exports.readers import read_bvh, read_trc
from tests.io.exports.scenes import at, clip, dancer


def in_trc_axes(world_m):
    return world_m[..., ::-1] * [-1, 1, 1]


def loaded(path):
    data = TRCData()
    data.parse(path.read_text("utf-8"), "\n")
    return data


def with_blanks(folder):
    scene, true_m = clip(np.arange(8) / 25, absent=[0, 3, 7])
    scene.frames[2].people[1].confidence[[0, -1]] = 0
    scene.frames[4].people[1].joints_camera[5, 1] = np.nan
    true_m = true_m[3]
    true_m[2, [0, -1]] = true_m[3] = true_m[4, 5] = np.nan
    return export_scene(scene, folder, ["trc"], people=[3])[0], true_m[1:7]


@pytest.mark.parametrize(
    ("times_s", "rate"),
    [
        (np.arange(20) / 30, 30),
        ((np.arange(40) * 1.001 / 30).round(6), 30 / 1.001),
        ((np.arange(20) / 30).round(3), 30),
        ((np.arange(80) / 240).round(3), 240),
        (np.arange(300, 340, 4) / 25, 6.25),
        (np.arange(4) * 5.0, 0.2),
        (np.array([3.0]), 30),
    ],
)
def test_a_constant_rate_keeps_every_frame_as_it_is(tmp_path, times_s, rate):
    scene, true_m = clip(times_s, indices=300 + 4 * np.arange(len(times_s)))
    bvh, trc = export_scene(scene, tmp_path, ["trc", "bvh"], people=[0])
    data = loaded(trc)
    assert (data["Units"], data["NumFrames"]) == ("m", len(times_s))
    assert (data["Markers"], data["DataRate"]) == (list(MP3D.joints), pytest.approx(rate))
    np.testing.assert_allclose(data["Time"], times_s, atol=1e-3)
    found_m = np.stack([data[name] for name in MP3D.joints], axis=1)
    np.testing.assert_allclose(found_m, in_trc_axes(true_m[0]), atol=1e-5)
    assert read_bvh(bvh)[1] == pytest.approx(1 / rate)


def test_what_was_not_seen_is_blank(tmp_path):
    path, true_m = with_blanks(tmp_path)
    times_s, found_m = read_trc(path)
    np.testing.assert_allclose(times_s, np.arange(1, 7) / 25)
    np.testing.assert_allclose(found_m, true_m, atol=1e-5)
    assert "nan" not in path.read_text().lower()


def test_opensim_reads_the_markers_and_the_blanks(tmp_path):
    opensim = pytest.importorskip("opensim", reason="needs OpenSim: pip install opensim")
    path, true_m = with_blanks(tmp_path)
    table = opensim.TimeSeriesTableVec3(str(path))
    assert tuple(table.getColumnLabels()) == MP3D.joints
    np.testing.assert_allclose(table.getIndependentColumn(), np.arange(1, 7) / 25)
    flat = table.flatten()  # It must outlive the view of its matrix.
    found_m = flat.getMatrix().to_numpy().reshape(true_m.shape)
    np.testing.assert_allclose(found_m, in_trc_axes(true_m), atol=1e-5)
    assert opensim.MarkerData(str(path)).getNumFrames() == 6


def test_a_variable_rate_is_resampled(tmp_path):
    steps_s = np.random.default_rng(0).uniform(0.01, 0.03, 30)
    scene, _ = clip(2 + np.r_[0, steps_s.cumsum()])
    bvh, trc = export_scene(scene, tmp_path, ["bvh", "trc"], people=[0])
    (times_s, found_m), (posed_m, step_s) = read_trc(trc), read_bvh(bvh)
    np.testing.assert_allclose(np.diff(times_s), step_s, atol=2e-6)
    np.testing.assert_allclose(times_s[[0, -1]], [2, 2 + steps_s.sum()], atol=1e-3)
    true_m = np.array([dancer(time_s, -1) for time_s in times_s])
    np.testing.assert_allclose(found_m, true_m, atol=3e-3)
    np.testing.assert_allclose(posed_m["left_wrist"], true_m[:, at("left_wrist")[0]], atol=3e-3)


def test_a_rate_that_halves_keeps_every_frame_and_fills_in_between(tmp_path):
    ticks = np.array([0, 1, 2, 4, 6, 8, 10])
    scene, true_m = clip(ticks / 60)
    times_s, found_m = read_trc(*export_scene(scene, tmp_path, ["trc"], people=[0]))
    np.testing.assert_allclose(times_s, np.arange(11) / 60, atol=1e-6)
    np.testing.assert_allclose(found_m[ticks], true_m[0], atol=1e-5)
    np.testing.assert_allclose(found_m[3], true_m[0][2:4].mean(axis=0), atol=1e-5)


def test_a_sequence_without_times_runs_at_30_hz_and_a_missing_photo_is_a_gap(tmp_path):
    indices = np.array([0, 1, 3, 4])
    scene, true_m = clip(indices / 30, indices=indices)
    frames = tuple(replace(frame, time=None, source=f"{frame.index}.jpg") for frame in scene.frames)
    [path] = export_scene(replace(scene, frames=frames), tmp_path, ["trc"], people=[0])
    times_s, found_m = read_trc(path)
    np.testing.assert_allclose(times_s, np.arange(5) / 30, atol=1e-6)
    np.testing.assert_allclose(found_m, np.insert(true_m[0], 2, np.nan, axis=0), atol=1e-5)


@pytest.mark.parametrize(
    ("times_s", "words"), [([0, 0.1, 0.1], "do not rise"), ([0, 0.1, 0.2, 1e9], "a gap of 1e")]
)
def test_impossible_times_get_one_line(tmp_path, times_s, words):
    with pytest.raises(Mp3dError, match=rf"^clip\.mp4: .*{words}"):
        export_scene(clip(times_s)[0], tmp_path, ["trc"])
