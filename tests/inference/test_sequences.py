"""Videos and sequences through the Python interface, with a scripted 2D stage."""

import copy
import dataclasses
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from mp3d_jax import Mp3dError
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import COCO, MP3D
from mp3d_jax.inference.settings import Settings
from mp3d_jax.io.annotations.keypoints import KeypointImage
from mp3d_jax.io.media.mp4 import write_mp4
from tests.fixtures.people import in_camera, project

LENS, SIZE = (400.0, 400.0, 319.5, 179.5), (640, 360)
FRAMES = 40
TRUE = np.array(
    [[in_camera(0.04 * i - 0.8, 4), in_camera(0.8 - 0.04 * i, 5)] for i in range(FRAMES)]
)
SEEN = np.isin(MP3D.joints, COCO.joints)
XY = np.random.default_rng(0).normal(project(TRUE, *LENS), 1)
XY[10, 0] = XY[10, 0, MP3D.mirror]


def detections(xy):
    boxes = np.hstack([xy.min(axis=1), xy.max(axis=1)])
    return People.unpadded(boxes, np.ones(len(xy)), xy, np.tile(0.9 * SEEN, (len(xy), 1)))


def scripted(estimator, find):
    find.skeleton = MP3D
    estimator = copy.copy(estimator)
    estimator.first_pass = find
    return estimator


def field(scene, name):
    return np.array([[getattr(person, name) for person in frame.people] for frame in scene.frames])


def jitter(scene):
    return np.linalg.norm(np.diff(field(scene, "joints_camera"), 2, axis=0), axis=-1).mean()


