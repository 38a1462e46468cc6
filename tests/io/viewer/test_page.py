"""What the file holds. No browser is needed."""

import base64
import io
import json
import tracemalloc
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from mp3d_jax.io.viewer.labels import short_names
from mp3d_jax.io.viewer.packing import image_side_px, packed_image


def records(path, kind):
    found = []

    class Reader(HTMLParser):
        def handle_data(self, data):
            if f'data-kind="{kind}"' in (self.get_starttag_text() or "") and data.strip():
                found.append(json.loads(data))

    Reader().feed(path.read_text(encoding="utf-8"))
    return found


def decoded(webp):
    return Image.open(io.BytesIO(base64.b64decode(webp)))


@pytest.mark.parametrize(
    "names",
    [
        {"/home/ann/trip/a.jpg": "a.jpg", "/home/ann/trip/b.jpg": "b.jpg"},
        {"/home/ann/1/a.jpg": "1/a.jpg", "/home/ann/2/a.jpg": "2/a.jpg", "/home/b.jpg": "b.jpg"},
        {r"C:\Users\Ann\x\a.jpg": "x/a.jpg", "a.jpg": "a.jpg"},
        {"/home/ann/a.jpg": "a.jpg", "home/ann/a.jpg": "a.jpg"},
        {"gpj.\u202eexe": "gpj.\ufffdexe", "caf\udce9\n.jpg": "caf\ufffd\ufffd.jpg", "": "image"},
        {name: name for name in ("写真.png", "می\u200cروم.jpg", "9.41\u202fAM.png")},
    ],
)
def test_names_are_the_shortest_that_differ(names):
    assert short_names(names) == names


@given(st.sets(st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map("/".join)))
def test_different_files_get_different_names_without_their_common_folder(paths):
    names = short_names(f"/home/ann/photos/{path}" for path in paths).values()
    assert len(set(names)) == len(paths)
    assert not any("ann" in name for name in names)


def test_no_folder_and_no_exif_gets_in(tmp_path, write, make_frame, quarters):
    photo, exif = tmp_path / "private-folder" / "a.jpg", Image.Exif()
    photo.parent.mkdir()
    exif[ExifTags.Base.Artist] = "Ann Onymous"
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitude] = (48.0, 51.0, 29.0)
    Image.fromarray(quarters).save(photo, exif=exif)

    path = write([make_frame(photo)])
    text = path.read_text(encoding="utf-8")
    assert "private-folder" not in text and tmp_path.name not in text
    [record] = records(path, "image")
    image = decoded(record["webp"])
    assert not image.getexif() and b"Onymous" not in base64.b64decode(record["webp"])
    assert np.abs(np.asarray(image, float) - quarters).mean() < 8


def test_the_page_carries_its_policy_and_the_licence(write):
    text = write([]).read_text(encoding="utf-8")
    policy = text.partition('"Content-Security-Policy" content="')[2].partition('"')[0]
    assert policy.startswith("default-src 'none';") and "unsafe" not in policy
    assert "three.js authors" in text and "Permission is hereby granted" in text


def test_images_shrink_with_their_number():
    assert decoded(packed_image(np.zeros((1000, 3000, 3), np.uint8), 600)).size == (600, 200)
    sides = [image_side_px(count, count) for count in (1, 30, 3000, 30_000)]
    assert sides == [1600, 960, 487, 400]


def test_size_grows_with_the_frames_and_memory_does_not(write, make_frame):
    noise = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    sizes, peaks = [], []
    for count in (1, 1, 11, 101):
        frames, ticks = [make_frame("a", i, i / 25, pixels=noise) for i in range(count)], []
        tracemalloc.start()
        sizes.append(write(frames, progress=lambda ticks=ticks: ticks.append(1)).stat().st_size)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(ticks) == count
    assert (sizes[3] - sizes[1]) / (sizes[2] - sizes[1]) == pytest.approx(10, rel=0.1)
    assert peaks[3] - peaks[2] < 0.2 * (sizes[3] - sizes[2])


def test_an_interrupt_leaves_the_earlier_page(tmp_path, write, make_frame):
    def interrupt():
        raise KeyboardInterrupt

    earlier = write([]).read_bytes()
    with pytest.raises(KeyboardInterrupt):
        write([make_frame("a.jpg")], progress=interrupt)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]
