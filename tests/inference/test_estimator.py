"""The shipped model, through the Python interface."""

import json

import jax
import numpy as np
import pytest
from PIL import Image

import mp3d_jax
from mp3d_jax.datasets.coco import read_labels
from mp3d_jax.evaluation.benchmarks.coco_ap import average_precisions
from mp3d_jax.evaluation.pose_table import PoseTable
from mp3d_jax.geometry.skeletons import COCO, LIMBS, MP3D
from tests.fixtures.people import in_camera, keypoint_file, project

INTRINSICS = 900.0, 880.0, 620.0, 370.0
PELVIS = MP3D.joints.index("pelvis")
BODIES = [in_camera(-1.5, 4, turn_deg=30), in_camera(0.5, 7, turn_deg=160), in_camera(2, 5)]


@pytest.fixture
def lift(estimator, tmp_path):
    def run(frames, names=MP3D.joints, **options):
        path = tmp_path / "keypoints.json"
        path.write_text(json.dumps(keypoint_file(frames, INTRINSICS, names)))
        return estimator.lift(path, **options).frames

    return run


@pytest.fixture(scope="module")
def photo(trunks, sample):
    return np.asarray(Image.open(sample))


@pytest.fixture(scope="module")
def found(estimator, photo):
    return estimator.predict(photo).frames[0]


def left_to_right(frame, field="joints_image"):
    return np.array([getattr(p, field) for p in sorted(frame.people, key=lambda p: p.box[0])])


@pytest.mark.parametrize("skeleton", [MP3D, COCO, LIMBS])
def test_lifted_people_stand_where_they_were_drawn(lift, skeleton):
    [frame] = lift([BODIES], skeleton.joints, intrinsics=INTRINSICS)
    assert frame.camera.focal_source == "given"
    for person, body in zip(frame.people, BODIES, strict=True):
        joints = person.joints_camera
        np.testing.assert_allclose(joints[PELVIS], body[PELVIS], rtol=0.05, atol=0.05)
        error = np.linalg.norm(joints - joints[PELVIS] - body + body[PELVIS], axis=-1)
        assert error.mean() < 0.06
        np.testing.assert_allclose(project(joints, *INTRINSICS), person.joints_image, atol=1e-3)
        assert (person.confidence > 0).tolist() == [name in skeleton.joints for name in MP3D.joints]
        assert 0.03 < person.depth_sd / joints[PELVIS, 2] < 0.12


def test_a_photo_is_solved_as_if_it_were_alone(lift):
    [alone] = lift([BODIES[:2]])
    together = lift([BODIES * 4, [], *[BODIES] * 20, BODIES[:2]])
    assert [len(frame.people) for frame in together[:3]] == [12, 0, 3]
    assert [frame.camera.focal_source for frame in together[:2]] == ["estimated"] * 2
    assert together[1].camera.fx == pytest.approx(640 / np.tan(np.pi / 6))
    assert together[-1].camera.fx == pytest.approx(alone.camera.fx, rel=1e-3)
    assert abs(np.log(alone.camera.fx / 890)) < 2 * alone.camera.focal_sd / alone.camera.fx


def test_a_sequence_has_one_camera_and_lasting_ids(lift):
    frames = [[in_camera(0.1 * i - 1, 4), in_camera(1 - 0.1 * i, 6)] for i in range(20)]
    frames = [people[::-1] if i % 2 else people for i, people in enumerate(frames)]
    frames[3] = []
    result = lift(frames, sequence=True)
    assert len({frame.camera for frame in result}) == 1
    assert [frame.index for frame in result] == list(range(20))
    assert result[3].people == ()
    for frame in result[:3] + result[4:]:
        near_to_far = sorted(frame.people, key=lambda person: person.joints_camera[PELVIS, 2])
        assert [person.id for person in near_to_far] == [0, 1]


@pytest.mark.parametrize("names", [("nose",), ("left_eye", "right_eye"), COCO.joints[:7]])
def test_very_few_joints_still_give_a_whole_finite_person(lift, names):
    [person] = lift([BODIES[:1]], names)[0].people
    assert np.isfinite([*person.joints_image.ravel(), person.depth_sd]).all()
    assert np.all(person.joints_camera[:, 2] > 0)


