"""Following, cuts, zooms, streams and the journal, on blocks that stand in for people."""

import copy
import itertools
import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mp3d_jax import Mp3dError
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.inference.following import Follower
from mp3d_jax.io.results.poses_json import frame_line
from tests.fixtures.clips import Blocks, FollowedBlocks, view, wall, with_people
from tests.fixtures.media import write_video

A, B = wall(0), wall(1)
STILL = view(A)


def box(x, height=90):
    return np.array([x, 150 - height, x + 0.29 * height, 150])


def walking(count, background=STILL, newcomer=None):
    return [
        with_people(background, [box(20 + 2 * i), box(270) if newcomer and i in newcomer else None])
        for i in range(count)
    ]


def ids(frames):
    return [sorted(person.id for person in frame.people) for frame in frames]


def depths(frames):
    return np.array([frame.people[0].joints_camera[:, 2].mean() for frame in frames])


@pytest.fixture
def blocks(estimator):
    def make(followed=True, **options):
        ours = copy.copy(estimator)
        ours.first_pass = Blocks()
        ours.networks = FollowedBlocks(**options)
        ours._footage()._follower = Follower(ours.networks) if followed else None
        return ours

    return make


@pytest.fixture(params=["predict", "stream"])
def run(request):
    if request.param == "stream":
        return lambda ours, frames, **options: list(ours.stream(frames, **options))
    return lambda ours, frames, **options: ours.predict(frames, sequence=True, **options).frames


def test_the_detector_runs_on_key_frames_and_for_a_newcomer(blocks, run):
    frames = run(ours := blocks(), walking(36, newcomer=range(17, 36)))
    assert ids(frames) == [[0]] * 17 + [[0, 1]] * 19
    assert ours.networks.detections == 4
    walker = [min(frame.people, key=lambda p: p.id).box for frame in frames]
    np.testing.assert_allclose(walker, [box(20 + 2 * i) for i in range(36)], atol=2.5)


def test_someone_whom_the_detector_misses_stays_until_they_are_gone(blocks, run):
    ours = blocks(missed=lambda pixels: (1,) * int(pixels[100, 21, 0] != 255))
    assert ids(run(ours, walking(36, newcomer=range(30)))) == [[0, 1]] * 30 + [[0]] * 6


def test_a_newcomer_is_followed_back_to_their_first_frame(blocks):
    ours = blocks(missed=lambda pixels: (1,) * int(pixels[100, 92, 0] != 255))  # Until frame 24.
    frames = ours.predict(walking(30, newcomer=range(15, 30)), sequence=True).frames
    assert ids(frames) == [[0]] * 15 + [[0, 1]] * 15


@pytest.mark.parametrize(
    ("there", "listed"), [([5, 6], []), ([18, 19], [18, 19]), ([3, 4, 5, 9, 10], [3, 4, 5, 9, 10])]
)
def test_a_flicker_gets_no_id_and_a_gap_stays_a_gap(blocks, there, listed):
    frames = blocks().predict(walking(20, newcomer=there), sequence=True).frames
    assert ids(frames) == [[0, 1] if i in listed else [0] for i in range(20)]


@pytest.mark.parametrize(("score", "listed"), [(0.45, [0]), (0.6, [0, 1])])
def test_clutter_that_the_joints_never_bear_out_gets_no_id(blocks, score, listed):
    ours = blocks()

    def scored(boxes):
        people = Blocks()._people(boxes)
        return people.replace(score=np.where(people.box[:, 0] > 200, score, 0.8).astype("f4"))

    ours.networks._people = scored
    assert ids(ours.predict(walking(20, newcomer=range(20)), sequence=True).frames) == [listed] * 20


