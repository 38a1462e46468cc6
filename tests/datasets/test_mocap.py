import itertools
import tarfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mp3d_jax.datasets.examples import Motion
from mp3d_jax.datasets.mocap import AsfAmc
from mp3d_jax.datasets.motion.asf_amc import parse_amc, parse_asf, pose
from mp3d_jax.datasets.motion.poses import Poses
from mp3d_jax.datasets.synthetic.bodies import shoulder_to_ankle, vary
from mp3d_jax.datasets.synthetic.views import ViewAugmentation, observe
from mp3d_jax.datasets.transforms.draws import Draws
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import MP3D, STANDARD_SHOULDER_TO_ANKLE_M
from tests.fixtures.people import STANDING_M

ASF = """A title
# A unit is one metre.
:units
  length 0.0254
:root
  order TX TY TZ RX RY RZ
:bonedata
  begin
    name upper
    direction 1 0 0
    length 2
    axis 0 0 90 XYZ
    dof rx rz
    limits (-90 90)
           (-90 90)
  end
  begin
    name lower
    direction 0 1 0
    length 1
    axis 0 0 0 XYZ
  end
:hierarchy
  begin
    root upper
    upper lower
  end
"""
AMC = ":DEGREES\n1\nroot 1 2 3 0 0 0\nupper 90 0\n2\nroot 0 0 0 90 0 450\nupper 0 0\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_forward_kinematics_worked_on_paper(newline):
    bones = pose(parse_asf(ASF.replace("\n", newline)), parse_amc(AMC.replace("\n", newline)))
    # Frame 1: the bone's own x is the world's y. Frame 2: the root turns about x, then z.
    np.testing.assert_allclose(bones["upper"].end_m, [[1, 2, 1], [0, 2, 0]], atol=1e-9)
    np.testing.assert_allclose(bones["lower"].end_m, [[1, 3, 1], [0, 2, 1]], atol=1e-9)


def test_a_skeleton_of_another_layout_is_named(tmp_path):
    with tarfile.open(tmp_path / "motion.tar", "w") as archive:
        for name, text in (("a.asf", ASF), ("a_01.amc", AMC)):
            (tmp_path / name).write_text(text)
            archive.add(tmp_path / name, name)
    with pytest.raises(Mp3dError, match=r"a_01\.amc .* lacks the bones"):
        list(AsfAmc("motion.tar").read(tmp_path))


@pytest.mark.parametrize(
    ("asf", "amc", "message"),
    [
        (ASF.replace("90 XYZ", "90 ZYX"), AMC, "order XYZ"),
        (ASF.replace(":units", ":units\nangle rad"), AMC, "degrees"),
        (ASF, AMC + "3\nroot 0 0 0 0 0 0", "upper lacks numbers"),
    ],
)
def test_what_would_be_misread_is_refused(asf, amc, message):
    with pytest.raises(ValueError, match=message):
        pose(parse_asf(asf), parse_amc(amc))


def test_a_folder_reads_as_its_archive_does(tmp_path):
    limbs = ("clavicle humerus radius", "hipjoint femur tibia")
    chains = [[side + bone for bone in limb.split()] for side in "lr" for limb in limbs]
    chains.append(["lowerback", "upperback", "thorax", "lowerneck", "head"])
    bones = [
        f"begin\nname {bone}\ndirection {i - 2} 1 0\nlength 1\naxis 0 0 0 XYZ\nend\n"
        for i, chain in enumerate(chains)
        for bone in chain
    ]
    links = [f"{a} {b}\n" for chain in chains for a, b in itertools.pairwise(chain)]
    asf = ASF.partition(":bonedata")[0] + f":bonedata\n{''.join(bones)}:hierarchy\n"
    asf += f"root {' '.join(chain[0] for chain in chains)}\n{''.join(links)}"
    files = {"01/01.asf": asf, "01/01_02.amc": AMC, "HDM_bd.ASF": asf, "cut/HDM_bd_a.AMC": AMC}
    with tarfile.open(tmp_path / "motion.tar", "w") as archive:
        for name, text in files.items():
            path = tmp_path / "motion" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            archive.add(path, name)
    folder, packed = (list(AsfAmc(name).read(tmp_path)) for name in ("motion", "motion.tar"))
    assert [clip.subject for clip in folder] == ["01", "HDM_bd"]
    np.testing.assert_equal(*([vars(clip) for clip in clips] for clips in (folder, packed)))
    (tmp_path / "motion/01/01.asf").unlink()
    with pytest.raises(Mp3dError, match=r"01_02\.amc has no \.asf"):
        list(AsfAmc("motion").read(tmp_path))


def test_real_motion_gives_upright_adults_who_face_where_their_knees_bend(shared_data):
    clip = next(AsfAmc("mocap/asf_amc.tar.xz").read(shared_data))
    at = dict(zip(MP3D.joints, clip.joints_world_m.swapaxes(0, 1), strict=True))
    assert np.percentile((at["head_top"] - at["left_ankle"])[:, 1], 80) == pytest.approx(1.62, 0.04)
    forward = np.cross(at["left_hip"] - at["right_hip"], [0, 1, 0])
    for ahead in (at["nose"] - at["head"], 2 * at["left_knee"] - at["left_hip"] - at["left_ankle"]):
        assert np.mean(np.sum(ahead * forward, axis=-1) > 0) > 0.9


