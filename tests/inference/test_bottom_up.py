"""Volumes drawn from true people decode to those people, through the whole pipeline."""

import jax
import numpy as np
import pytest
from PIL import Image

import mp3d_jax
from mp3d_jax.functional.evidence import with_decoded
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import H36M, MP3D
from mp3d_jax.inference.shots import Shot
from mp3d_jax.inference.smoothing import unswapped
from mp3d_jax.scene import Camera
from tests.fixtures.people import in_camera, project
from tests.fixtures.volumes import CONFIG, Oracle, labels_of, seeing

CANVAS, LENS = np.zeros((420, 560, 3), np.uint8), (700, 700, 279.5, 209.5)
MAPPED, PELVIS = CONFIG.tree.in_pose, MP3D.joints.index("pelvis")
# The first two cross arms and bodies, but no two joints of one kind are within two cells.
OVERLAPPING = np.array([in_camera(0.9, 5.0, 25), in_camera(1.3, 5.6, -35), in_camera(-2, 6, 50)])


@pytest.fixture(scope="module")
def shown():
    """The labels that the oracles see."""
    return {}


@pytest.fixture(scope="module")
def find(shown):
    return seeing(Oracle(most_peaks=24), lambda: shown)


def show(shown, people_m, labelled=None):
    xy_px = project(people_m, *LENS)
    shown.update(labels_of(xy_px, people_m, labelled, slots=28))
    return xy_px


def in_order_of(true_px, found_px):
    gaps = np.linalg.norm(true_px[:, None, MAPPED] - found_px[:, MAPPED], axis=-1)
    order = np.median(gaps, axis=-1).argmin(axis=1)
    assert sorted(order) == list(range(len(found_px)))
    return order


def test_overlapping_people_come_back_in_2d_and_3d_in_the_photos_own_pixels(find, shown):
    true_px = 2 * show(shown, OVERLAPPING) + 0.5
    estimator = mp3d_jax.load()
    estimator.first_pass = find
    photo = np.zeros((840, 1120, 3), np.uint8)
    (frame,) = estimator.predict(photo, intrinsics=(1400.0, 1400.0, 559.5, 419.5)).frames
    found_px = np.array([person.joints_image for person in frame.people])
    order = in_order_of(true_px, found_px)
    np.testing.assert_allclose(found_px[order], true_px, atol=1.5)
    found_m = np.array([person.joints_camera for person in frame.people])[order]
    # Sizes are inferred anew. The lifter's own poses are centimetres away from these.
    scale = OVERLAPPING[:, PELVIS, 2] / found_m[:, PELVIS, 2]
    np.testing.assert_allclose(scale, 1, atol=0.06)
    np.testing.assert_allclose(scale[:, None, None] * found_m, OVERLAPPING, atol=0.01)


def test_the_mean_mixes_overlapping_people_and_attention_does_not(find, shown):
    def errors_m(find):
        true_px = show(shown, OVERLAPPING)
        (people,) = find([CANVAS], 0.25)
        poses_m = people.joints_view[in_order_of(true_px, people.joints_image)]
        # Lengths from the pelvis do not depend on the axes.
        true_m = np.linalg.norm(OVERLAPPING - OVERLAPPING[:, [PELVIS]], axis=-1)
        return np.abs(np.linalg.norm(poses_m, axis=-1) - true_m).max(axis=-1)

    by_mean = errors_m(seeing(Oracle(decoding="mean", most_peaks=24), lambda: shown))
    assert by_mean[2] < 1e-4 < 0.005 < by_mean[:2].max()
    assert errors_m(find).max() < 0.002


def test_hidden_joints_split_nobody_and_a_lone_forearm_is_nobody(find, shown):
    labelled = np.ones((3, 22), bool)
    labelled[0, MP3D.indices("left_shoulder", "right_knee")] = False
    labelled[1, MP3D.indices("nose", "left_eye", "right_eye", "left_hip")] = False
    labelled[2] = np.isin(MP3D.joints, ["left_elbow", "left_wrist"])
    true_px = show(shown, np.array([in_camera(x, 5) for x in (-1.2, 0, 1.2)]), labelled)
    (people,) = find([CANVAS], 0.0)
    seen = people.confidence[in_order_of(true_px[:2], people.joints_image)] > 0
    np.testing.assert_array_equal(seen[:, MAPPED], labelled[:2, MAPPED])


