"""Scenes drawn on paper. Each person arrives as the lifter would leave them: of standard size."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import COCO, MP3D, Skeleton
from mp3d_jax.inference.shots import Shot
from mp3d_jax.inference.sizes import infer_sizes
from mp3d_jax.scene import Camera
from tests.fixtures.people import STANDING_M, project

PELVIS = MP3D.joints.index("pelvis")
KNEES, ANKLES = (MP3D.indices(f"left_{j}", f"right_{j}") for j in ("knee", "ankle"))
CAMERA = Camera(1280, 720, 900.0, 900.0, 639.5, 359.5, "given", 0.0)
UP = np.array([0.0, -1.0, 0.0])


@dataclasses.dataclass
class Someone:
    x: float
    z: float
    height: float = 1.72
    above: float = 0.0
    error: float = 0.0
    """The lifter's, in ln(distance)."""
    sd: float = 0.03
    seated: bool = False
    legs: bool = True
    face: float = 1.0

    def body(self, camera_height=1.4):
        body = STANDING_M.copy()
        body[:5] = body[0] + (body[:5] - body[0]) * self.face
        if self.seated:
            legs = np.r_[KNEES, ANKLES]
            body[:, 1] -= 0.415 * ~np.isin(np.arange(len(body)), legs)
            body[legs, 2] += 0.415
        place = [self.x, camera_height - self.above, self.z]
        return body * [1, -1, -1] * self.height / 1.72 + place


def staged(frames, *, pitch_deg=0.0, camera_height=1.4, skeleton=MP3D, lens_sd=0.0, **shot):
    """The shot, its arrays for `infer_sizes`, and how much too far each sighting is."""
    people = [person for frame in frames for person in frame]
    turn = Rotation.from_euler("x", pitch_deg, degrees=True).as_matrix()
    true = np.reshape([p.body(camera_height) for p in people], (-1, 22, 3)) @ turn.T
    factor = np.array([1.72 / p.height * np.exp(p.error) for p in people])
    weight = np.ones(true.shape[:2])
    weight[np.ix_([not p.legs for p in people], np.r_[KNEES, ANKLES])] = 0
    ids = [np.arange(len(frame)) for frame in frames]
    arrays = (
        skeleton.take_from(MP3D, true * factor[:, None, None], axis=1),
        skeleton.take_from(MP3D, weight, axis=1),
        np.array([p.sd**2 for p in people], float),
        np.array([lens_sd]),
    )
    return Shot(CAMERA, [nobody()] * len(frames), ids, **shot), arrays, factor


def solve(frames, *, skeleton=MP3D, **options):
    """Also each sighting's error in ln(depth). Ids count within each frame."""
    shot, arrays, factor = staged(frames, skeleton=skeleton, **options)
    sized = infer_sizes([shot], skeleton, *arrays)
    return sized._replace(floors=sized.floors[0]), np.log(factor * sized.scale)


def height_above(floor, point):
    return np.dot(floor.up, point) + floor.camera_height


def nobody():
    return People.unpadded(np.zeros((0, 4)), np.zeros(0), np.zeros((0, 22, 2)), np.zeros((0, 22)))


@pytest.mark.parametrize("distance", [3, 7])
@pytest.mark.parametrize(("camera_height", "pitch_deg"), [(1.1, 0), (1.6, 10), (3.0, 30)])
def test_a_child_lands_beside_the_adult(distance, camera_height, pitch_deg):
    pair = [Someone(-0.4, distance), Someone(0.4, distance, height=1.1)]
    sized, error = solve([pair], camera_height=camera_height, pitch_deg=pitch_deg)
    np.testing.assert_allclose(error, 0, atol=0.04)
    np.testing.assert_allclose(sized.height_m, [1.72, 1.1], atol=0.05)


def test_a_large_face_settles_a_doubt_but_makes_no_child_alone():
    adult, child = Someone(-0.5, 4), Someone(0.5, 6, 1.1, face=1.3)
    assert solve([[adult, child]])[0].height_m[1] == pytest.approx(1.1, abs=0.05)
    assert solve([[adult, dataclasses.replace(child, face=1)]])[0].height_m[1] > 1.6
    assert solve([[child]], camera_height=3)[0].height_m[0] == pytest.approx(1.72, abs=0.01)


def test_the_floor_brings_a_sitter_back_and_leaves_their_size():
    sitter = Someone(0, 4, error=0.2, sd=0.15, seated=True)
    sized, error = solve([[Someone(-1, 4), sitter, Someone(1, 4)]])
    assert np.abs(error).max() < 0.07
    assert sized.height_m[1] == pytest.approx(1.72, abs=0.08)


