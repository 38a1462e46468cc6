import operator
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from PIL import Image

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.media import photos as photo_files
from mp3d_jax.io.media.reading import count_pictures, read_media


def photos(folder, *names, size=(8, 6)):
    for name in names:
        Image.new("RGB", size).save(folder / name, "PNG")
    return [folder / name for name in names]


def listing(inputs, **options):
    return [(Path(p.source).name, p.shot, p.index) for p in read_media(inputs, **options)]


def test_a_folder_is_read_in_natural_order(tmp_path, monkeypatch):
    photos(tmp_path, "f10.png", "F2.JPG", "f1.png", "写真 1.png", "._f1.png", "notes.txt")
    (tmp_path / "folder.png").mkdir()
    names = ["f1.png", "F2.JPG", "f10.png", "写真 1.png"]
    assert listing([tmp_path]) == [(name, i, 0) for i, name in enumerate(names)]
    assert listing([tmp_path], sequence=True) == [(name, 0, i) for i, name in enumerate(names)]
    assert count_pictures([tmp_path]) == 4
    monkeypatch.chdir(tmp_path)
    assert [next(read_media([given])).source for given in (".", "./f1.png")] == ["./f1.png"] * 2


def test_a_video_does_not_split_its_folders_sequence(tmp_path, write_video, quarters):
    photos(tmp_path, "a.png", "c.png")
    write_video(tmp_path / "b.mp4", [quarters] * 2)
    expected = [("a.png", 0, 0), ("c.png", 0, 1), ("b.mp4", 1, 0), ("b.mp4", 1, 1)]
    assert listing([tmp_path], sequence=True) == expected


def test_listed_photos_are_one_sequence_of_one_size(tmp_path):
    inputs = [*photos(tmp_path, "b.png"), *photos(tmp_path, "odd.png", size=(6, 8))]
    inputs += photos(tmp_path, "a.png")
    errors = []
    found = listing(inputs, sequence=True, on_error=errors.append)
    assert found == [("b.png", 0, 0), ("a.png", 0, 2)]
    assert "odd.png: is 6x8 in a sequence of 8x6" in str(errors[0])


def test_bad_inputs_are_reported_and_the_rest_are_read(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.jpg").write_text("hello")
    bad = ["empty", "text.jpg", "gone.png", "gone.mp4", "two\nlines.jpg"]
    inputs = [tmp_path / name for name in bad] + photos(tmp_path, "good.png")
    errors = []
    assert [name for name, *_ in listing(inputs, on_error=errors.append)] == ["good.png"]
    for name, error in zip(bad, errors, strict=True):
        assert name.replace("\n", "\\n") in str(error)
    assert count_pictures(inputs) >= 1
    with pytest.raises(Mp3dError, match="holds no photos or videos"):
        listing(inputs)


def test_pipes_devices_and_empty_files_get_one_line_each(tmp_path):
    for suffix in ("jpg", "mp4"):
        os.mkfifo(tmp_path / f"a.{suffix}")
        (tmp_path / f"b.{suffix}").symlink_to(os.devnull)
        (tmp_path / f"c.{suffix}").touch()
    inputs, errors = [tmp_path, "nul\0.jpg"], []
    assert listing(inputs, on_error=errors.append) == []
    causes = ["not a regular file"] * 4 + ["is empty"] * 2 + ["not a possible file name"]
    for cause, error in zip(causes, errors, strict=True):
        assert cause in str(error)
    assert count_pictures(inputs) <= 4


def test_content_counts_for_more_than_the_name(tmp_path, write_video, quarters):
    clip = write_video(tmp_path / "clip.mp4", [quarters] * 2).read_bytes()
    Image.fromarray(quarters).save(tmp_path / "photo.mov", "HEIF")
    for name in ("clip.jpg", "upload"):
        (tmp_path / name).write_bytes(clip)
    pictures = read_media([tmp_path / name for name in ("photo.mov", "clip.jpg", "upload")])
    assert [picture.time for picture in pictures] == [None, 0, 0.04, 0, 0.04]


def test_importing_needs_no_pyav():
    code = "import sys; sys.modules['av'] = None; from mp3d_jax.io.media import reading, mp4"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[3])


def test_photos_are_decoded_in_order_and_only_a_little_ahead(tmp_path, monkeypatch):
    names = [str(path) for path in photos(tmp_path, *(f"{i}.png" for i in range(12)))]
    monkeypatch.setattr(photo_files, "decoding_threads", lambda: 4)
    monkeypatch.setattr(photo_files, "read_photo", lambda name: (name, threading.get_ident()))
    for most_pixels, ahead in (10**6, 5), (2 * 48, 2):
        monkeypatch.setattr(photo_files, "_MOST_PIXELS_AHEAD", most_pixels)
        reads = photo_files.decoded_ahead(remaining := iter(names))
        assert next(reads)()[1] != threading.get_ident()
        assert len(names) - operator.length_hint(remaining) == ahead + 1
        assert [read()[0] for read in reads] == names[1:]
