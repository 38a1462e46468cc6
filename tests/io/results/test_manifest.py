import dataclasses
import hashlib
import json

import pytest

from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.io.results.manifest import MANIFEST
from mp3d_jax.scene import Scene


@pytest.fixture
def scene(make_frame):
    return lambda name: Scene(MP3D.joints, (make_frame(name),))


def files(folder):
    return {p.relative_to(folder).as_posix() for p in folder.rglob("*")} - {MANIFEST}


def test_a_new_result_removes_only_what_the_last_one_left_unchanged(tmp_path, scene):
    (first := scene("a.jpg")).save(tmp_path)
    first.export(tmp_path, "csv,npz,coco")
    (tmp_path / "exports/poses.csv").write_text("edited")
    (tmp_path / "exports/notes.txt").write_text("mine")
    everything = files(tmp_path)
    dataclasses.replace(scene("b.jpg"), partial=True).save(tmp_path, pictures=False)
    assert files(tmp_path) == everything

    (second := scene("b.jpg")).export(tmp_path, "npz")
    second.save(tmp_path, pictures=False)
    exports = {f"exports/{name}" for name in ("poses.csv", "notes.txt", "poses.npz")}
    assert files(tmp_path) == {"poses.json", "exports", *exports}


def test_an_earlier_picture_that_is_now_the_input_stays(tmp_path, scene):
    scene("a.jpg").save(tmp_path)
    scene(tmp_path / "pictures/a.poses.jpg").save(tmp_path, pictures=False)
    assert "pictures/a.poses.jpg" in files(tmp_path)


def test_a_list_reaches_nothing_outside_its_folder(tmp_path, scene):
    scene("a.jpg").save(other := tmp_path / "other", pictures=False)
    digest = hashlib.sha256((other / "poses.json").read_bytes()).hexdigest()
    (out := tmp_path / "out").mkdir()
    (out / "link").symlink_to(other)
    names = "../other/poses.json", str(other / "poses.json"), "link/poses.json", "\0", ""
    for text in json.dumps(dict.fromkeys(names, digest)), "[", "[1]":
        (out / MANIFEST).write_text(text)
        scene("b.jpg").save(out, pictures=False)
        assert files(other) == {"poses.json"}
