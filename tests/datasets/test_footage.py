import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.io
from PIL import Image
from scipy.spatial.transform import Rotation

from mp3d_jax.datasets.builders import open_photos
from mp3d_jax.datasets.human36m import Camera, Human36m
from mp3d_jax.datasets.mpi_inf_3dhp import MpiInf3dhp
from mp3d_jax.datasets.whole_photos import PhotoAugmentation, WholePhotos3d
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, LIMBS, MUPOTS
from tests.fixtures import footage
from tests.fixtures.people import project

DHP = MpiInf3dhp("dhp", subjects=(2,), stride=2, cameras=(4,))
H36M = Human36m("h36m", subjects=(9,), stride=2, longest_side_px=250)
POSES = "h36m/S9/MyPoseFeatures/D3_Positions/Walking 1.cdf"
VIDEO = "dhp/S2/Seq2/imageSequence/video_4.avi"


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    root = tmp_path_factory.mktemp("published")
    footage.write_3dhp(root / "dhp", [2], [4])
    footage.write_h36m(root / "h36m", [9])
    return root


@pytest.fixture
def root(published, tmp_path):
    return shutil.copytree(published, tmp_path / "data")


@pytest.mark.parametrize(("reader", "takes", "shift_m"), [(DHP, 2, 0.04), (H36M, 4, 0)])
def test_each_photo_has_its_own_frame_and_named_joints(root, reader, takes, shift_m):
    photos = list(open_photos(reader, root))
    assert sorted(int(photo.name[-6:]) for photo in photos) == sorted([0, 2, 4] * takes)
    for photo in photos:
        number, image = int(photo.name[-6:]), Image.open(io.BytesIO(photo.encoded))
        assert np.mean(image) == pytest.approx(20 * number, abs=4)
        expected = footage.walk(reader.JOINTS.joints)[number] + [shift_m, 0, 0]
        np.testing.assert_allclose(photo.joints_camera_m[0], expected, atol=1e-5)
        pixels = project(expected, *photo.intrinsics_px)
        np.testing.assert_allclose(photo.joints_px[0], pixels, atol=1e-3)
        low, high = photo.boxes_xyxy_px.reshape(2, 2)
        assert np.all((low < pixels) & (pixels < high) & (high < image.size))
        assert max(image.size) <= reader.longest_side_px


def test_shrinking_keeps_pixel_centres(root):
    photo = next(photo for photo in H36M.read(root) if "55011271" in photo.name)
    np.testing.assert_allclose(photo.intrinsics_px, [1145 / 4, 1143 / 4, 127.625, 128.375])


def test_frames_without_video_or_without_the_person_are_left_out(root):
    footage.write_video(root / VIDEO, footage.DHP_SIZE, frames=3)
    path = root / "dhp/S2/Seq1/annot.mat"
    stored = {name: x for name, x in scipy.io.loadmat(path).items() if "annot" in name}
    stored["annot2"][4, 0][0] += 500
    stored["annot3"][4, 0][4, 12] = np.nan
    scipy.io.savemat(path, stored)
    names = [photo.name.replace("video_4/00000", "") for photo in DHP.read(root)]
    assert names == ["S2/Seq1/2", "S2/Seq2/0", "S2/Seq2/2"]


@pytest.mark.parametrize(
    ("reader", "name"),
    [
        (DHP, "dhp/S2/Seq1/annot.mat"),
        (DHP, "dhp/S2/Seq2/camera.calibration"),
        (DHP, VIDEO),
        (H36M, "h36m/metadata.xml"),
        (H36M, POSES),
    ],
)
def test_a_damaged_or_missing_file_is_named(root, reader, name):
    path = root / name
    path.write_bytes(path.read_bytes()[:400])
    with pytest.raises(Mp3dError, match=f"{path.name}: "):
        list(reader.read(root))
    path.unlink()
    with pytest.raises(Mp3dError, match=f"{path.name}: is missing.*{reader.SOURCE}"):
        open_photos(reader, root)


def test_a_resized_video_is_refused(root):
    footage.write_video(root / VIDEO, (64, 48))
    with pytest.raises(Mp3dError, match="is 64x48, but its labels are for 128x96"):
        list(DHP.read(root))


@pytest.mark.parametrize(
    ("reader", "change"),
    [(DHP, {"cameras": (14,)}), (DHP, {"stride": 0}), (H36M, {"subjects": (0,)})],
)
def test_impossible_choices_are_refused(reader, change):
    with pytest.raises(Mp3dError):
        replace(reader, **change)


def test_human36ms_distortion_by_hand():
    lens, distortion = np.array([100.0, 200, 5, 7]), np.array([0.1, 0.2, 0.4, 0.01, 0.02])
    camera = Camera("", np.eye(3), np.zeros(3), lens, distortion)
    gain = 1 + 0.1 / 4 + 0.2 / 16 + 0.4 / 64 + 0.01 * 0.4 + 0.02 * 0.3
    expected = [100 * (0.3 * gain + 0.02 / 4) + 5, 200 * (0.4 * gain + 0.01 / 4) + 7]
    np.testing.assert_allclose(camera.view(np.array([0.6, 0.8, 2]))[0], expected)


def test_the_real_cameras_all_see_someone_upright_in_the_middle_of_the_room(shared_data):
    for subject in (1, 5, 6, 7, 8, 9, 11):
        for camera in H36M.cameras(shared_data, subject):
            (feet, head), camera_m = camera.view(np.array([[0, 0, 0], [0, 0, 1.7]]))
            assert np.all((camera_m[:, 2] > 3) & (camera_m[:, 2] < 7))
            assert 100 < head[1] < feet[1] - 250 < 650
            assert np.all(np.abs(np.array([head[0], feet[0]]) - 500) < 200)
    # As VideoPose3D lists S1's first camera.
    theirs = Rotation.from_quat([-0.15007, -0.75524, 0.62233, 0.14071]).as_matrix().T
    np.testing.assert_allclose(H36M.cameras(shared_data, 1)[0].R_camera_world, theirs, atol=1e-4)


def test_the_real_metadata_lists_thirty_performances_but_for_the_corrupt_one(shared_data):
    assert [len(H36M._pose_files(shared_data, subject)) for subject in (9, 11)] == [30, 29]


@pytest.mark.parametrize("flip", [0.0, 1.0])
def test_a_flipped_photos_pose_still_projects_to_its_joints(root, flip):
    photo = list(DHP.read(root))[1]
    example = WholePhotos3d(MUPOTS, COCO, 128, 2, PhotoAugmentation((1.0, 1.0), flip, 0.0))(
        photo, np.random.default_rng(0)
    )
    fx, fy, cx, cy = photo.intrinsics_px
    pixels = project(example["joints_camera_m"], fx, fy, 127 - cx if flip else cx, cy)
    limbs = COCO.indices(*LIMBS.joints)
    expected = pixels[MUPOTS.indices(*LIMBS.joints)]
    np.testing.assert_allclose(example["joints_px"][0, limbs], expected, atol=1e-3)
    assert np.flatnonzero(example["labelled"][0]).tolist() == limbs.tolist()
    assert example["has_3d"]