@pytest.mark.parametrize("followed", [True, False])
def test_a_cut_starts_a_shot_with_its_own_ids_and_lens(blocks, run, followed):
    frames = run(blocks(followed), walking(8) + walking(8, view(B), range(8)))
    assert [(f.index, f.shot) for f in frames] == [(i, i // 8) for i in range(16)]
    assert ids(frames) == [[0]] * 8 + [[1, 2]] * 8
    assert frames[7].camera.fx != frames[8].camera.fx


def test_later_shots_have_pictures_of_their_own(blocks, tmp_path):
    path = write_video(tmp_path / "a.mp4", walking(6) + walking(6, view(B)))
    blocks().predict(path).save(tmp_path)
    names = sorted(path.name for path in (tmp_path / "pictures").iterdir())
    assert names == ["a.poses.mp4", "a.poses.shot_1.mp4"]


def test_a_long_sequence_is_drawn_as_a_video(blocks, tmp_path, monkeypatch):
    monkeypatch.setattr("mp3d_jax.io.results.pictures.MOST_FRAME_FILES", 6)
    blocks().predict(walking(5) + walking(5, view(B)), sequence=True).save(tmp_path)
    assert [path.suffix for path in (tmp_path / "pictures").iterdir()] == [".mp4"] * 2


ZOOMS = np.r_[1, 1, np.geomspace(1, 2, 24), 2, 2]


def zooming():
    middle = np.array([160, 90] * 2)
    return [with_people(view(A, zoom=z), [middle + z * np.r_[-12, -40, 12, 40]]) for z in ZOOMS]


@pytest.mark.filterwarnings("ignore:.*the camera zooms")
def test_people_stay_where_they_are_through_a_zoom(blocks, run):
    frames = run(blocks(), zooming(), fov=60.0)
    np.testing.assert_allclose([f.camera.fx for f in frames], 277.1 * ZOOMS, rtol=0.055)
    np.testing.assert_allclose(depths(frames), depths(frames)[0], rtol=0.07)
    np.testing.assert_allclose(frames[-1].people[0].box, [136, 10, 184, 170], atol=5)


def test_a_saved_zoom_is_one_shot_and_lifts_to_the_same(blocks, estimator, tmp_path):
    with pytest.warns(UserWarning, match="zooms from frame 3"):
        (scene := blocks().predict(zooming(), sequence=True, fov=60.0)).save(
            tmp_path, pictures=False
        )
        again = estimator.lift(tmp_path / "poses.json")
    np.testing.assert_allclose([f.zoom for f in again.frames], ZOOMS, rtol=0.015)
    np.testing.assert_allclose(depths(again.frames), depths(scene.frames), rtol=1e-3)


def test_a_stream_gives_each_frame_before_it_asks_for_the_next(blocks):
    asked = []
    source = (asked.append(i) or pixels for i, pixels in enumerate(walking(20)))
    frames = []
    for frame in blocks().stream(source, fps=10.0):
        assert asked[-1] == frame.index == round(10 * frame.time)
        frames.append(frame)
    assert {f.camera.focal_source for f in frames} == {"estimated"}
    assert frames[-1].camera.focal_sd < 0.85 * frames[0].camera.focal_sd
    assert all(frame.pixels is None for frame in frames)


def test_one_frame_s_looks_do_not_seat_someone_who_stands_in_a_stream(blocks):
    ours, count = blocks(followed=False), itertools.count()
    legs = MP3D.indices("left_knee", "right_knee", "left_ankle", "right_ankle")

    def behind_a_desk(boxes):
        people = Blocks()._people(boxes)
        people.confidence[:, legs] = 0
        sitting = 5 if next(count) == 10 else -3
        return people.replace(posture_log_odds=np.array([[0, sitting, -5]], "f4"))

    ours.first_pass._people = behind_a_desk
    frame = list(ours.stream(walking(11), fov=60.0, smooth="off"))[10]
    hip, knee = frame.people[0].joints_camera[MP3D.indices("left_hip", "left_knee")]
    assert (knee - hip)[1] > 0.9 * np.linalg.norm(knee - hip)


def test_a_stream_refuses_a_bad_rate_at_once(estimator):
    with pytest.raises(Mp3dError, match="fps is 0"):
        estimator.stream([], fps=0.0)


class Killed(BaseException):
    pass


def killed_after(count):
    ticks = iter(range(count - 1))

    def progress():
        if next(ticks, None) is None:
            raise Killed

    return progress


@pytest.fixture(params=["video", "sequence", "photos"])
def job(request, tmp_path, monkeypatch):
    """With someone whom the detector misses after the first frame, and a cut."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mp3d_jax.inference.journal._EVERY_S", 0)
    monkeypatch.setattr("mp3d_jax.io.stored.MOST_IN_MEMORY", 10)
    frames = walking(28, newcomer=range(28)) + walking(12, view(B))
    if request.param == "video":
        return {"inputs": write_video(Path("a.mp4"), frames, key_every=10)}
    Path("in").mkdir()
    for i, pixels in enumerate(frames):
        Image.fromarray(pixels).save(f"in/{i}.bmp")
    return {"inputs": "in", "sequence": request.param == "sequence"}


@pytest.mark.filterwarnings("ignore:.*look like the frames")
def test_a_killed_run_goes_on_to_the_same_result(blocks, job, monkeypatch):
    ours, looked = blocks(missed=lambda pixels: (1,) * int(pixels[100, 21, 0] < 220)), []
    expected = list(map(frame_line, ours.predict(**job).frames))
    with pytest.raises(Killed):
        ours.predict(**job, journal="log", progress=killed_after(26))
    with Path("log/found.jsonl").open("a") as lines:
        lines.write('\n["torn", {"ty')
    people = Blocks._blocks
    monkeypatch.setattr(Blocks, "_blocks", lambda *a: looked.append(id(a[1])) or people(*a))
    resumed = ours.predict(**job, journal="log").frames
    assert list(map(frame_line, resumed)) == expected
    assert 10 < len(looked) < 30
    assert len(json.loads(expected[26])["people"]) == 2
    looked.clear()
    assert list(map(frame_line, ours.predict(**job, journal="log").frames)) == expected
    assert not looked


def test_work_on_other_files_or_options_is_not_reused(blocks, tmp_path):
    ours, path, log = blocks(), tmp_path / "a.bmp", tmp_path / "log"
    Image.fromarray(walking(1)[0]).save(path)
    assert ids(ours.predict(path, journal=log).frames) == [[0]]
    assert ours.predict(path, journal=log, rotate=90).frames[0].camera.width == 180
    before = path.stat()
    Image.fromarray(STILL).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ids(ours.predict(path, journal=log).frames) == [[]]
