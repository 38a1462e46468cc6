import json
import os
import sys

import pytest

from mp3d_jax.cli import main
from tests.fixtures.clips import Blocks, view, wall, with_people
from tests.fixtures.media import write_video


@pytest.fixture
def clip(mp3d, estimator, monkeypatch, tmp_path):
    monkeypatch.setitem(vars(estimator), "first_pass", Blocks())
    return write_video(tmp_path / "a.mkv", [with_people(view(wall(0)), [[50, 40, 76, 130]])] * 6)


@pytest.mark.parametrize("source", ["a.mkv", "-"])
def test_each_frame_of_a_file_or_a_pipe_is_a_line(mp3d, clip, capfd, source):
    [saved, *_] = mp3d("predict a.mkv --no-pictures --fov 70")[2]["frames"]
    (reader, writer), stdin = os.pipe(), os.dup(0)
    os.write(writer, clip.read_bytes())
    os.close(writer)
    os.dup2(reader, 0)
    try:
        main(["stream", source, "--fov", "70"])
    finally:
        os.dup2(stdin, 0)
    out, err = capfd.readouterr()
    frames = list(map(json.loads, out.splitlines()))
    assert ([frame["index"] for frame in frames], err) == (list(range(6)), "")
    assert frames[-1].keys() == saved.keys()
    [person], [expected] = frames[-1]["people"], saved["people"]
    assert person.keys() == expected.keys()
    assert person["joints_camera"][0] == pytest.approx(expected["joints_camera"][0], rel=0.03)


def test_it_ends_quietly_when_its_reader_closes(clip, capfd, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", closed)
        main(["stream", "a.mkv"])
    assert capfd.readouterr().err == ""
