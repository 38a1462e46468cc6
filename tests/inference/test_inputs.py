"""What happens to images, cameras and keypoints before any network sees them."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.cameras import Calibration
from mp3d_jax.geometry.distortion import distort
from mp3d_jax.inference.inputs import from_keypoints, read_images
from mp3d_jax.inference.lens import Lens
from mp3d_jax.inference.result_warnings import warn_of_frames
from mp3d_jax.inference.rotation import rotated_points
from mp3d_jax.io.annotations.keypoints import KeypointImage
from mp3d_jax.io.media.pixels import rotated
from mp3d_jax.io.media.span import Span
from mp3d_jax.io.media.spool import Spool
from tests.fixtures.media import exif_bytes
from tests.fixtures.people import in_camera, project

WALKER = [in_camera(0.1 * i, 4) for i in range(6)]
STRANGERS = [in_camera(x, z) for x, z in [(0, 3), (2, 8), (-1, 4), (0, 9), (1, 3), (-2, 7)]]
SPRINTER = [in_camera(0.9 * i - 2, 6) for i in range(6)]
PORTRAITS = [in_camera(0, z) for z in (3, 6, 3, 6, 3, 6)]


def keypoints(bodies, names, **fields):
    rest = np.ones((1, 22)), np.ones(1), np.ones((1, 4))
    return [
        KeypointImage(name, 1280, 720, project(body, 900, 900, 640, 360)[None], *rest, **fields)
        for body, name in zip(bodies, names, strict=True)
    ]


def places(seen):
    return [(origin.source, origin.shot, origin.index) for origin, _ in seen]


def test_a_sequence_follows_the_numbers_in_its_names():
    names = ["a/10.jpg", "a/40.jpg", "a/15.jpg", "a/20.jpg", "b/7.jpg", "b/8.jpg"]
    assert places(from_keypoints(keypoints(WALKER, names), 0.0, True)) == [
        *((f"a/{n}.jpg", 0, i) for n, i in [(10, 0), (15, 1), (20, 2), (40, 6)]),
        ("b/7.jpg", 1, 0),
        ("b/8.jpg", 1, 1),
    ]


@pytest.mark.parametrize(
    ("bodies", "shots"), [(WALKER, 1), (SPRINTER, 1), (STRANGERS, 6), (PORTRAITS, 6)]
)
def test_only_people_who_carry_on_can_share_an_id(bodies, shots):
    images = keypoints(bodies, "abcdef", one_shot=True)
    assert len({origin.shot for origin, _ in from_keypoints(images, 0.0, False)}) == shots
    ids = [origin.ids for origin, _ in from_keypoints(images, 0.0, True)]
    assert ids == ([None] * 6 if shots == 1 else list(range(6)))


def test_images_of_different_sizes_are_no_clip():
    *images, last = keypoints(WALKER, "abcdef", one_shot=True)
    seen = from_keypoints([*images, dataclasses.replace(last, width=1000)], 0.0, False)
    assert [origin.shot for origin, _ in seen] == list(range(6))


@pytest.mark.filterwarnings("error")
def test_numbered_photos_get_a_hint_if_they_show_a_video():
    names = [f"frames/{i:04d}.png" for i in range(6)]
    warn_of_frames(from_keypoints(keypoints(STRANGERS, names), 0.0, False))
    warn_of_frames(from_keypoints(keypoints(WALKER, names), 0.0, True))
    with pytest.warns(UserWarning, match="0000.png and the 5 after it.*--sequence"):
        warn_of_frames(from_keypoints(keypoints(WALKER, names), 0.0, False))


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_pixels_points_and_the_camera_turn_alike(degrees):
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[5, 9] = 255
    expected = np.asarray(Image.fromarray(pixels).rotate(-degrees, expand=True))
    np.testing.assert_array_equal(rotated(pixels, degrees), expected)
    [[y, x]] = np.argwhere(expected[..., 0])
    assert rotated_points(np.array([9.0, 5.0]), (64, 48), degrees).tolist() == [x, y]

    def seen(rays, camera):
        return distort(rays, camera.distortion) * (camera.fx, camera.fy) + (camera.cx, camera.cy)

    known = Calibration(50.0, 55.0, 30.0, 25.0, tuple(np.arange(1, 13) / 300), (64, 48))
    camera = Lens(calibration=known, rotate=degrees).camera(*expected.shape[1::-1], None)
    ray = (0.3 + 0.2j) * np.array([1, 1j ** (degrees // 90)])
    before, after = np.c_[ray.real, ray.imag]
    turned = rotated_points(seen(before, known), (64, 48), degrees)
    np.testing.assert_allclose(seen(after, camera), turned)


@pytest.mark.parametrize(
    ("intrinsics", "message"),
    [
        ((1000.0, 1000.0, 960.0, 540.0), "outside the 640x426 image.*another size"),
        ((500.0, 500.0, 160.0, 106.0), "far from the middle.*another size"),
        ((600.0, 600.0, 320.0, 300.0), "far from the middle.*another size.*--off-centre"),
        ((320.0, 213.0, 1000.0, 1000.0), "order is FX FY CX CY"),
        ((600.0, 320.0, 600.0, 213.0), "order is FX FY CX CY"),
    ],
)
def test_intrinsics_of_another_image_are_refused_unless_they_are_meant(intrinsics, message):
    with pytest.raises(Mp3dError, match=message):
        (lens := Lens(intrinsics)).require_fit(640, 426)
    dataclasses.replace(lens, off_centre=True).require_fit(640, 426)
    Lens((1000.0, 1000.0, 320.0, 213.0), rotate=90).require_fit(426, 640)


@pytest.mark.parametrize(
    ("make", "film_mm", "zoom", "height", "source", "focal_px"),
    [
        ("Google", 26, 1.0, 480, "exif", 481),
        ("Google", 26, 1.0, 360, "exif", 481),
        ("Google", 26, 2.0, 480, "estimated", 961),
        ("Apple", 52, 2.0, 480, "exif", 961),
        ("Other", 52, 2.0, 480, "estimated", 961 * 2**0.5),
    ],
)
def test_a_pillow_image_keeps_its_tags(tmp_path, make, film_mm, zoom, height, source, focal_px):
    exif = exif_bytes({"FocalLengthIn35mmFilm": film_mm, "DigitalZoomRatio": zoom}, Make=make)
    Image.new("RGB", (640, height)).save(path := tmp_path / "a.jpg", exif=exif)
    for given in path, Image.open(path):
        [(origin, _)] = read_images(given, False, Span(), pytest.fail, Spool())
        camera = origin.camera or Lens().camera(640, height, origin.exif_focal_px)
        assert (camera.focal_source, camera.fx) == (source, pytest.approx(focal_px, abs=1))
        if make == "Other":  # Either reading is within the error bar.
            assert camera.focal_sd / camera.fx >= np.log(2) / 2


WRONG_TYPES = """
import mp3d_jax, pytest
estimator, scene = mp3d_jax.load(), mp3d_jax.Scene(("nose",), ())
calls = '''mp3d_jax.load(None); mp3d_jax.load(batch_size="2"); mp3d_jax.read_scene(None)
scene.save(None); scene.export("out", None); scene.export("out", "csv", people=0)
estimator.lift(None); estimator.lift({"a": 1}); estimator.lift("a", image_size=5)
estimator.lift("a", images=["b"]); estimator.predict(5)'''
for call in calls.replace("; ", "\\n").splitlines():
    pytest.raises(mp3d_jax.Mp3dError, eval, call, globals())
names = "intrinsics fov calibration rotate min_score smooth capture_fps height mesh start stride"
for name in (*names.split(), "boxes", "camera", "on_error", "progress", "stop"):
    for value in ["1", "2", "3", "4"], 1j:
        pytest.raises(mp3d_jax.Mp3dError, estimator.predict, [], **{name: value})
"""


def test_wrong_types_get_our_own_error(tmp_path, sample):
    # In a process of its own, since the tests' type checks would come first.
    code = f"import sys; sys.path.insert(0, {str(sample.parents[1])!r})\n{WRONG_TYPES}"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
