import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms
from PIL.TiffImagePlugin import IFDRational

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.media.file_types import PHOTO_SUFFIXES
from mp3d_jax.io.media.photos import read_photo, read_preview
from tests.fixtures.media import STORED, difference, exif_bytes


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic", "avif", "tif"])
def test_every_orientation_is_applied_once(tmp_path, quarters, suffix):
    for orientation, store in STORED.items():
        path = tmp_path / f"{orientation}.{suffix}"
        Image.fromarray(store(quarters)).save(path, exif=exif_bytes(Orientation=orientation))
        assert difference(read_photo(str(path))[0], quarters) < 8, orientation


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("P", "gif"),
        ("RGBA", "png"),
        ("CMYK", "jpg"),
        ("CMYK", "tif"),
        ("LAB", "tif"),
        ("RGB", "bmp"),
    ],
)
def test_colour_modes(tmp_path, quarters, mode, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(quarters).convert(mode, palette=Image.Palette.ADAPTIVE).save(path)
    assert difference(read_photo(str(path))[0], quarters) < 4


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_16_bit_grey_is_scaled_not_clipped(tmp_path, quarters, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(quarters[..., 0].astype(np.uint16) * 257).save(path)
    assert difference(read_photo(str(path))[0], quarters[..., [0, 0, 0]]) == 0


def test_bands_join_up_in_every_orientation(tmp_path, monkeypatch):
    monkeypatch.setattr("mp3d_jax.io.media.pixels._BAND_PIXELS", 100)
    image = np.random.default_rng(0).integers(0, 255, (23, 31, 3), np.uint8)
    for orientation, store in STORED.items():
        exif = exif_bytes(Orientation=orientation)
        Image.fromarray(store(image)).save(tmp_path / "a.png", exif=exif)
        np.testing.assert_array_equal(read_photo(str(tmp_path / "a.png"))[0], image)


@pytest.mark.parametrize("suffix", ["jpg", "png", "heic", "avif", "tif"])
def test_a_preview_is_upright_and_knows_the_full_size(tmp_path, quarters, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(STORED[6](quarters)).save(path, exif=exif_bytes(Orientation=6))
    pixels, size = read_preview(str(path), 40)
    assert size == (96, 64)
    assert difference(pixels, quarters[::2, ::2] if suffix == "jpg" else quarters) < 12


def test_12_bit_and_float_grey(tmp_path, quarters):
    grey = quarters[..., 0]
    for stored in (grey.astype(np.uint16) * 16, (grey / 255).astype(np.float32)):
        Image.fromarray(stored).save(tmp_path / "a.tif")
        assert difference(read_photo(str(tmp_path / "a.tif"))[0], quarters[..., [0, 0, 0]]) == 0


def test_what_is_transparent_is_white(tmp_path):
    palette = Image.fromarray(np.array([[0, 1]], np.uint8), "P")
    palette.putpalette([0, 0, 0, 90, 90, 90])
    palette.save(tmp_path / "p.png", transparency=0)
    Image.fromarray(np.array([[[0, 0], [90, 255]]], np.uint8)).save(tmp_path / "la.png")
    for name in ("p.png", "la.png"):
        assert read_photo(str(tmp_path / name))[0].tolist() == [[[255] * 3, [90] * 3]]


def test_a_colour_profile_is_applied_unless_it_is_damaged(tmp_path, quarters):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    for profile, shown in ((swapped, quarters[..., ::-1]), (swapped[:200], quarters)):
        Image.fromarray(quarters).save(tmp_path / "a.png", icc_profile=profile)
        assert difference(read_photo(str(tmp_path / "a.png"))[0], shown) < 1


def test_a_raw_files_thumbnail_is_not_taken_for_the_photo(tmp_path, quarters):
    Image.fromarray(quarters).save(tmp_path / "a.dng", "TIFF", tiffinfo={254: 1})
    with pytest.raises(Mp3dError, match="is a raw file"):
        read_photo(str(tmp_path / "a.dng"))


@pytest.mark.parametrize("pillows_limit", [Image.MAX_IMAGE_PIXELS, None])
def test_too_many_pixels_are_refused_by_the_header(tmp_path, monkeypatch, pillows_limit):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows_limit)
    Image.new("L", (1, 1)).save(path := tmp_path / "a.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", 16_001, 16_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(Mp3dError, match="over 256 megapixels"):
        read_photo(str(path))


def test_too_large_a_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.webp").open("wb") as file:
        file.truncate(2**31 + 1)
    with pytest.raises(Mp3dError, match="over 2 GiB"):
        read_photo(str(tmp_path / "a.webp"))


@pytest.mark.filterwarnings("error")
def test_108_megapixels_are_ordinary(tmp_path):
    Image.new("1", (12_000, 9_000)).save(tmp_path / "a.png")
    assert read_photo(str(tmp_path / "a.png"))[0].shape == (9_000, 12_000, 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic", "avif", "tif", "bmp", "gif"])
def test_a_truncated_photo_is_one_quiet_error(tmp_path, capfd, suffix):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)).save(path)
    data = path.read_bytes()
    for share in (0.02, 0.5, 0.9):
        path.write_bytes(data[: int(share * len(data))])
        with pytest.raises(Mp3dError, match=f"a.{suffix}: is damaged[^\n]*$"):
            read_photo(str(path))
    assert capfd.readouterr().err == ""


FILM = {"FocalLengthIn35mmFilm": 27}
# A sensor 36 mm wide behind a 54 mm lens.
PLANE = {"FocalLength": 54.0, "FocalPlaneXResolution": 1000.0, "FocalPlaneResolutionUnit": 3}
RECORDED = {"ExifImageWidth": 3600, "ExifImageHeight": 2400}


@pytest.mark.parametrize("suffix", ["jpg", "heic", "tif"])
@pytest.mark.parametrize(
    ("tags", "size", "focal_px"),
    [
        (FILM, (96, 64), 72),
        (FILM | RECORDED, (64, 96), 72),
        (FILM | RECORDED, (96, 80), None),
        (FILM | {"ExifImageWidth": 128, "ExifImageHeight": 96}, (72, 96), None),
        (FILM | {"ExifImageWidth": 96, "ExifImageHeight": 64}, (64, 96), 72),
        (PLANE | RECORDED, (96, 64), 144),
        (PLANE | RECORDED | {"DigitalZoomRatio": 2.0}, (96, 64), None),
        (PLANE | RECORDED | {"FocalLength": IFDRational(0, 0)}, (96, 64), None),
        (PLANE, (96, 64), None),
        ({"FocalLengthIn35mmFilm": 0}, (96, 64), None),
        ({"FocalLengthIn35mmFilm": 65535}, (96, 64), None),
    ],
)
def test_exif_focal_length(tmp_path, suffix, tags, size, focal_px):
    Image.new("RGB", size).save(tmp_path / f"a.{suffix}", exif=exif_bytes(tags))
    _, focal = read_photo(str(tmp_path / f"a.{suffix}"))
    assert (focal and focal.px) == pytest.approx(focal_px)


EDITED = {"DateTime": "2025:02:02 10:00:00"}


@pytest.mark.parametrize(
    ("tags", "size", "xmp", "believed"),
    [
        ({}, (96, 72), b"", True),
        ({}, (96, 96), b"", True),
        ({}, (96, 60), b"", False),
        ({}, (300, 72), b"", False),
        (EDITED, (96, 72), b'<x crs:HasCrop="False"/>', True),
        (EDITED, (96, 72), b'<x crs:HasCrop="True"/>', False),
        (EDITED, (96, 96), b"", False),
    ],
)
def test_a_crop_is_noticed_after_the_editor_rewrote_the_size(tmp_path, tags, size, xmp, believed):
    taken = FILM | {"DateTimeOriginal": "2025:01:01 10:00:00"}
    taken |= {"ExifImageWidth": size[0], "ExifImageHeight": size[1]}
    exif = exif_bytes(taken, Make="Apple", **tags)
    Image.new("RGB", size).save(tmp_path / "a.jpg", exif=exif, xmp=xmp)
    assert (read_photo(str(tmp_path / "a.jpg"))[1] is not None) == believed


def test_real_files(shared_data):
    paths = [p for p in (shared_data / "image_formats").glob("*/*") if p.suffix in PHOTO_SUFFIXES]
    photos = {path.name: read_photo(str(path)) for path in paths}
    for name, (pixels, _) in photos.items():
        assert pixels.std() > 5, name
    for orientation in (3, 5, 6, 8):
        turned = photos[f"Landscape_{orientation}.jpg"][0]
        assert difference(turned, photos["Landscape_1.jpg"][0]) < 5
    for suffix in ("avif", "bmp", "gif", "jpg", "tif", "webp"):
        assert difference(photos[f"hopper.{suffix}"][0], photos["hopper.png"][0]) < 10
    assert difference(photos["pil_sample_cmyk.jpg"][0], photos["pil_sample_rgb.jpg"][0]) < 8
    assert difference(photos["RGB_10__128x128.heif"][0], photos["RGB_16__128x128.png"][0]) < 8
    pixels, focal = photos["arrow.heic"]
    assert pixels.shape == (4032, 3024, 3)
    # The iPhone's 3.99 mm lens over pixels of 1.22 micrometres.
    assert focal.px == pytest.approx(3.99 / 1.22e-3, rel=0.02)
