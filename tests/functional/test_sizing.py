"""Scenes drawn on paper. Each person arrives as the lifter would leave them: of standard size."""

import dataclasses
import types

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from mp3d_jax.functional.sizing import Mount, Posed, sized
from mp3d_jax.functional.stance import log_limb_size
from mp3d_jax.geometry.cameras import Camera
from mp3d_jax.geometry.skeletons import COCO, MP3D, Skeleton
from mp3d_jax.placement.standing import Groups
from tests.fixtures.people import STANDING_M

PELVIS = MP3D.joints.index("pelvis")
KNEES, ANKLES = (MP3D.indices(f"left_{j}", f"right_{j}") for j in ("knee", "ankle"))
ROWS = 512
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
    looks: float | None = None
    """The log odds from the pixels of being a child of 1.15 m."""

    def body(self, camera_height=1.4):
        body = STANDING_M.copy()
        body[:5] = body[0] + (body[:5] - body[0]) * self.face
        if self.seated:
            legs = np.r_[KNEES, ANKLES]
            body[:, 1] -= 0.415 * ~np.isin(np.arange(len(body)), legs)
            body[legs, 2] += 0.415
        place = [self.x, camera_height - self.above, self.z]
        return body * [1, -1, -1] * self.height / 1.72 + place


def solve(
    frames, *, pitch_deg=0.0, camera_height=1.4, lens_sd=0.0, still=False, heights_m=None,
    up=None, up_sd=0.05, mount=Mount(), zoom=1.0,  # noqa: B008
):  # fmt: skip
    """Also each detection's error in ln(depth). Ids count within each frame.

    Every call has the shapes of a short clip in `predict`, and so shares its compiled program.
    """
    people = [person for frame in frames for person in frame]
    count, turn = len(people), Rotation.from_euler("x", pitch_deg, degrees=True).as_matrix()
    true = np.reshape([p.body(camera_height) for p in people], (-1, 22, 3)) @ turn.T
    factor = np.array([1.72 / p.height * np.exp(p.error) for p in people])
    joints_m = true * factor[:, None, None]
    joints_m[..., 2] += (zoom - 1) * joints_m[:, PELVIS, 2:]
    # A lifter errs in distance by misjudging foreshortening, and so keeps its bones.
    roots_m, errors = joints_m[:, PELVIS, None], np.exp([p.error for p in people])[:, None, None]
    joints_m = roots_m + (joints_m - roots_m) / errors
    joints_m[..., 1] += (true[:, ANKLES[0], 1] * factor - joints_m[:, ANKLES[0], 1])[:, None]
    weight = np.ones(true.shape[:2])
    weight[np.ix_([not p.legs for p in people], np.r_[KNEES, ANKLES])] = 0
    frame = np.repeat(np.arange(len(frames)), [len(own) for own in frames])
    person = np.concatenate([np.arange(len(own)) for own in frames])
    groups = frame, person, frame * (not still), person if still else np.arange(count)

    def padded(values, blank):
        rest = np.full((ROWS - count, *np.shape(values)[1:]), blank)
        return np.float32(np.concatenate([values, rest]))

    variance = padded([p.sd**2 for p in people], 1)
    camera = Camera(
        *np.float32([[900 * zoom] * 2, [639.5, 359.5]]),
        size_px=np.float32([1280, 720]),
        log_focal_sd=np.float32(lens_sd),
        up=np.tile(np.float32(turn @ UP if up is None else up), (ROWS, 1)),
        up_sd=np.full(ROWS, up_sd, "f4"),
    )
    looks = None
    if any(p.looks is not None for p in people):
        looks = padded([[0, -3, p.looks, -3] for p in people], 0)
    found = sized(
        Posed(padded(joints_m, 1), padded(weight, 0), padded(weight, 0), variance, looks),
        camera,
        Groups(*(np.r_[x, count:ROWS].astype("i4") for x in groups)),
        padded([(heights_m or {}).get(i, np.nan) for i in person], np.nan),
        Mount(*np.float32(mount)),
        skeleton=MP3D,
        root=PELVIS,
    )
    found = jax.device_get(found)
    depth_m = found.joints_m[:count, PELVIS, 2]
    result = types.SimpleNamespace(
        height_m=found.height_m[:count],
        log_depth_sd=found.depth_sd_m[:count] / depth_m,
        floors=[(n, h) if seen else None for n, h, seen, _ in zip(*found.floors, strict=True)],
        found=found,
    )
    return result, np.log(depth_m / true[:, PELVIS, 2])


def height_above(floor, point):
    return np.dot(floor[0], point) + floor[1]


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


@pytest.mark.parametrize("pose", [{}, {"seated": True}, {"legs": False}])
def test_looks_make_a_child_of_someone_alone(pose):
    sized, error = solve([[Someone(0, 4, 1.15, looks=5, **pose)]])
    assert sized.height_m[0] == pytest.approx(1.15, abs=0.03)
    assert abs(error[0]) < 0.05


@pytest.mark.parametrize("still", [False, True])
def test_frames_that_repeat_a_doubtful_look_widen_the_bar_and_make_no_child(still):
    frame = [Someone(0, 4, 1.15, looks=2.5)]
    (photo, _), (clip, error) = solve([frame]), solve([frame] * 100, still=still)
    np.testing.assert_allclose(clip.height_m, 1.72, atol=0.01)
    np.testing.assert_allclose(clip.log_depth_sd, photo.log_depth_sd[0], rtol=0.05)
    assert np.all(abs(error) < 1.645 * clip.log_depth_sd)


