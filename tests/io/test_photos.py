import numpy as np
import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.photos import PHOTO_SUFFIXES, read_photo

# What a camera stores for each orientation, from the EXIF standard's table of rows and columns.
STORED = {
    1: lambda x: x,
    2: lambda x: x[:, ::-1],
    3: lambda x: x[::-1, ::-1],
    4: lambda x: x[::-1],
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x),
    7: lambda x: x[::-1, ::-1].swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic", "avif", "tif"])
def test_every_orientation_is_applied_once(tmp_path, quarters, suffix):
    for orientation, store in STORED.items():
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        path = tmp_path / f"{orientation}.{suffix}"
        Image.fromarray(store(quarters)).save(path, exif=exif.tobytes())
        assert difference(read_photo(str(path))[0], quarters) < 8, orientation


@pytest.mark.parametrize(
    ("mode", "suffix"), [("P", "gif"), ("RGBA", "png"), ("CMYK", "jpg"), ("RGB", "bmp")]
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
    for share in (0, 0.02, 0.5, 0.9):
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
        (PLANE | RECORDED, (96, 64), 144),
        (PLANE | RECORDED | {"DigitalZoomRatio": 2.0}, (96, 64), None),
        (PLANE | RECORDED | {"FocalLength": IFDRational(0, 0)}, (96, 64), None),
        (PLANE, (96, 64), None),
        ({"FocalLengthIn35mmFilm": 0}, (96, 64), None),
        ({"FocalLengthIn35mmFilm": 65535}, (96, 64), None),
    ],
)
def test_exif_focal_length(tmp_path, suffix, tags, size, focal_px):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
    Image.new("RGB", size).save(tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert read_photo(str(tmp_path / f"a.{suffix}"))[1] == pytest.approx(focal_px)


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
    pixels, focal_px = photos["arrow.heic"]
    assert pixels.shape == (4032, 3024, 3)
    # The iPhone's 3.99 mm lens over pixels of 1.22 micrometres.
    assert focal_px == pytest.approx(3.99 / 1.22e-3, rel=0.02)
