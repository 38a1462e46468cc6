"""The shipped model finds the same people however the picture was saved."""

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.io.media.reading import read_media
from tests.fixtures.media import STORED, difference, exif_bytes, hdr_frame, write_video


@pytest.fixture(scope="module")
def photo(sample):
    return np.asarray(Image.open(sample))


@pytest.fixture(scope="module")
def forms(photo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("forms")

    def save(name, orientation=1, mode="RGB", **options):
        image = Image.fromarray(STORED[orientation](photo)).convert(mode)
        image.save(folder / name, exif=exif_bytes(Orientation=orientation), **options)

    save("写真 1.JPG", 6, quality=95)
    save("cmyk.jpg", mode="CMYK", quality=95)
    save("alpha.png", 5, "RGBA", compress_level=1)
    save("a.webp", 3, quality=95, method=0)
    save("a.heic", 8, quality=80, enc_params={"preset": "ultrafast"})
    save("a.avif", 7, quality=90, speed=10)
    save("a.tif", 2)
    save("a.bmp")
    quick = {"crf": "12", "preset": "ultrafast", "tune": "zerolatency"}
    write_video(folder / "upright.mp4", [photo], tuning=quick)
    write_video(
        folder / "phone.MOV",
        [hdr_frame(np.rot90(photo), "hlg")],
        codec="libx265",
        tuning=quick,
        setup=lambda stream: stream.set_display_rotation(-90),
    )
    return folder


def test_each_form_gives_the_same_pixels(forms, photo):
    errors = {picture.source: difference(picture.pixels, photo) for picture in read_media([forms])}
    assert len(errors) == 10
    assert max(errors.values()) < 4, errors


def test_each_form_gives_the_same_people(trunks, estimator, forms, photo):
    def people(frame):
        return sorted(frame.people, key=lambda person: person.box[0])

    expected = people(estimator.predict(photo, fov=60.0).frames[0])
    frames = estimator.predict(forms, fov=60.0).frames
    assert len(frames) == 10
    assert expected
    for frame in frames:
        for found, person in zip(people(frame), expected, strict=True):
            size_px = np.ptp(person.joints_image, axis=0).max()
            moved_px = np.linalg.norm(found.joints_image - person.joints_image, axis=1)
            assert moved_px.mean() < 0.02 * size_px, frame.source
            depths_m = found.joints_camera[:, 2].mean(), person.joints_camera[:, 2].mean()
            assert depths_m[0] == pytest.approx(depths_m[1], rel=0.05), frame.source