@pytest.mark.parametrize("above", [-60, -2.5, 0.5, 0.9, 1.5, 3.0, 60])
def test_someone_on_another_level_moves_nobody(above):
    sized, error = solve([[Someone(-1, 5), Someone(0, 5, above=above), Someone(1, 6)]])
    np.testing.assert_allclose(error, 0, atol=0.03)
    assert height_above(sized.floors[0], [-1, 1.4, 5]) == pytest.approx(0, abs=0.04)


@pytest.mark.parametrize("camera_height", [0.0, 0.4, 1.4, 2.2, 2.8, 6.0])
@pytest.mark.parametrize("count", [1, 3])
def test_the_height_of_the_camera_resizes_no_adult(camera_height, count):
    _, error = solve([[Someone(i - 1, 8) for i in range(count)]], camera_height=camera_height)
    np.testing.assert_allclose(error, 0, atol=0.01)


def test_adults_are_told_apart_and_stay_average_together():
    heights = 1.72 * np.exp([-0.07, 0.07, 0, 0.07, -0.07])
    sized, error = solve([[Someone(i - 2, 5, height) for i, height in enumerate(heights)]])
    assert np.abs(error).max() < 0.04
    assert np.log(sized.height_m / 1.72).mean() == pytest.approx(0, abs=0.005)


def test_a_given_height_is_kept_and_helps_the_neighbours():
    people = [Someone(-0.5, 4, 1.9), Someone(0.5, 4, 1.9)]
    (before, wrong), (after, error) = solve([people]), solve([people], heights_m={0: 1.9})
    assert after.height_m[0] == pytest.approx(1.9)
    assert abs(error[0]) < 0.025
    assert abs(error[1]) < 0.6 * abs(wrong[1])
    assert np.all(after.log_depth_sd < [0.7, 1] * before.log_depth_sd)


@pytest.mark.parametrize("skeleton", [MP3D, Skeleton(COCO.joints[:13])])
def test_without_feet_there_is_no_floor_but_a_given_height_counts(skeleton):
    people = [Someone(0, 3, 1.1, legs=False)]
    sized, error = solve([people], skeleton=skeleton, heights_m={0: 1.1}, lens_sd=0.2)
    assert sized.floors == [None]
    assert error == pytest.approx(0, abs=0.001)
    assert 0.2 < sized.log_depth_sd[0] < 0.21


@pytest.mark.parametrize("still", [False, True])
def test_a_shot_of_nobody(still):
    sized, _ = solve([[], []], still=still)
    assert (len(sized.scale), sized.floors) == (0, [None, None])


def test_photos_that_are_solved_together_do_not_affect_each_other():
    pair = [Someone(-0.4, 4, error=0.05), Someone(0.4, 5, 1.1, face=1.3)]
    photos = [
        ([pair], {"pitch_deg": 20, "lens_sd": 0.3}),
        ([[]], {}),
        ([pair[::-1]], {"camera_height": 0.8, "up": UP, "heights_m": {0: 1.2}}),
        ([[*pair, Someone(1, 6, seated=True)]], {"up": UP, "up_sd": 0.1, "still": True}),
        ([pair[:1]], {"camera_height": 3}),
    ]
    shots, arrays, _ = zip(*(staged(frames, **options) for frames, options in photos), strict=True)
    together = infer_sizes(shots, MP3D, *map(np.concatenate, zip(*arrays, strict=True)))
    alone = [solve(frames, **options)[0] for frames, options in photos]
    np.testing.assert_allclose(together[:3], np.hstack([sized[:3] for sized in alone]))
    assert together.floors.pop(1) == alone.pop(1).floors == [None]
    for [ours], [theirs] in zip(together.floors, (sized.floors for sized in alone), strict=True):
        np.testing.assert_allclose(
            [*ours.up, ours.camera_height], [*theirs.up, theirs.camera_height], atol=1e-9
        )


