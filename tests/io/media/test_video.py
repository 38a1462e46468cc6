from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.media.mp4 import write_mp4
from mp3d_jax.io.media.reading import count_pictures, read_media
from mp3d_jax.io.media.video import read_video
from tests.fixtures.media import difference, drifting, hdr_frame, trim


def assert_shows(picture, image):
    assert difference(picture.pixels, image) < 8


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


@pytest.mark.parametrize("content", [b"\0" * 99, b"not a video"])
def test_other_content_is_an_error(tmp_path, content):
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
    with av.open(str(tmp_path / f"a.{suffix}"), "w") as file:
        video = file.add_stream("libx264", rate=25, width=96, height=64)
        audio = file.add_stream("aac", rate=8000, layout="mono")
        for _ in range(5):
            file.mux(video.encode(av.VideoFrame.from_ndarray(quarters, "rgb24")))
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 16_000), np.float32), "fltp", "mono")
        sound.sample_rate, sound.pts = 8000, 0
        file.mux([*video.encode(), *audio.encode(sound), *audio.encode()])
    assert len(list(read_media([tmp_path]))) == 5


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("tag", "red", "blue"), [(6, 0.299, 0.114), (1, 0.2126, 0.0722), (9, 0.2627, 0.0593)]
)
def test_colour_matrices_and_ranges(tmp_path, write_video, quarters, tag, red, blue, full_range):
    r, g, b = quarters.transpose(2, 0, 1) / 255
    y = red * r + (1 - red - blue) * g + blue * b
    black, luma, chroma = (0, 255, 255) if full_range else (16, 219, 224)
    u, v = (b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)
    planes = np.rint([black + luma * y, 128 + chroma * u, 128 + chroma * v]).astype(np.uint8)
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
    frame.colorspace, frame.color_range = tag, 1 + full_range
    [picture] = read_media([write_video(tmp_path / "a.mp4", [frame])])
    assert difference(picture.pixels, quarters) < 1.5


@pytest.mark.parametrize("transfer", ["pq", "hlg"])
def test_hdr_hevc_is_shown_like_its_sdr_original(tmp_path, write_video, sample, transfer):
    image = np.asarray(Image.open(sample).reduce(4))
    frames, tuning = [hdr_frame(image, transfer)], {"crf": "10", "tune": "zerolatency"}
    path = write_video(tmp_path / "a.mov", frames, codec="libx265", tuning=tuning)
    [picture] = read_media([path])
    with av.open(str(path)) as file:
        washed_out = next(file.decode(video=0)).to_ndarray(format="rgb24")
    assert difference(picture.pixels, image) < 5 < 15 < difference(washed_out, image)


def test_an_edit_list_hides_the_frames_that_were_trimmed(tmp_path, write_video):
    whole = list(read_media([write_video(tmp_path / "a.mp4", drifting(20))]))
    path = trim(tmp_path / "a.mp4", tmp_path / "b.mp4", 0.28)
    trimmed = list(read_media([path]))
    assert [p.time for p in trimmed] == pytest.approx(np.arange(13) / 25)
    assert [p.index for p in trimmed] == list(range(count_pictures([path])))
    np.testing.assert_array_equal(trimmed[0].pixels, whole[7].pixels)


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_reading_goes_on_after_damage_in_the_middle(tmp_path, write_video, capfd, codec):
    path = write_video(tmp_path / "a.mp4", drifting(40), codec=codec, key_every=10)
    whole = list(read_media([path]))
    with av.open(str(path)) as file:
        packet = list(file.demux())[14]
    with path.open("r+b") as file:
        file.seek(packet.pos)
        file.write(b"\xff" * packet.size)

    errors = []
    kept = list(read_media([path], on_error=errors.append))
    assert {*range(10), *range(20, 40)} <= {p.index for p in kept} < set(range(40))
    for picture in kept:
        assert picture.time == whole[picture.index].time
        np.testing.assert_array_equal(picture.pixels, whole[picture.index].pixels)
    [error] = errors
    assert f"only {len(kept)} of about 40 frames" in str(error)
    with pytest.raises(Mp3dError, match="is damaged at frame 1"):
        list(read_video(str(path)))
    assert capfd.readouterr().err == ""


def test_a_change_of_resolution_is_scaled_and_one_of_shape_refused(tmp_path, write_video, quarters):
    images = quarters, quarters[::2, ::2], quarters[:32]
    parts = [write_video(tmp_path / "a.h264", [image] * 2).read_bytes() for image in images]
    (tmp_path / "a.h264").write_bytes(b"".join(parts))
    errors = []
    pictures = list(read_media([tmp_path], on_error=errors.append))
    assert len(pictures) == 4
    assert difference(pictures[-1].pixels, quarters) < 12
    assert "changes its shape to 96x32 at 0.16 s" in str(errors[0])


