from fractions import Fraction

import numpy as np
import pytest

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.media import count_pictures, read_media


def assert_shows(picture, image):
    assert picture.pixels.shape == image.shape
    assert np.abs(picture.pixels.astype(int) - image).mean() < 8


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_rotation_tags(tmp_path, write_video, quarters, turns, mirrored):
    stored = np.rot90(quarters[:, ::-1] if mirrored else quarters, -turns)
    path = write_video(
        tmp_path / "a.mov",
        [stored] * 2,
        setup=lambda stream: stream.set_display_rotation(90 * turns, hflip=mirrored),
    )
    for picture in read_media([path]):
        assert_shows(picture, quarters)


def test_10_bit_and_odd_sizes(tmp_path, write_video, quarters):
    image = quarters[:63, :95]
    [picture] = read_media([write_video(tmp_path / "a.mkv", [image], pix_fmt="yuv444p10le")])
    assert_shows(picture, image)


def test_non_square_pixels_are_stretched(tmp_path, write_video, quarters):
    def setup(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    [picture] = read_media([write_video(tmp_path / "a.mp4", [quarters[:, ::2]], setup=setup)])
    assert_shows(picture, quarters)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts", "flv"])
def test_times_are_the_files_own_from_zero(tmp_path, write_video, quarters, suffix):
    path = write_video(tmp_path / f"a.{suffix}", [quarters] * 5, [50, 51, 52, 60, 75])
    times = [picture.time for picture in read_media([path])]
    assert times == pytest.approx([0, 0.04, 0.08, 0.4, 1.0])


@pytest.mark.parametrize("suffix", ["avi", "h264"])
def test_files_without_times_run_at_their_rate(tmp_path, write_video, quarters, suffix):
    path = write_video(tmp_path / f"a.{suffix}", [quarters] * 12)
    assert [p.time for p in read_media([path])] == pytest.approx(np.arange(12) / 25)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_damaged_tail_keeps_the_earlier_frames(tmp_path, write_video, capfd, suffix):
    images = np.random.default_rng(0).integers(0, 255, (40, 48, 64, 3), np.uint8)
    options = {"movflags": "faststart"} if suffix == "mp4" else None
    path = write_video(tmp_path / f"a.{suffix}", images, options=options)
    whole = list(read_media([path]))
    assert count_pictures([path]) == len(whole) == 40
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])

    errors = []
    kept = list(read_media([path], on_error=errors.append))
    assert 15 < len(kept) < 30
    for picture in kept:
        np.testing.assert_array_equal(picture.pixels, whole[picture.index].pixels)
    [error] = errors
    assert f"only {len(kept)} of about 40 frames" in str(error)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("content", [b"", b"not a video"])
def test_other_content_is_an_error(tmp_path, content):
    pytest.importorskip("av")
    (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(Mp3dError, match=r"a\.mp4: is damaged, or not a video"):
        list(read_media([tmp_path]))


def test_a_real_clip(shared_data):
    path = shared_data / "video" / "two_views" / "cam01.mp4"
    frames = [(picture.time, picture.pixels.shape) for picture in read_media([path])]
    assert frames == [
        (pytest.approx(i / 60, abs=1e-3), (1920, 1088, 3)) for i in range(count_pictures([path]))
    ]


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_sound_that_outlasts_the_video_is_not_damage(tmp_path, quarters, suffix):
    av = pytest.importorskip("av")
    with av.open(str(tmp_path / f"a.{suffix}"), "w") as file:
        video = file.add_stream("libx264", rate=25, width=96, height=64)
        audio = file.add_stream("aac", rate=8000, layout="mono")
        for _ in range(5):
            file.mux(video.encode(av.VideoFrame.from_ndarray(quarters, "rgb24")))
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 16_000), np.float32), "fltp", "mono")
        sound.sample_rate, sound.pts = 8000, 0
        file.mux([*video.encode(), *audio.encode(sound), *audio.encode()])
    assert len(list(read_media([tmp_path]))) == 5
