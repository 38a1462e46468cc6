import jax
import numpy as np
import pytest
from PIL import Image

from mp3d_jax.geometry.skeletons import MP3D

PELVIS, NECK = MP3D.indices("pelvis", "neck")


def test_black_frames_in_batches_show_nobody(trunks, batched_estimator):
    black = np.zeros((9, 360, 640, 3), np.uint8)
    frames = batched_estimator.predict(black, sequence=True).frames
    assert [(frame.index, frame.people) for frame in frames] == [(i, ()) for i in range(9)]


def test_someone_seen_from_the_waist_up_keeps_their_distance(estimator, street):
    lens = 800.0, 800.0, 200.0, 200.0
    photos = street[:360, 260:660], street[:180, 260:660]
    scene = estimator.predict(photos, intrinsics=lens, off_centre=True)
    [whole], [half] = (frame.people for frame in scene.frames)
    legs = MP3D.indices("left_knee", "right_knee", "left_ankle", "right_ankle")
    assert whole.confidence[legs].all()
    assert not half.confidence[legs].any()
    assert half.confidence[MP3D.indices("nose", "left_shoulder", "right_shoulder")].all()
    np.testing.assert_allclose(half.joints_image[NECK], whole.joints_image[NECK], atol=10)
    assert half.joints_camera[NECK, 2] == pytest.approx(whole.joints_camera[NECK, 2], rel=0.2)
    assert half.depth_sd > whole.depth_sd


def test_a_small_person_in_full_hd_is_found(estimator, street, woman):
    scale = 240 / 295
    photo = Image.fromarray(street[340:, :800]).resize((1920, 1080))
    photo.paste(Image.fromarray(woman).resize((int(180 * scale), int(340 * scale))), (1500, 700))
    [person] = estimator.predict(photo).frames[0].people
    expected_px = scale * np.array([97, 170]) + (1500, 700)
    np.testing.assert_allclose(person.joints_image[PELVIS], expected_px, atol=24)


def test_more_people_compile_nothing(estimator, woman, caplog):
    def count(people):
        photo = np.full((680, 1280, 3), 128, np.uint8)
        for i in range(people):
            photo[300:640, 250 * i + 50 : 250 * i + 230] = woman
        return len(estimator.predict(photo).frames[0].people)

    assert count(1) == 1
    with jax.log_compiles():
        assert [count(2), count(5)] == [2, 5]
    assert "Compiling" not in caplog.text
