from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from mp3d_jax.geometry.skeletons import COCO, LIMBS, LSP, MP3D, Skeleton
from mp3d_jax.scene import Camera, Floor, Frame, Person
from mp3d_jax.viz.overlay import draw_overlay
from mp3d_jax.viz.picture import draw_picture
from mp3d_jax.viz.stage import fit_stage
from tests.fixtures.people import STANDING_M
from tests.io.exports import scenes
from tests.io.exports.scenes import floorless, turned, with_added_joint

HEIGHT_M = {"ankle": 0.08, "knee": 0.5, "hip": 0.9, "wrist": 0.9, "elbow": 1.1, "shoulder": 1.4}


def standing(skeleton, x, z):
    """Someone on a floor 1.5 m below a level camera."""
    joints = []
    for name in skeleton.joints:
        side, _, part = name.partition("_")
        across = {"left": 0.2, "right": -0.2}.get(side, 0)
        joints.append([x + across, 1.5 - HEIGHT_M.get(part, 1.6), z])
    return np.array(joints)


def frame_of(bodies, size=(640, 480), confidence=1.0):
    centre = (np.array(size) - 1) / 2
    people = tuple(
        Person(
            i,
            1.0,
            np.zeros(4),
            b[:, :2] / b[:, 2:] * 500 + centre,
            b,
            np.full(len(b), confidence),
            0.3,
        )
        for i, b in enumerate(bodies)
    )
    return Frame("a", 0, None, Camera(*size, 500.0, 500.0, *centre, "given", 0.0), people)


def test_standing_people_level_a_pitched_camera():
    R_cam_level = Rotation.from_euler("x", 30, degrees=True).as_matrix()
    bodies = [standing(MP3D, x, z) @ R_cam_level.T for x, z in ((-1, 3), (1, 7))]
    frame = frame_of(bodies)
    stage = fit_stage([frame], MP3D)
    ankles_m = [stage.joints_m(p)[MP3D.joints.index("left_ankle")] for p in frame.people]
    np.testing.assert_allclose(ankles_m, [[-0.8, 3, -1.42], [1.2, 7, -1.42]], atol=1e-6)
    assert stage.low_m[2] == pytest.approx(-1.5)

    inferred = fit_stage([frame_of(bodies, confidence=0.0)], MP3D)
    np.testing.assert_allclose(inferred.R_stage_cam[2], [0, -1, 0])


@pytest.mark.parametrize("axis", "xz")
def test_someone_lying_does_not_tilt_the_floor(axis):
    body = Rotation.from_euler(axis, 90, degrees=True).apply(standing(MP3D, 0, 0))
    stage = fit_stage([frame_of([body + np.array([0, 1, 5])])], MP3D)
    np.testing.assert_allclose(stage.R_stage_cam[2], [0, -1, 0])


def test_the_stage_holds_a_whole_walk_but_no_outlier():
    frames = [frame_of([standing(MP3D, 0, z)]) for z in np.linspace(2, 25, 20)]
    far = frame_of([standing(MP3D, 0, 300)])
    stage = fit_stage([*frames, far], MP3D)
    assert all(stage.holds(frame.people[0]) for frame in frames)
    assert not stage.holds(far.people[0])


def test_the_overlay_marks_joints_where_they_are():
    def ankle_colours(confidence):
        frame = frame_of([standing(LIMBS, 0, 4)], confidence=confidence)
        image = draw_overlay(frame, np.zeros((480, 640, 3), np.uint8), LIMBS, (1280, 720))
        # Scaled by 1.5 and centred: (160 + 1.5 * (320 ± 25), 1.5 * (240 + 177.5)).
        assert image.getpixel((640, 626)) == (0, 0, 0)
        return sum(image.getpixel((677, 626))), sum(image.getpixel((602, 626)))

    left, right = ankle_colours(1.0)
    assert left > right > ankle_colours(0.0)[1] > 0


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("skeleton", "depths", "size"),
    [
        (MP3D, [], (640, 480)),
        (MP3D, range(3, 33), (1081, 1921)),
        (COCO, [3, 1e6], (1, 1)),
        (LSP, [1e-4, -2, np.nan], (9000, 3)),
        (Skeleton(("tail",)), [4], (3, 9000)),
    ],
)
def test_any_scene_can_be_drawn(skeleton, depths, size):
    frame = frame_of([standing(skeleton, i % 5 - 2, z) for i, z in enumerate(depths)], size)
    pixels = np.zeros((*size[::-1], 3), np.uint8)
    picture = draw_picture(frame, pixels, skeleton, fit_stage([frame], skeleton))
    assert picture.width % 2 == picture.height % 2 == 0
    assert max(picture.size) <= 1920


def test_each_frame_stands_on_its_own_floor():
    frames = []
    for pitch, camera_height in ((0, 1.5), (25, 2.5)):
        R_cam_level = Rotation.from_euler("x", pitch, degrees=True)
        # Half a metre up in the air, and inferred, so that only the floor can tell.
        body = R_cam_level.apply(standing(MP3D, 0, 4) + np.array([0, camera_height - 2, 0]))
        floor = Floor(tuple(R_cam_level.apply([0, -1, 0]).tolist()), camera_height)
        frames.append(replace(frame_of([body], confidence=0.0), floor=floor))
    for frame in frames:
        stage = fit_stage(frames, MP3D).under(frame)
        ankle_m = stage.joints_m(frame.people[0])[MP3D.joints.index("left_ankle")]
        np.testing.assert_allclose(ankle_m - [0, 0, stage.low_m[2]], [0.2, 4, 0.58], atol=1e-6)
        assert stage.high_m[2] - stage.low_m[2] == pytest.approx(2.1)


def test_without_a_floor_each_frame_stands_on_its_own_gravity():
    lying = {0: turned(STANDING_M - [0, 0, 4], "left_ankle", MP3D.joints, [70, 0, 0])}
    frames = [floorless(scenes.frame_of(lying, pitch_deg=pitch)) for pitch in (0.0, 40.0)]
    for frame in frames:
        stage = fit_stage(frames, MP3D).under(frame)
        above_m = stage.joints_m(frame.people[0])[:, 2] - stage.low_m[2]
        np.testing.assert_allclose(above_m, lying[0][:, 1] - lying[0][:, 1].min() + 0.08, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_a_joint_that_the_lifter_lacks_is_drawn_on_the_photo_alone():
    plain = scenes.clip([0.0])[0]
    before, after = (
        np.asarray(draw_picture(s.frames[0], None, joints, fit_stage(s.frames, joints)))
        for s in (plain, with_added_joint(plain))
        for joints in [Skeleton(s.joints)]
    )
    assert (before != after)[:, :1280].any() and (before == after)[:, 1280:].all()
