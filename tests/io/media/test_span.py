import av
import numpy as np
import pytest
from PIL import Image

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.media.backgrounds import backgrounds
from mp3d_jax.io.media.decoding import Decoding
from mp3d_jax.io.media.reading import count_pictures, read_media
from mp3d_jax.io.media.span import Span
from mp3d_jax.io.media.video import Screen
from tests.fixtures.media import drifting, trim, write_video


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("span") / "a.mp4", drifting(50), key_every=10)


@pytest.fixture
def converted(monkeypatch):
    """The frames that were turned into RGB."""
    frames, show = [], Screen.show
    monkeypatch.setattr(Screen, "show", lambda self, f: frames.append(f) or show(self, f))
    return frames


@pytest.mark.parametrize(
    "values", [(-1.0,), (float("nan"),), (2.0, 2.0), (None, 0.0), (None, None, 0)]
)
def test_impossible_spans_are_refused(values):
    with pytest.raises(Mp3dError, match="; give"):
        Span(*values)


def test_the_start_is_in_and_the_end_is_out(clip, converted):
    span = Span(1.0, 1.36, 3)
    found = [(picture.index, picture.time) for picture in read_media([clip], span=span)]
    assert found == [(i, pytest.approx(i / 25)) for i in (25, 28, 31)]
    assert count_pictures([clip], span) == len(converted) == 3


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("uneven.mp4", {"ticks": [i + i // 3 for i in range(50)]}),
        ("trimmed.mp4", {}),
        ("open.mp4", {"tuning": {"x264-params": "open-gop=1"}}),
        ("refreshed.mp4", {"tuning": {"x264-params": "intra-refresh=1"}}),
        ("a.mov", {"codec": "libx265"}),
        ("a.webm", {"codec": "libvpx-vp9", "tuning": {"cpu-used": "8"}}),
        ("a.mkv", {}),
        ("a.ts", {}),
        ("a.avi", {}),
    ],
)
def test_a_span_is_a_slice_of_the_whole(tmp_path, name, how):
    path = write_video(tmp_path / name, drifting(50), key_every=10, **how)
    if name == "trimmed.mp4":
        path = trim(path, tmp_path / "b.mp4", 0.12)
    whole = list(read_media([path]))
    for first in (1, 18, 19, 20, 21, 32, 41):
        span = Span(whole[first].time, whole[first + 5].time, 2)
        pictures = read_media([path], span=span)
        for picture, expected in zip(pictures, whole[first : first + 5 : 2], strict=True):
            assert (picture.index, picture.time) == (expected.index, pytest.approx(expected.time))
            np.testing.assert_array_equal(picture.pixels, expected.pixels)


def test_decoding_begins_at_the_last_key_frame_before_the_start(clip):
    with av.open(str(clip)) as file:
        decoded = [index for index, *_ in Decoding(file, file.streams.video[0], 1.7)]
    assert decoded == [0, *range(40, 50)]


def test_damage_outside_the_range_does_not_matter(tmp_path):
    path = write_video(tmp_path / "a.mp4", drifting(50), options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[:-100])
    assert len(list(read_media([path], span=Span(end_s=0.4)))) == 10
    with pytest.raises(Mp3dError, match="cut short"):
        list(read_media([path], span=Span(0.4)))


@pytest.mark.parametrize(
    ("span", "cause"),
    [(Span(5.0), "from 5.0 s on: its last is at 1.960 s"), (Span(0.41, 0.43), "0.41 to 0.43 s")],
)
def test_a_range_without_a_frame_is_one_line(clip, span, cause):
    assert count_pictures([clip], span) == 0
    with pytest.raises(Mp3dError, match=f"a.mp4: has no frame [^\n]*{cause}"):
        list(read_media([clip], span=span))


def test_the_stride_thins_sequences_but_not_unrelated_photos(tmp_path):
    for i in range(5):
        Image.new("RGB", (8, 6)).save(tmp_path / f"{i}.png")
    span = Span(9.0, stride=2)
    assert len(list(read_media([tmp_path], span=span))) == count_pictures([tmp_path], span) == 5
    (tmp_path / "1.png").write_text("never opened")
    assert [p.index for p in read_media([tmp_path], span=span, sequence=True)] == [0, 2, 4]
    assert count_pictures([tmp_path], span, sequence=True) == 3


def test_backgrounds_are_the_same_frames_again(clip, make_frame, converted):
    pictures = list(read_media([clip], span=Span(1.2, stride=7)))
    shot = [make_frame(clip, picture.index, picture.time) for picture in pictures]
    *found, beyond = backgrounds([*shot, make_frame(clip, 99, 3.96)])
    np.testing.assert_array_equal(found, [picture.pixels for picture in pictures])
    assert beyond is None
    assert len(converted) == 2 * len(pictures) == 6
