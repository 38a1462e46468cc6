"""Interrupts, full disks and limits. A script stands in for the 2D networks."""

import errno
import json
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.geometry.people import People
from mp3d_jax.io.media.backgrounds import backgrounds
from mp3d_jax.io.results.manifest import MANIFEST
from mp3d_jax.io.results.poses_json import read_scene
from tests.fixtures.people import in_camera, keypoint_file


@pytest.fixture
def photos(mp3d, estimator, monkeypatch):
    """Six photos. The script does `actions[i]` as it looks at photo i."""
    Path("photos").mkdir()
    for i in range(6):
        Image.new("RGB", (64, 48)).save(f"photos/{i}.png")
    actions = {}

    def find(images, _):
        for i, _ in enumerate(images):
            crowded = bool(actions.pop(i, bool)())
            nobody = np.zeros((0, 4)), np.zeros(0), np.zeros((0, 22, 2)), np.zeros((0, 22))
            yield People.unpadded(*nobody, overflow=np.array(crowded))

    find.skeleton = estimator.skeleton
    monkeypatch.setitem(vars(estimator), "first_pass", find)
    return actions


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def files():
    paths = (p for p in Path("out").rglob("*") if p.is_file() and p.name != MANIFEST)
    paths = (p for p in paths if p.parent.name != ".mp3d-journal")
    return {p.relative_to("out").as_posix() for p in paths}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_finished_photos(mp3d, photos, number):
    photos[2] = lambda: signal.raise_signal(number)
    handler = signal.getsignal(number)
    status, [message], poses = mp3d("predict photos")
    assert status == 128 + number
    assert "interrupted" in message
    assert [frame["source"] for frame in poses["frames"]] == [f"photos/{i}.png" for i in range(3)]
    assert (files(), poses["partial"]) == ({"poses.json"}, True)
    assert signal.getsignal(number) == handler

    photos[3] = ctrl_c  # Only three are left to look at.
    status, _, poses = mp3d("predict photos --no-pictures")
    assert (status, len(poses["frames"]), "partial" in poses) == (0, 6, False)
    assert not Path("out/.mp3d-journal").exists()


def test_an_interrupted_run_leaves_an_earlier_result_alone(mp3d, photos):
    *_, earlier = mp3d("predict photos --no-pictures --export csv")
    photos[1] = ctrl_c
    assert mp3d("predict photos")[::2] == (130, earlier)
    assert len(read_scene("out/poses.interrupted.json").frames) == 2
    assert files() == {"poses.json", "poses.interrupted.json", "exports/poses.csv"}
    assert "partial" not in mp3d("predict photos --no-pictures")[2]
    assert files() == {"poses.json"}


def test_turned_footage_stays_turned(mp3d, photos):
    pixels = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)
    Image.fromarray(pixels).save("a.png")
    lens = "--intrinsics 50 55 30 25 --no-pictures"
    assert mp3d(f"predict a.png --rotate 90 {lens}")[:2] == (0, [])
    text = Path("out/poses.json").read_text()
    Path("first.json").write_text(text.replace('"shot": 0', '"shot": 3'))
    assert mp3d(f"lift first.json {lens}")[:2] == (0, [])
    [frame] = read_scene("out/poses.json").frames
    assert (frame.shot, frame.camera.width, frame.camera.fx, frame.camera.cx) == (3, 48, 55, 22)
    np.testing.assert_array_equal(*backgrounds([frame]), np.rot90(pixels, -1))


@pytest.mark.parametrize(("at", "times"), [(0, 1), (3, 2)])
def test_an_interrupt_aborts_before_any_work_or_when_repeated(mp3d, photos, at, times):
    photos[at] = lambda: [ctrl_c() for _ in range(times)]
    assert mp3d("predict photos")[::2] == (130, None)


def test_an_interrupt_while_drawing_leaves_only_whole_files(mp3d, photos, monkeypatch):
    save = Image.Image.save

    def interrupted(image, path, *arguments, **options):
        save(image, path, *arguments, **options)
        if len(files()) == 4:
            ctrl_c()

    monkeypatch.setattr(Image.Image, "save", interrupted)
    status, _, poses = mp3d("predict photos")
    assert (status, len(poses["frames"])) == (130, 6)
    assert files() == {"poses.json", "pictures/0.poses.jpg", "pictures/1.poses.jpg"}


def test_a_full_disk_loses_neither_the_new_result_nor_the_old(mp3d, photos, monkeypatch, tmp_path):
    *_, earlier = mp3d("predict photos/0.png --no-pictures")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "elsewhere"))
    opened = Path.open

    def full(path, mode="r", *arguments, **options):
        file = opened(path, mode, *arguments, **options)
        if "w" in mode and path.parts[0] == "out":
            file.close()
            raise OSError(errno.ENOSPC, "No space left on device")
        return file

    monkeypatch.setattr(Path, "open", full)
    status, [error], poses = mp3d("predict photos")
    assert (status, poses, files()) == (1, earlier, {"poses.json"})
    [rescued] = (tmp_path / "elsewhere").glob("*/poses.json")
    assert "No space" in error
    assert str(rescued) in error
    assert len(read_scene(rescued).frames) == 6


def test_a_crowd_that_may_be_cut_short_is_named(mp3d, photos):
    photos[4] = lambda: True
    status, [warning], _ = mp3d("predict photos --no-pictures")
    assert status == 0
    assert "4.png" in warning
    assert "crowd" in warning


def test_too_many_people_are_refused(mp3d):
    document = keypoint_file([[in_camera(0, 4)]], (900, 900, 639.5, 359.5))
    document["annotations"] *= 1001
    Path("crowd.json").write_text(json.dumps(document))
    status, [error], poses = mp3d("lift crowd.json")
    assert (status, poses) == (1, None)
    assert "1001 people" in error


def test_a_huge_file_is_refused_unread(mp3d):
    with Path("huge.json").open("wb") as file:
        file.truncate(5 * 10**9)
    status, [error], _ = mp3d("lift huge.json")
    Path("huge.json").unlink()
    assert status == 1
    assert "5.0 GB" in error