@pytest.fixture(scope="module")
def predict(estimator, tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "clip.mp4"
    wall = Image.fromarray(np.random.default_rng(0).integers(0, 256, (45, 80, 3), np.uint8))
    write_mp4(path, [i / 25 for i in range(FRAMES)], iter([wall.resize(SIZE)] * FRAMES))
    ours = scripted(estimator, lambda images, _: map(lambda _, xy: detections(xy), images, XY))
    return lambda **options: ours.predict(path, intrinsics=LENS, **options)


def test_a_video_is_steady_and_its_joints_agree(predict):
    scene = predict()
    joints = field(scene, "joints_camera")
    assert jitter(scene) < 0.1 * jitter(predict(smooth="off"))
    assert (field(scene, "id") == [0, 1]).all()
    assert all(frame.still for frame in scene.frames)
    np.testing.assert_allclose(project(joints, *LENS), field(scene, "joints_image"), atol=1e-6)
    np.testing.assert_allclose(
        project(joints, *LENS)[:, :, SEEN], project(TRUE, *LENS)[:, :, SEEN], atol=3
    )
    near, far = np.transpose(MP3D.bones)
    assert np.ptp(np.linalg.norm(joints[:, :, near] - joints[:, :, far], axis=-1), 0).max() < 1e-5


@pytest.mark.parametrize("smooth", ["auto", "off", 3.0])
def test_a_saved_result_is_not_smoothed_twice(estimator, predict, tmp_path, smooth):
    predict(smooth=1.0).save(tmp_path, pictures=False)
    again, direct = estimator.lift(tmp_path / "poses.json", smooth=smooth), predict(smooth=smooth)
    np.testing.assert_array_equal(field(again, "id"), field(direct, "id"))
    # The saved gravity is new evidence, which shifts poses a little, but not their motion.
    shift_m = field(again, "joints_camera") - field(direct, "joints_camera")
    assert np.abs(shift_m).max() < 0.03
    assert np.abs(np.diff(shift_m, 2, axis=0)).mean() < 0.002
    np.testing.assert_allclose(
        field(again, "joints_image"), field(direct, "joints_image"), atol=0.5
    )
    for a, b in zip(again.frames, direct.frames, strict=True):
        assert (a.source, a.index, a.camera.fx) == (b.source, b.index, b.camera.fx)
        assert a.still == b.still
        assert a.time == pytest.approx(b.time)


def test_edited_ids_are_kept_unless_they_clash(estimator, predict):
    scene = predict()

    def renumbered(ids):
        frames = (
            dataclasses.replace(
                f, people=tuple(dataclasses.replace(p, id=ids[p.id]) for p in f.people)
            )
            for f in scene.frames
        )
        return estimator.lift(dataclasses.replace(scene, frames=tuple(frames)))

    assert (field(renumbered([7, 3]), "id") == [7, 3]).all()
    with pytest.raises(Mp3dError, match="two people with one id"):
        renumbered([7, 7])


def test_lift_returns_given_joints_as_given_and_joins_saved_photos(estimator):
    people = map(detections, XY)
    images = [
        KeypointImage("", *SIZE, p.joints_image, p.confidence, p.score, p.box) for p in people
    ]
    scene = estimator.lift(images, intrinsics=LENS, sequence=True)
    photos = estimator.lift(images, intrinsics=LENS)
    np.testing.assert_array_equal(field(scene, "joints_image")[:, :, SEEN], XY[:, :, SEEN])
    assert jitter(scene) < 0.1 * jitter(photos)
    assert not scene.frames[0].still
    joined = estimator.lift(photos, sequence=True)
    np.testing.assert_allclose(
        *(field(s, "joints_camera") for s in (joined, scene)), rtol=0.02, atol=0.01
    )


@pytest.mark.parametrize(
    ("stamps", "capture_fps", "expected"),
    [
        ([None] * 4, None, np.array([0, 1, 2, 4]) / 30),
        ([None] * 4, 2.0, [0, 0.5, 1, 2]),
        ([0.0, 0.04, 0.08, 0.5], None, [0, 0.04, 0.08, 0.5]),
        ([0.0, 0.04, 0.08, 0.48], 250.0, [0, 0.004, 0.008, 0.048]),
        ([0.0, 0.04, 0.04, 0.12], None, [0, 0.04, 0.08, 0.16]),
    ],
)
def test_the_clock(stamps, capture_fps, expected):
    np.testing.assert_allclose(
        Settings(capture_fps=capture_fps).clock([0, 1, 2, 4], stamps), expected
    )


@pytest.mark.parametrize("kind", ["video", "arrays"])
def test_pixels_do_not_pile_up(estimator, tmp_path, kind):
    count, held = 80, []

    def find(images, _):
        for _ in images:
            held.append(tracemalloc.get_traced_memory()[0])
            yield detections(XY[0, :0])
        tracemalloc.stop()

    inputs = (np.full((360, 640, 3), i, np.uint8) for i in range(count))
    if kind == "video":
        write_mp4(tmp_path / "a.mp4", [i / 25 for i in range(count)], map(Image.fromarray, inputs))
        inputs = tmp_path / "a.mp4"
    tracemalloc.start()
    scene = scripted(estimator, find).predict(inputs, sequence=True)
    assert held[-1] - held[10] < 3 * 360 * 640 * 3  # A few frames are always on their way.
    assert len(scene.frames) == count
    assert (
        scene.frames[-1].pixels is None if kind == "video" else (scene.frames[9].pixels == 9).all()
    )


def test_a_saved_result_keeps_the_lens_that_its_pictures_showed(estimator):
    images = [
        KeypointImage("", *SIZE, p.joints_image, p.confidence, p.score, p.box)
        for p in map(detections, XY[:1])
    ]
    scene = estimator.lift(images)
    camera = dataclasses.replace(scene.frames[0].camera, fx=800.0, fy=800.0, focal_sd=80.0)
    scene = dataclasses.replace(
        scene, frames=(dataclasses.replace(scene.frames[0], camera=camera),)
    )
    [frame] = estimator.lift(scene).frames
    assert (frame.camera.fx, frame.camera.focal_sd, frame.camera.focal_source) == (
        800,
        80,
        "estimated",
    )
    assert frame.people[0].joints_camera[:, 2].mean() == pytest.approx(8, rel=0.1)


def test_a_saved_child_stays_one(estimator):
    people = detections(XY[0, :1])
    image = KeypointImage(
        "", *SIZE, people.joints_image, people.confidence, people.score, people.box
    )
    scene = estimator.lift([image], intrinsics=LENS)
    [frame] = scene.frames
    child = dataclasses.replace(frame.people[0], height=1.15, height_source="estimated")
    scene = dataclasses.replace(scene, frames=(dataclasses.replace(frame, people=(child,)),))
    [again] = estimator.lift(scene).frames[0].people
    assert again.height == pytest.approx(1.15, abs=0.08)
    assert again.joints_camera[:, 2].mean() == pytest.approx(4 * 1.15 / 1.72, rel=0.1)
