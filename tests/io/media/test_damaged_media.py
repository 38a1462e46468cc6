"""Whatever the bytes, a reader gives pictures or our own error, and prints nothing."""

import io
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.media.photos import read_photo
from mp3d_jax.io.media.reading import count_pictures, read_media
from mp3d_jax.io.media.span import Span
from tests.fixtures.media import drifting, exif_bytes, write_video

pytestmark = pytest.mark.filterwarnings("error")
each_example_overwrites = settings(
    max_examples=int(os.environ.get("MP3D_FUZZ_EXAMPLES", 25)),
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
[IMAGE] = drifting(1)
CAMERA = {"FocalLength": 54.0, "FocalPlaneXResolution": 1000.0, "FocalPlaneResolutionUnit": 3}
EXIF = exif_bytes(CAMERA | {"ExifImageWidth": 3600, "ExifImageHeight": 2400}, Orientation=1)


@st.composite
def damaged(draw, data):
    """A few bytes are overwritten, often among the headers at either end, and it may be cut."""
    data, last = bytearray(data), len(data) - 1
    places = st.integers(0, last) | st.integers(0, min(last, 400))
    places |= st.integers(max(last - 800, 0), last)
    patches = st.binary(min_size=1, max_size=4) | st.sampled_from([bytes(4), b"\xff" * 4])
    for at, patch in draw(st.lists(st.tuples(places, patches), min_size=1, max_size=4)):
        data[at : at + len(patch)] = patch
    return bytes(data[: draw(st.none() | st.none() | places)])


def assert_read_or_refused(path, capfd, span):
    errors = []
    count_pictures([path], span)
    pictures = list(read_media([path], on_error=errors.append, span=span))
    assert pictures or errors
    assert all(picture.pixels.shape[2:] == (3,) for picture in pictures)
    assert all(isinstance(error, Mp3dError) and str(error).isprintable() for error in errors)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("kind", "options"),
    [(kind, {}) for kind in ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF")]
    + [("TIFF", {"compression": how}) for how in ("tiff_lzw", "tiff_adobe_deflate", "jpeg")],
)
def test_damaged_photos(tmp_path, capfd, kind, options):
    Image.fromarray(IMAGE).save(file := io.BytesIO(), kind, **(options or {"exif": EXIF}))

    @each_example_overwrites
    @given(damaged(file.getvalue()))
    def check(data):
        (tmp_path / "a.jpg").write_bytes(data)
        assert_read_or_refused(tmp_path / "a.jpg", capfd, Span())

    check()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@each_example_overwrites
@given(tags=damaged(EXIF[6:]))
def test_damaged_exif_costs_no_photo(tmp_path, capfd, suffix, tags):
    Image.fromarray(IMAGE).save(tmp_path / f"a.{suffix}", exif=EXIF[:6] + tags)
    pixels, focal = read_photo(str(tmp_path / f"a.{suffix}"))
    assert pixels.size == IMAGE.size
    assert focal is None or 0 < focal.px < np.inf
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [(suffix, "libx264") for suffix in ("mp4", "mkv", "ts", "flv")]
    + [("mov", "libx265"), ("avi", "mpeg4"), ("webm", "libvpx")],
)
def test_damaged_videos(tmp_path, capfd, suffix, codec):
    path = write_video(tmp_path / f"a.{suffix}", drifting(12), codec=codec, key_every=4)

    @each_example_overwrites
    @given(damaged(path.read_bytes()), st.sampled_from([Span(), Span(0.35, stride=2)]))
    def check(data, span):
        path.write_bytes(data)
        assert_read_or_refused(path, capfd, span)

    check()