def crowd(count):
    places = [(i % 7 - 3, 2.1 * (i // 7) - 3.7) for i in range(count)]
    return np.array([in_camera(1.6 * x, 15) + np.array([0, y, 0]) for x, y in places])


def test_a_crowd_gets_more_slots_or_else_a_warning_and_nobody_is_nobody(find, shown):
    true_px = show(shown, crowd(20))
    (people,) = find([CANVAS], 0.25)
    found_px = people.joints_image[in_order_of(true_px, people.joints_image)]
    np.testing.assert_allclose(found_px[:, MAPPED], true_px[:, MAPPED], atol=0.01)

    show(shown, crowd(28))
    with pytest.warns(UserWarning, match="more than 24 people"):
        next(find([CANVAS], 0.25))
    show(shown, crowd(1), np.zeros((1, 22), bool))
    assert [people.joints_image.shape for people in find([CANVAS] * 2, 0.0)] == [(0, 22, 2)] * 2


def test_any_photo_fits_one_of_two_canvases(find):
    sizes = [(1, 3000), (3000, 1), (7, 7), (480, 640), (640, 480)]
    fitted = [find.stage.letterbox((0, 0, *size)) for size in sizes]
    assert {canvas for _, canvas in fitted} == {(420, 560), (560, 420)}
    assert all(np.all(view.size_hw[::-1] <= canvas) for view, canvas in fitted)


def test_joints_that_the_volume_lacks_follow_their_neighbours():
    lifted_m = in_camera(0, 0)[None].astype("f4")
    moved_m = lifted_m.copy()
    moved_m[:, :5, 2] += 0.05  # The face.
    rays, weight = np.zeros((1, 17, 2), "f4"), np.ones((1, 17), "f4")
    decoded = H36M.take_from(MP3D, moved_m, axis=1)
    people = People.unpadded(
        np.zeros((1, 4)), np.ones(1), rays, weight, joints_view=decoded
    ).renamed(H36M, MP3D)
    rays, weight = people.joints_image, people.confidence
    found_m = jax.jit(with_decoded)(lifted_m, people.joints_view, rays, weight)
    np.testing.assert_allclose(found_m[0, :3], moved_m[0, :3], atol=1e-6)
    np.testing.assert_allclose(found_m[0, 5:21], lifted_m[0, 5:21], atol=1e-6)
    np.testing.assert_array_equal(
        jax.jit(with_decoded)(lifted_m, np.nan * moved_m, rays, weight), lifted_m
    )


def test_a_pose_is_dropped_once_its_2d_joints_are_mended():
    xy_px = np.tile(project(OVERLAPPING[:2], *LENS), (9, 1, 1, 1))
    xy_px[4, 1] = xy_px[4, 1, MP3D.mirror]
    blank = People.unpadded(np.zeros((2, 4)), np.ones(2), xy_px[0], np.ones((2, 22)))
    frames = [blank.replace(joints_image=xy, joints_view=OVERLAPPING[:2]) for xy in xy_px]
    shot = Shot(Camera(560, 420, *map(float, LENS), "given", 0.0), frames, [np.arange(2)] * 9)
    mended = unswapped(shot, np.arange(9) / 30, MP3D).frames
    assert np.argwhere([np.isnan(f.joints_view).all((1, 2)) for f in mended]).tolist() == [[4, 1]]


def test_the_shipped_model_agrees_with_the_top_down_one(estimator, trunks, sample):
    photo = np.asarray(Image.open(sample))
    found, empty = mp3d_jax.load("mubynet").predict([photo, 0 * photo], fov=65.0).frames
    [expected] = estimator.predict(photo, fov=65.0).frames
    assert not empty.people
    ours, theirs = (sorted(f.people, key=lambda p: p.box[0]) for f in (found, expected))
    for a, b in zip(ours, theirs, strict=True):
        pixels = np.linalg.norm(a.joints_image - b.joints_image, axis=-1)
        poses = [p.joints_camera - p.joints_camera.mean(axis=0) for p in (a, b)]
        assert np.median(pixels) < 0.05 * (b.box[3] - b.box[1])
        assert np.linalg.norm(poses[0] - poses[1], axis=-1).mean() < 0.2