def test_riders_make_no_child_of_someone_who_stands_behind_them():
    riders = [Someone(x, 9, above=0.7, seated=True) for x in (0, 2.5)]
    sized, _ = solve([[Someone(-2, 11), *riders]], camera_height=1.9)
    assert sized.height_m[0] > 1.6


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


def test_a_grandstand_is_no_floor():
    sized, error = solve([[Someone(0, 5), Someone(-1, 10, above=2.5), Someone(1, 10, above=2.5)]])
    np.testing.assert_allclose(error, 0, atol=0.03)
    floor = sized.floors[0]
    assert floor is None or height_above(floor, [0, 1.4, 5]) == pytest.approx(0, abs=0.1)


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


def test_without_feet_there_is_no_floor_but_a_given_height_counts():
    sized, error = solve([[Someone(0, 3, 1.1, legs=False)]], heights_m={0: 1.1}, lens_sd=0.2)
    assert sized.floors[0] is None
    assert error == pytest.approx(0, abs=0.001)
    assert 0.2 < sized.log_depth_sd[0] < 0.21


def test_limbs_are_measured_only_where_the_skeleton_has_them():
    body = jax.numpy.array(1.2 * STANDING_M[None])
    assert log_limb_size(body, MP3D) == pytest.approx(np.log(1.2), abs=0.01)
    assert log_limb_size(body[:, :13], Skeleton(COCO.joints[:13])) == 0


@pytest.mark.parametrize("height", [1.1, 1.55, 1.95])
def test_a_known_mount_measures_someone_alone(height):
    mount = Mount(3.0, np.radians(25))
    options = {"camera_height": 3.0, "pitch_deg": 25, "mount": mount, "up": UP, "up_sd": 0.26}
    sized, error = solve([[Someone(0.5, 5, height, sd=0.02)]], **options)
    assert sized.height_m[0] == pytest.approx(height, rel=0.03)
    assert abs(error[0]) < 0.025
    assert sized.found.measured[0]
    assert sized.floors[0][1] == pytest.approx(3.0, abs=0.001)
    assert np.degrees(np.arcsin(-sized.found.camera.up[0, 2])) == pytest.approx(25, abs=0.05)


def test_a_known_mount_mends_the_lens():
    options = {"camera_height": 3.0, "pitch_deg": 25, "mount": Mount(3.0, np.radians(25))}
    sized, error = solve([[Someone(-1, 4), Someone(1, 7)]], zoom=1.35, lens_sd=0.3, **options)
    assert sized.found.camera.focal_px[0] == pytest.approx(900, rel=0.04)
    assert sized.found.camera.log_focal_sd < 0.1
    np.testing.assert_allclose(error, 0, atol=0.04)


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
    assert error.reshape(-1, 2).std(axis=0).max() < 0.022  # The lifter's own is 0.02.
    assert np.abs(error.reshape(-1, 2)[40:50].mean(axis=0)).max() < 0.03
    floor, feet = (
        sized.floors[0 if still else 45],
        frames[45][0].body()[ANKLES[0]] * np.exp(error[90]),
    )
    assert not still or height_above(floor, feet) == pytest.approx(0.35 + 0.08, abs=0.07)


def test_a_moving_camera_has_a_floor_in_each_frame():
    sinking = [[Someone(0, 4, above=0.01 * i)] for i in range(90)]
    sized, error = solve(sinking)
    for i in (20, 70):
        floor, ankle = sized.floors[i], sinking[i][0].body()[ANKLES[0]]
        assert height_above(floor, ankle) == pytest.approx(0.08, abs=0.03)
    np.testing.assert_allclose(error, 0, atol=0.005)


def test_paths_mend_a_wrong_up_and_standing_still_does_not():
    wrong = Rotation.from_euler("x", 4, degrees=True).apply(UP)
    options = {"still": True, "up": wrong, "up_sd": np.radians(4)}
    errors = np.random.default_rng(0).normal(0, 0.03, 90)
    walking, standing = walk(90), [[Someone(0, 8, error=e)] for e in errors]
    assert solve(walking, **options)[0].floors[0][0] @ UP > np.cos(np.radians(1))
    assert solve(standing, **options)[0].floors[0][0] @ wrong > np.cos(np.radians(2))


def test_a_still_floor_corrects_someone_who_sits_down():
    frames = [[Someone(0, 4)]] * 60 + [[Someone(0, 4, error=0.15, sd=0.12, seated=True)]] * 60
    _, error = solve(frames, still=True)
    assert np.abs(error[[20, 100]]).max() < 0.08


def test_short_tracks_do_not_outvote_a_lasting_one():
    doubles = [Someone(0.1 * i, 4, above=0.1) for i in range(8)]
    sized, _ = solve([[Someone(0, 4), *doubles]] + [[Someone(0, 4)]] * 60, still=True)
    assert sized.height_m[0] == pytest.approx(1.72, abs=0.01)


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
    assert np.abs(error[heights > 1.5]).max() < 0.04
    assert np.mean(np.abs(error[heights < 1.5]) < 0.04) >= 0.9


@given(st.integers(0, 2**31), st.booleans(), st.floats(-40, 40))
def test_any_scene_gives_finite_sizes(seed, still, pitch_deg):
    rng = np.random.default_rng(seed)
    frames = [
        [
            Someone(
                rng.normal(0, 30),
                rng.uniform(30, 90),
                above=rng.normal(0, 10),
                sd=rng.uniform(0.002, 1),
            )
            for _ in range(rng.integers(5))
        ]
        for _ in range(3)
    ]
    sized, _ = solve(frames, still=still, pitch_deg=pitch_deg, up=UP)
    assert np.all((sized.height_m > 0.4) & (sized.height_m < 2.8) & (sized.log_depth_sd > 0))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(sized.found))