def walk(frames, rng=None):
    """An adult and a child go away from the camera, and the adult jumps half-way."""
    noise = np.zeros((frames, 2)) if rng is None else rng.normal(0, 0.02, (frames, 2))
    jump = np.maximum(0.35 - ((np.arange(frames) - frames // 2) / 13) ** 2, 0)
    return [
        [Someone(-0.5, z, above=up, error=a), Someone(0.5, z, 1.1, error=b)]
        for z, up, (a, b) in zip(np.linspace(3, 7, frames), jump, noise, strict=True)
    ]


@pytest.mark.parametrize("still", [False, True])
def test_video_gains_no_jitter_and_keeps_a_jump(still):
    frames = walk(90, np.random.default_rng(0))
    sized, error = solve(frames, still=still)
    assert np.ptp(sized.height_m.reshape(-1, 2), axis=0).max() == 0
    np.testing.assert_allclose(sized.height_m[:2], [1.72, 1.1], atol=0.06)
    assert np.abs(np.diff(np.log(sized.scale).reshape(-1, 2), 2, axis=0)).max() < 0.001
    assert np.abs(error.reshape(-1, 2)[40:50].mean(axis=0)).max() < 0.03
    floor, feet = sized.floors[45], frames[45][0].body()[ANKLES[0]] * np.exp(error[90])
    assert height_above(floor, feet) == pytest.approx(0.35 + 0.08, abs=0.07)


def test_only_a_still_camera_has_one_floor():
    frames = [*walk(40), []]
    assert len(set(solve(frames, still=True)[0].floors)) == 1
    sinking = [[Someone(0, 4, above=0.01 * i)] for i in range(90)]
    sized, error = solve([*sinking, []])
    for i in (20, 70):
        floor, ankle = sized.floors[i], sinking[i][0].body()[ANKLES[0]]
        assert height_above(floor, ankle) == pytest.approx(0.08, abs=0.03)
    np.testing.assert_allclose(error, 0, atol=0.005)
    assert sized.floors[-1] is None


def test_paths_mend_a_wrong_up_and_standing_still_does_not():
    wrong = Rotation.from_euler("x", 4, degrees=True).apply(UP)
    options = {"still": True, "up": wrong, "up_sd": np.radians(4)}
    errors = np.random.default_rng(0).normal(0, 0.03, 90)
    walking, standing = walk(90), [[Someone(0, 8, error=e)] for e in errors]
    assert solve(walking, **options)[0].floors[0].up @ UP > np.cos(np.radians(1))
    assert solve(standing, **options)[0].floors[0].up @ wrong > np.cos(np.radians(1))


def test_a_still_floor_corrects_someone_who_sits_down():
    frames = [[Someone(0, 4)]] * 60 + [[Someone(0, 4, error=0.15, sd=0.12, seated=True)]] * 60
    _, error = solve(frames, still=True)
    assert np.abs(error[[20, 100]]).max() < 0.06


def test_intervals_hold_nine_depths_in_ten():
    rng = np.random.default_rng(0)

    def someone():
        height = 1.72 * np.exp(rng.normal(0, 0.06)) if rng.random() > 0.08 else rng.uniform(1, 1.5)
        sd = rng.uniform(0.02, 0.1)
        return Someone(rng.uniform(-2, 2), rng.uniform(3, 7), height, 0, rng.normal(0, sd), sd)

    results = [solve([[someone() for _ in range(3)]]) for _ in range(150)]
    assert 0.85 < np.mean([np.abs(e) < 1.645 * sized.log_depth_sd for sized, e in results]) < 0.96


def test_a_crowd_has_one_floor_and_its_children():
    rng = np.random.default_rng(0)
    places, heights = rng.uniform([-6, 5], [6, 15], (300, 2)), np.tile([1.1, *[1.72] * 9], 30)
    _, error = solve([[Someone(*p, h) for p, h in zip(places, heights, strict=True)]])
    np.testing.assert_allclose(error, 0, atol=0.04)


@given(st.integers(0, 2**31), st.booleans(), st.floats(-180, 180))
def test_any_scene_gives_finite_sizes(seed, still, pitch_deg):
    rng = np.random.default_rng(seed)
    frames = [
        [
            Someone(*rng.normal(0, 30, 2), above=rng.normal(0, 10), sd=rng.uniform(0.002, 1))
            for _ in range(rng.integers(5))
        ]
        for _ in range(3)
    ]
    sized, _ = solve(frames, still=still, pitch_deg=pitch_deg)
    assert np.all((sized.scale > 0.2) & (sized.scale < 2.5) & (sized.log_depth_sd > 0))
    assert np.isfinite([(*f.up, f.camera_height) for f in sized.floors if f]).all()


def test_a_lens_from_exif_stays_and_the_lifted_child_keeps_their_image(estimator):
    camera = dataclasses.replace(CAMERA, focal_source="exif", focal_sd=135.0)
    true = np.array([Someone(-0.4, 4).body(), Someone(0.4, 4, 1.1).body()])
    xy_px = project(true, 900, 900, 639.5, 359.5)
    seen = People.unpadded(np.zeros((2, 4)), np.ones(2), xy_px, np.ones((2, 22)))
    [placed] = estimator._lifting([Shot(camera, [seen], [np.arange(2)], up=UP, up_sd=0.05)])
    assert placed.camera == camera
    np.testing.assert_allclose(placed.joints_camera_m[:, PELVIS, 2], 4, rtol=0.06)
    np.testing.assert_allclose(project(placed.joints_camera_m, 900, 900, 639.5, 359.5), xy_px)
    assert 0.16 < placed.depth_sd_m[0] / placed.joints_camera_m[0, PELVIS, 2] < 0.2
    assert placed.floors[0].camera_height == pytest.approx(1.4, abs=0.15)