def test_a_stray_joint_and_an_empty_annotation_move_nobody(estimator, tmp_path):
    document = keypoint_file([[in_camera(3, 9)] * 4] * 2, INTRINSICS, LIMBS.joints)
    document["annotations"][1]["keypoints"][:2] = 0, 0
    document["annotations"][2] |= {"keypoints": [0] * 36, "bbox": [100, 200, 50, 150]}
    document["annotations"][3]["keypoints"] = [0] * 36
    (tmp_path / "k.json").write_text(json.dumps(document))
    scene = estimator.lift(tmp_path / "k.json", intrinsics=INTRINSICS, sequence=True)
    whole, strayed, boxed, empty = scene.frames[0].people
    np.testing.assert_allclose(strayed.joints_camera, whole.joints_camera, atol=0.4)
    np.testing.assert_allclose(boxed.joints_image[PELVIS], [125, 275], atol=0.01)
    assert (empty.score, empty.confidence.max()) == (0, 0)
    assert empty.depth_sd >= empty.joints_camera[PELVIS, 2] > 0


def test_a_reader_may_reuse_its_buffer(estimator, photo):
    def frames():
        yield (buffer := photo.copy())
        buffer[:] = 0
        yield buffer

    first, second = estimator.predict(frames(), sequence=True).frames
    assert (len(first.people), len(second.people), second.index) == (2, 0, 1)
    np.testing.assert_array_equal(first.pixels, photo)


@pytest.mark.parametrize(("inputs", "message"), [(None, "is None"), (["a.jpg", 1], "mix paths")])
def test_inputs_that_are_no_images_are_named(estimator, inputs, message):
    with pytest.raises(mp3d_jax.Mp3dError, match=message):
        estimator.predict(inputs)


def test_both_people_of_the_sample_are_found_on_their_bodies(found):
    # Model-labelled from the picture: the man on the roof, then the woman.
    joints = left_to_right(found)
    np.testing.assert_allclose(joints[:, PELVIS], [[460, 190], [922, 530]], atol=20)
    np.testing.assert_allclose(joints[:, 17], [[455, 62], [921, 382]], atol=15)
    assert np.all(np.ptp(left_to_right(found, "joints_camera")[..., 1], axis=1) > 1.45)


def test_a_larger_copy_gives_the_same_people(estimator, photo, found):
    [large] = estimator.predict(Image.fromarray(photo).resize((3840, 2160))).frames
    distance = np.linalg.norm((left_to_right(large) - 1) / 3 - left_to_right(found), axis=-1)
    assert np.median(distance) < 2


def test_legs_outside_the_frame_are_inferred(estimator, photo):
    [frame] = estimator.predict(photo[300:545, 740:1100]).frames
    [person] = frame.people
    ankles = MP3D.indices("left_ankle", "right_ankle")
    assert not person.confidence[ankles].any()
    assert np.all(person.joints_image[ankles, 1] > 245)


@pytest.mark.parametrize("name", ["estimator", "batched_estimator"])
def test_empty_pictures_give_nobody_at_any_batch_size(request, photo, found, name):
    noise = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    empty = [0 * photo, 0 * photo + 255, noise, photo[340:, :800], photo[:370, 540:], photo[:1, :1]]
    frames = request.getfixturevalue(name).predict([*empty, photo]).frames
    assert [len(frame.people) for frame in frames] == [0] * len(empty) + [2]
    assert np.median(np.abs(left_to_right(frames[-1]) - left_to_right(found))) < 0.5


def test_other_sizes_and_crowds_compile_nothing(estimator, photo, found, caplog):
    with jax.log_compiles():
        frames = estimator.predict([np.tile(photo[:, 300:1100], (1, 2, 1)), photo[::2, ::2]]).frames
    assert [len(frame.people) for frame in frames] == [4, 2]
    assert "Compiling" not in caplog.text


def test_the_lens_is_taken_from_the_user_then_from_exif(estimator, photo, tmp_path):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0xA405] = 50
    Image.fromarray(photo).save(tmp_path / "a.jpg", exif=exif)
    tagged = estimator.predict(tmp_path / "a.jpg").frames[0].camera
    assert (tagged.focal_source, tagged.cx, tagged.cy) == ("exif", 639.5, 359.5)
    assert tagged.fx == pytest.approx(50 * np.hypot(1280, 720) / 43.27, rel=1e-3)
    given = estimator.predict(tmp_path / "a.jpg", fov=90.0).frames[0].camera
    assert (given.focal_source, given.fx, given.focal_sd) == ("given", pytest.approx(640), 0)


def test_real_photos_keep_their_score(estimator, trunks, shared_data):
    labels = read_labels(shared_data / "coco" / "annotations" / "person_keypoints_dev.json")
    labels["images"] = labels["images"][:14]
    scene = estimator.predict([shared_data / "coco/dev" / i["file_name"] for i in labels["images"]])
    assert average_precisions(labels, PoseTable.from_frames(scene.joints, scene.frames))["ap"] > 45