def test_a_recording_that_was_cut_off_is_named_as_such(tmp_path, write_video):
    data = write_video(tmp_path / "a.mp4", drifting(5)).read_bytes()
    (tmp_path / "a.mp4").write_bytes(data[: data.index(b"moov") - 4])
    with pytest.raises(Mp3dError, match="index is missing"):
        list(read_media([tmp_path]))


@pytest.mark.parametrize("cover", [False, True])
def test_sound_is_no_video_even_with_a_cover(tmp_path, quarters, cover):
    with av.open(str(tmp_path / "a.mp4"), "w") as file:
        audio = file.add_stream("aac", rate=8000, layout="mono")
        if cover:
            art = file.add_stream("png", width=96, height=64, pix_fmt="rgb24")
            art.disposition = av.stream.Disposition.attached_pic
            file.mux([*art.encode(av.VideoFrame.from_ndarray(quarters, "rgb24")), *art.encode()])
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 2048), np.float32), "fltp", "mono")
        sound.sample_rate, sound.pts = 8000, 0
        file.mux([*audio.encode(sound), *audio.encode()])
    with av.open(str(tmp_path / "a.mp4")) as file:
        assert len(file.streams.video) == cover
    with pytest.raises(Mp3dError, match="holds no video, only sound"):
        list(read_media([tmp_path]))


def test_a_playlist_leads_to_no_other_file(tmp_path, write_video):
    write_video(tmp_path / "other.ts", drifting(3))
    playlists = {
        "a.mp4": "ffconcat version 1.0\nfile other.ts\n",
        "a.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
    }
    for name, text in playlists.items():
        (tmp_path / name).write_text(text)
        with av.open(str(tmp_path / name)) as unguarded:
            assert len(list(unguarded.decode(video=0))) == 3
        with pytest.raises(Mp3dError, match="not a video"):
            list(read_video(str(tmp_path / name)))


def test_huge_frames_are_refused_by_the_header(tmp_path):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W12000 H9000 F25:1 C420jpeg\nFRAME\n")
    with pytest.raises(Mp3dError, match="12000x9000, over 100 megapixels"):
        list(read_media([tmp_path]))


def test_a_written_video_starts_at_once_and_states_its_colours(tmp_path, quarters):
    write_mp4(tmp_path / "a.mp4", [60.0, 60.2, 60.4, 61.0], [Image.fromarray(quarters)] * 4)
    with av.open(str(tmp_path / "a.mp4")) as file:
        assert file.duration / 1e6 == pytest.approx(1.2)
        frames = list(file.decode(video=0))
    assert [frame.time for frame in frames] == pytest.approx([0, 0.2, 0.4, 1.0])
    assert (frames[0].colorspace, frames[0].color_primaries, frames[0].color_trc) == (1, 1, 1)
    assert difference(frames[0].to_ndarray(format="rgb24"), quarters) < 4


def test_transport_streams_that_were_joined_or_whose_clock_wraps_are_sound(tmp_path, write_video):
    data = write_video(tmp_path / "a.mts", drifting(20), key_every=5).read_bytes()
    (tmp_path / "a.mts").write_bytes(data + data)
    write_video(tmp_path / "b.mts", drifting(40), options={"output_ts_offset": "95443"})
    for name in "a.mts", "b.mts":
        assert [p.index for p in read_media([tmp_path / name])] == list(range(40))
    (tmp_path / "a.mts").write_bytes(data[: 192 * 8] + data[192 * 9 :])
    with pytest.raises(Mp3dError, match="damaged"):
        list(read_media([tmp_path / "a.mts"]))


def test_an_iphones_lens_tag_is_an_estimate(tmp_path, write_video, quarters):
    def tag(stream):
        stream.container.metadata["com.apple.quicktime.camera.focal_length.35mm_equivalent"] = "26"

    options = {"movflags": "use_metadata_tags"}
    write_video(tmp_path / "a.mov", [quarters[:54]], setup=tag, options=options)
    write_video(tmp_path / "b.mov", [quarters[:54]])
    tagged, plain = (picture.focal for picture in read_media([tmp_path]))
    # 96 pixels span a 4:3 sensor, whose 35 mm equivalent is 34.6 mm wide.
    assert (tagged.px, tagged.ambiguous, plain) == (pytest.approx(26 / 34.6 * 96, 1e-3), True, None)
