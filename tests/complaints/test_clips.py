"""From a video to files, with a script in place of the 2D networks."""

import csv
import json
from pathlib import Path

import av
import numpy as np
import pygltflib
import pytest

from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import MP3D
from tests.fixtures.media import write_video
from tests.fixtures.people import in_camera, project
from tests.io.exports.readers import read_bvh, read_trc

TIMES = np.arange(20) / 25
PAIRS = np.array([[in_camera(t - 1.5, 5), in_camera(1, 6)] for t in TIMES])
EXPORTS = Path("out/exports")


@pytest.fixture
def predict(mp3d, estimator, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (len(TIMES), 96, 128, 3), np.uint8)
    write_video(Path("a.mp4"), noise, options={"movflags": "faststart"})

    def run(frames, options=""):
        def find(images, _):
            for _, people in zip(images, frames, strict=False):
                xy = project(people, 64, 64, 63.5, 47.5)
                boxes = np.hstack([xy.min(axis=1), xy.max(axis=1)])
                yield People.unpadded(boxes, np.ones(len(xy)), xy, np.ones(xy.shape[:2]))

        find.skeleton = MP3D
        monkeypatch.setitem(vars(estimator), "first_pass", find)
        return mp3d(f"predict a.mp4 --fov 90 --export npz,csv,coco,glb,bvh,trc {options}")

    return run


def table():
    with (EXPORTS / "poses.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_an_absence_is_a_gap_in_every_file(predict):
    there = np.repeat([1, 0, 1, 0], [7, 3, 6, 4])
    status, errors, poses = predict([pair[:n] for pair, n in zip(PAIRS, there, strict=True)])
    assert (status, errors) == (0, [])
    assert [len(frame["people"]) for frame in poses["frames"]] == there.tolist()
    assert [row["id"] for row in table()] == ["0" * n for n in there]
    assert np.load(EXPORTS / "poses.npz")["frame"].tolist() == np.flatnonzero(there).tolist()
    with av.open("out/pictures/a.poses.mp4") as video:
        shown = [frame.time for frame in video.decode(video=0)]
    for times in shown, [f["time"] for f in poses["frames"]], [row["time_s"] for row in table()]:
        np.testing.assert_allclose(np.array(times, float), TIMES, atol=1e-3)
    times, joints_m = read_trc(EXPORTS / "a.poses.person_0.trc")
    np.testing.assert_allclose(times, TIMES[:16])
    np.testing.assert_array_equal(np.isfinite(joints_m).all(axis=(1, 2)), there[:16])


def test_a_clip_of_nobody_gives_readable_files(predict):
    status, errors, poses = predict(PAIRS[:, :0], "--no-pictures")
    assert (status, errors) == (0, [])
    assert [frame["people"] for frame in poses["frames"]] == [[]] * len(TIMES)
    assert [row["id"] for row in table()] == [""] * len(TIMES)
    np.testing.assert_allclose(np.load(EXPORTS / "poses.npz")["time"], TIMES)
    assert json.loads((EXPORTS / "poses.coco.json").read_text()) == []
    assert pygltflib.GLTF2().load(EXPORTS / "a.poses.glb").meshes == []


def test_a_damaged_tail_costs_only_its_own_frames(predict):
    whole = Path("a.mp4").read_bytes()
    Path("a.mp4").write_bytes(whole[: len(whole) * 7 // 10])
    status, [error], poses = predict(PAIRS, "--no-pictures")
    kept = len(poses["frames"])
    assert status == 1
    assert 8 <= kept < len(TIMES)
    assert "a.mp4" in error and f"only {kept} of about 20 frames" in error
    assert len(table()) == 2 * kept


def test_each_person_gets_a_bvh(predict, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert predict(PAIRS, "--no-pictures")[:2] == (0, [])
    files = sorted(EXPORTS.glob("*.bvh"))
    assert [path.name for path in files] == ["a.poses.person_0.bvh", "a.poses.person_1.bvh"]
    for path, true_m in zip(files, PAIRS.swapaxes(0, 1), strict=True):
        joints_m, step_s = read_bvh(path)
        assert step_s == pytest.approx(1 / 25)
        true_x_m = true_m[:, MP3D.joints.index("pelvis"), 0]
        np.testing.assert_allclose(joints_m["pelvis"][:, 0], true_x_m, atol=0.15)


def test_files_state_their_conventions(predict):
    """BVH and COCO's results have no place for them, and TRC has one only for its unit."""
    *_, poses = predict(PAIRS, "--no-pictures")
    assert (poses["units"], poses["axes"]) == ("m", "x right, y down, z forward")
    assert (poses["origin"], poses["joints"]) == ("the camera's centre", list(MP3D.joints))

    arrays = np.load(EXPORTS / "poses.npz")
    assert "metres" in str(arrays["units"])
    assert str(arrays["axes_camera"]) == poses["axes"]
    assert "y up" in str(arrays["axes_world"])
    assert arrays["joints"].tolist() == poses["joints"]

    film = pygltflib.GLTF2().load(EXPORTS / "a.poses.glb")
    assert film.scenes[0].extras["axes"] == str(arrays["axes_world"])
    assert film.scenes[0].extras["units"] == "m"
    assert film.scenes[0].extras["origin"] == str(arrays["origin_world"])
    assert "floor" in str(arrays["origin_world"])
    assert {node.extras.get("joint") for node in film.nodes} >= set(MP3D.joints)

    assert table()[0].keys() >= {f"{joint}_{axis}_m" for joint in MP3D.joints for axis in "xyz"}

    _, names, values, markers, *_ = (EXPORTS / "a.poses.person_0.trc").read_text().splitlines()
    assert values.split()[names.split().index("Units")] == "m"
    assert markers.split()[2:] == poses["joints"]
