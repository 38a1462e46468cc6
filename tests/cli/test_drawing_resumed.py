"""A run that dies while it draws goes on with the next picture."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.io.media.video import read_video
from mp3d_jax.io.results import pictures
from mp3d_jax.io.results.manifest import MANIFEST
from tests.fixtures.clips import Blocks
from tests.fixtures.media import write_video


@pytest.fixture
def drawn(mp3d, estimator, monkeypatch):
    """The frames that were drawn, each as its own pixels. The tenth call crashes."""
    calls = []

    def draw(frame, pixels, *_):
        calls.append(frame)
        if len(calls) == 10:
            raise SystemExit(9)
        return Image.fromarray(pixels)

    monkeypatch.setitem(vars(estimator), "first_pass", Blocks())
    monkeypatch.setattr(pictures, "draw_picture", draw)
    monkeypatch.setattr(pictures, "_PIECE_FRAMES", 4)
    return calls


GREYS = [np.full((48, 64, 3), 20 + 15 * i, np.uint8) for i in range(13)]


@pytest.mark.parametrize(("option", "first"), [("", 8), ("--fov 50", 0)])
def test_a_video_goes_on_unless_its_result_has_changed(mp3d, drawn, option, first):
    write_video(Path("a.mp4"), GREYS)
    assert mp3d("predict a.mp4")[0] == 9
    assert mp3d(f"predict a.mp4 {option}")[:2] == (0, [])
    assert [frame.index for frame in drawn[10:]] == list(range(first, 13))
    ours, theirs = (
        [(time_s, pixels.mean() / 1000) for time_s, pixels in read_video(path)]
        for path in ("out/pictures/a.poses.mp4", "a.mp4")
    )
    np.testing.assert_allclose(ours, theirs, atol=0.004)
    assert {path.name for path in Path("out").iterdir()} == {MANIFEST, "poses.json", "pictures"}


def test_photos_go_on_from_the_first_that_is_missing(mp3d, drawn):
    Path("in").mkdir()
    for i, pixels in enumerate(GREYS):
        Image.fromarray(pixels).save(f"in/{i}.png")
    assert mp3d("predict in")[0] == 9
    Path("out/pictures/2.poses.jpg").unlink()
    Path("out", MANIFEST).unlink()  # As after SIGKILL.
    assert mp3d("predict in")[0] == 0
    assert [frame.source for frame in drawn[10:]] == [f"in/{i}.png" for i in (2, 9, 10, 11, 12)]
    listed = json.loads(Path("out", MANIFEST).read_text())
    assert set(listed) == {f"pictures/{i}.poses.jpg" for i in range(13)}