@pytest.fixture(scope="module")
def filmed():
    how = ViewAugmentation(detector_chance=0.0, label_noise_m=(1e-7, 1e-7), log_focal_sd=0.0)

    def one(key):
        draws = Draws(key)
        body = vary(jnp.asarray(STANDING_M), jnp.asarray(STANDING_M), draws)
        return body, observe(body, how, draws)

    return jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), 300))


def test_varied_bodies_keep_their_size_and_their_handedness(filmed):
    bodies, view = filmed
    sizes = jax.vmap(shoulder_to_ankle)(bodies)
    np.testing.assert_allclose(sizes, STANDARD_SHOULDER_TO_ANKLE_M, rtol=1e-4)
    at = dict(zip(MP3D.joints, view.joints_camera_m.swapaxes(0, 1), strict=True))
    forward = np.cross(at["left_ear"] - at["right_ear"], at["head_top"] - at["head"])
    assert np.all(np.sum(forward * (at["nose"] - at["head"]), axis=-1) > 0)
    hips = np.linalg.norm(at["left_hip"] - at["right_hip"], axis=-1)
    assert hips.min() < 0.16 < 0.25 < hips.max()


def test_views_are_projections_of_mostly_upright_people(filmed):
    _, view = filmed
    joints = view.joints_camera_m
    np.testing.assert_allclose(view.rays, joints[..., :2] / joints[..., 2:], atol=1e-5)
    top, pelvis = MP3D.indices("head_top", "pelvis")
    assert np.mean(view.rays[:, top, 1] < view.rays[:, pelvis, 1]) > 0.95
    assert 3 <= view.confidence.sum(axis=-1).min() < 12


def test_furniture_hides_the_legs_of_the_seated_more_often():
    how = ViewAugmentation(detector_chance=0.0, cut_off_chance=0.0, furniture_chance=0.1)
    seated, legs = STANDING_M.copy(), MP3D.indices("left_knee", "right_knee")
    ankles = MP3D.indices("left_ankle", "right_ankle")
    seated[np.r_[legs, ankles]] += [0, 0.41, 0.41]
    numbers = np.random.default_rng(0).uniform(1e-4, 1 - 1e-4, (2, 500, 512)).astype("f4")
    film = jax.vmap(jax.vmap(lambda body, row: observe(body, how, Draws(row)), (None, 0)))
    confidence = np.array(jax.jit(film)(jnp.array([STANDING_M, seated]), numbers).confidence)
    hidden = np.mean(~confidence[..., ankles].any(axis=-1), axis=-1)
    np.testing.assert_allclose(hidden, [0.1, 0.5], atol=0.06)


def test_a_blanket_hides_the_legs_of_those_who_lie_and_of_nobody_else():
    how = ViewAugmentation(0.0, cut_off_chance=0.0, furniture_chance=0.0, blanket_chance=0.5)
    bodies = jnp.array([STANDING_M, STANDING_M[:, [0, 2, 1]] * [1, -1, 1]])
    numbers = np.random.default_rng(0).uniform(1e-4, 1 - 1e-4, (2, 500, 512)).astype("f4")
    film = jax.vmap(jax.vmap(lambda body, row: observe(body, how, Draws(row)), (None, 0)))
    confidence = np.array(jax.jit(film)(bodies, numbers).confidence)
    legs = MP3D.indices("left_knee", "right_knee", "left_ankle", "right_ankle")
    np.testing.assert_allclose(np.mean(~confidence[..., legs].any(-1), -1), [0, 0.5], atol=0.06)


def test_the_up_of_a_view_runs_along_a_standing_body_within_its_error_bar():
    numbers = np.random.default_rng(0).uniform(1e-4, 1 - 1e-4, (2000, 512)).astype("f4")
    how, (left, right) = ViewAugmentation(mounted_chance=0.5), MP3D.indices("left_hip", "right_hip")
    body = jnp.asarray(STANDING_M, "f4").at[left].set(STANDING_M[right] + [0, 1, 0])
    view = jax.jit(jax.vmap(lambda row: observe(body, how, Draws(row))))(numbers)
    true = view.joints_camera_m[:, left] - view.joints_camera_m[:, right]
    gaps = np.linalg.norm(view.up - true / np.linalg.norm(true, axis=-1, keepdims=True), axis=-1)
    # The median of a Rayleigh distribution is 1.18 standard deviations.
    assert 0.9 < np.median((gaps / view.up_sd)[view.up_sd < 0.2]) < 1.5


def test_floor_work_is_drawn_by_its_weight():
    frames = np.array([STANDING_M, STANDING_M[:, [0, 2, 1]]], "f4")
    drawn = Poses([Motion("a", "a", frames)], 4.0).sample(range(2000), np.random.default_rng(0))
    assert np.mean(np.ptp(drawn[..., 1], axis=1) < 1) == pytest.approx(0.8, abs=0.03)
