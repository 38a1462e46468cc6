"""Every reader of photos, on generated files in its published layout."""

import json
import shutil
import tarfile
from dataclasses import replace

import numpy as np
import pytest
import scipy.io
from PIL import Image

from mp3d_jax.datasets import mpii, panoptic
from mp3d_jax.datasets.builders import make_builder, open_photos
from mp3d_jax.datasets.command import READERS, main
from mp3d_jax.datasets.examples import decode
from mp3d_jax.datasets.mix import Mix
from mp3d_jax.datasets.muco import Muco
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, MP3D, PANOPTIC, Skeleton
from mp3d_jax.models.hg_rcnn import HgRcnnConfig
from mp3d_jax.models.keypoints.crop_network import CropNetworkConfig
from mp3d_jax.training import command
from mp3d_jax.training.keypoint_task import KeypointTask, Source
from mp3d_jax.training.rcnn_task import RcnnTask
from mp3d_jax.training.recipe import Optimiser, Recipe, Run
from tests.fixtures import footage, published

ALL = {name: READERS[name] for name in ("coco", "mpii", "lsp", "lspet", "lip", "muco")} | {
    "hrnet": replace(READERS["mpii"], annotations="mpii/train.json"),
    "moon": Muco("muco/MuCo-3DHP.json"),
    "panoptic": replace(READERS["panoptic"], cameras=("00_30",), stride=2),
}
FILMED = {
    "3dhp": replace(READERS["3dhp"], subjects=(1,), cameras=(0,), stride=6),
    "h36m": replace(READERS["h36m"], subjects=(1,), stride=6, longest_side_px=200),
}
BAND = "panoptic/160906_band1"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("published")
    for name in ("coco", "mpii", "lip", "muco"):
        getattr(published, f"write_{name}")(root / name)
    published.write_lsp(root / "lsp", extended=False)
    published.write_lsp(root / "lspet", extended=True)
    published.write_panoptic(root / BAND)
    footage.write_3dhp(root / "mpi_inf_3dhp", [1], [0])
    footage.write_h36m(root / "h36m", [1])
    (root / "bvh").mkdir()
    (root / "bvh" / "walk.bvh").write_text(published.bvh_text())
    return root


@pytest.fixture
def copy(data, tmp_path):
    return shutil.copytree(data, tmp_path / "data", ignore=shutil.ignore_patterns("prepared"))


@pytest.mark.parametrize(
    ("name", "counts"),
    {
        "coco": [[17, 17]],
        "mpii": [[16, 15], [16]],
        "hrnet": [[16, 15], [16]],
        "lsp": [[14]],
        "lspet": [[13]],
        "lip": [[15]],
        "muco": [[17, 17]],
        "moon": [[17, 17]],
        "panoptic": [[19, 18]],
    }.items(),
)
def test_each_named_joint_is_where_it_was_put(data, name, counts):
    photos = sorted(open_photos(ALL[name], data), key=lambda photo: photo.name)
    assert [photo.labelled.sum(axis=-1).tolist() for photo in photos] == counts
    joints = ALL[name].skeleton(data).joints
    for photo in photos:
        known, people = photo.labelled, len(photo.labelled)
        expected = published.people_px(joints)[:people]
        atol = 0.5 if name == "lip" else 1e-3
        np.testing.assert_allclose(photo.joints_px[known], expected[known], atol=atol)
        low, high = photo.boxes_xyxy_px.reshape(-1, 2, 1, 2).swapaxes(0, 1)
        assert np.all(((low - 1 < expected) & (expected < high + 1))[known])
        if name in ("muco", "moon", "panoptic"):
            expected_m = np.where(known[..., None], published.people_m(joints), np.nan)
            np.testing.assert_allclose(photo.joints_camera_m, expected_m, atol=1e-4)
            np.testing.assert_allclose(photo.intrinsics_px, published.INTRINSICS, atol=1e-3)


def test_the_keypoint_task_mixes_them_all(data):
    readers = [*ALL.values(), *FILMED.values()]
    task = KeypointTask(tuple(map(Source, readers)), CropNetworkConfig(crop_size_px=(28, 42)))
    batch = next(task.batches(data, Run(steps=1, batch_size=len(readers))))
    annotated = [{*np.array(task.network.joints)[row]} for row in batch["annotated"]]
    assert annotated == [{*r.skeleton(data).joints} & {*task.network.joints} for r in readers]
    assert batch["present"].any(axis=-1).all()
    assert not np.any(batch["present"] & ~batch["annotated"])
    assert np.isfinite(batch["xy_crop_px"]).all()


def rcnn(train, held_out=ALL["coco"]):
    return RcnnTask(train, held_out, HgRcnnConfig(), None, canvas_px=160, slots=4)


def test_the_detector_mixes_by_share_and_learns_no_background_beside_bystanders(data):
    task = rcnn(Mix((ALL["coco"], ALL["lsp"], ALL["moon"]), (2.0, 1.0, 1.0)), held_out=ALL["mpii"])
    task = replace(task, augmentation=replace(task.augmentation, scale=(1.0, 1.0), flip_chance=0.0))
    batch = next(task.batches(data, Run(steps=1, batch_size=8)))
    counts = batch["labelled"].sum(axis=(1, 2))
    assert sorted(counts) == [12] * 2 + [24] * 2 + [34] * 4
    assert batch["is_crowd"].any(axis=-1).tolist() == (counts == 12).tolist()
    assert batch["boxes_xyxy_px"][batch["is_crowd"]].tolist() == [[-0.5, -0.5, 159.5, 119.5]] * 2
    knees = np.rint(batch["joints_px"][:, 0, COCO.joints.index("left_knee")]).astype(int)
    assert all(image[y, x].min() > 100 for image, (x, y) in zip(batch["image"], knees, strict=True))
    (held_out,) = task.validation(data)
    assert sorted(held_out["labelled"].sum(axis=(1, 2))) == [12, 23]
    assert not held_out["is_crowd"].any()


def test_the_detector_refuses_joints_that_nobody_labels_and_odd_shares(data):
    with pytest.raises(Mp3dError, match="has no nose"):
        rcnn(Mix((ALL["mpii"], ALL["lsp"]), (1.0, 1.0))).batches(data, Run(steps=1, batch_size=1))
    for shares in ((1.0,), (1.0, 0.0), (1.0, np.nan)):
        with pytest.raises(Mp3dError, match="one above 0 for each"):
            Mix((ALL["mpii"], ALL["lsp"]), shares)


def test_a_mixs_fields_are_flags():
    recipe = Recipe(
        rcnn(Mix((ALL["coco"], ALL["lip"]), (1.0, 1.0)), ALL["mpii"]), Run(1, 1), Optimiser(1e-3)
    )
    flags = "--task.train.shares 3 1 --task.train.readers.1.images a --task.held-out.images b"
    task = command.parse_flags(recipe, f"--workdir w {flags}".split())[0].task
    assert task.train == Mix((ALL["coco"], replace(ALL["lip"], images="a")), (3.0, 1.0))
    assert task.held_out == replace(ALL["mpii"], images="b")


@pytest.mark.parametrize(
    ("name", "file", "source"),
    [
        ("coco", "coco/annotations/person_keypoints_train2017.json", "cocodataset"),
        ("mpii", "mpii/mpii_human_pose_v1_u12_1.mat", "human-pose"),
        ("mpii", "mpii/images/b.jpg", "human-pose"),
        ("hrnet", "mpii/train.json", "github"),
        ("lsp", "lsp/joints.mat", "johnson"),
        ("lspet", "lspet/images/im00001.jpg", "johnson"),
        ("lip", "lip/lip_train_set.csv", "sysu"),
        ("muco", "muco/set_001/chunk_00001_annot.mat", "vcai"),
        ("moon", "muco/MuCo-3DHP.json", "github"),
        ("panoptic", f"{BAND}/calibration_160906_band1.json", "domedb"),
        ("panoptic", f"{BAND}/hdImgs/00_30/00_30_00000002.jpg", "domedb"),
    ],
)
def test_a_damaged_or_missing_file_is_named(copy, name, file, source):
    path = copy / file
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(Mp3dError, match=f"{path.name}: "):
        list(ALL[name].read(copy))
    path.unlink()
    with pytest.raises(Mp3dError, match=f"^[^\n]*({path.name}: is missing|no .mat).*{source}.*$"):
        open_photos(ALL[name], copy)


def test_mpiis_two_forms_give_the_same_people_and_head_sizes(copy):
    official, hrnet = (mpii.read_people(copy / ALL[n].annotations) for n in ("mpii", "hrnet"))
    assert official.images == (*hrnet.images, "040348287.jpg")
    for people in (official, hrnet):
        np.testing.assert_allclose(people.head_size_px, 0.6 * 50)
        assert (people.centre_px[0].tolist(), people.height_px[0]) == ([80, 60], 240)
    scipy.io.savemat(copy / "mpii/gt_valid.mat", {"headboxes_src": [[[1.0], [2]], [[7], [10]]]})
    assert mpii.read_people(copy / "mpii/valid.json").head_size_px == pytest.approx([6])
    training = replace(ALL["mpii"], leave_out="mpii/valid.json")
    assert [photo.name for photo in training.read(copy)] == ["a.jpg"]


def test_someone_barely_in_the_picture_is_ignored_and_someone_outside_it_is_dropped(copy):
    entries = json.loads((copy / "mpii/train.json").read_text())
    entries[1]["joints_vis"][6:] = [0] * 10
    outside = entries[0] | {"joints": [[500, 9]] * 16}
    (copy / "mpii/train.json").write_text(json.dumps([*entries[:2], outside]))
    (photo,) = ALL["hrnet"].read(copy)
    assert (photo.crowd.tolist(), photo.labelled.sum(axis=-1).tolist()) == ([0, 1], [16, 0])


@pytest.mark.parametrize(("old", "new"), [(",", ";"), (",", "\t"), ("\n", ",\r\n"), ("nan", "")])
def test_lip_as_a_spreadsheet_saves_it(copy, old, new):
    (clean,), path = ALL["lip"].read(copy), copy / ALL["lip"].annotations
    path.write_text(path.read_text().replace(old, new), "utf-8-sig")
    np.testing.assert_equal([vars(photo) for photo in ALL["lip"].read(copy)], [vars(clean)])


def test_panoptic_reads_videos_and_an_archive_of_poses(copy):
    poses = copy / BAND / "hdPose3d_stage1_coco19"
    with tarfile.open(poses.with_suffix(".tar"), "w") as archive:
        archive.add(poses, poses.name)
    shutil.rmtree(poses)
    reader = replace(ALL["panoptic"], cameras=("00_16",), stride=1, longest_side_px=80)
    photos = list(reader.read(copy))
    assert [np.mean(decode(photo)) for photo in photos] == pytest.approx([20, 40, 60], abs=4)
    expected = (published.people_px(PANOPTIC.joints)[0] + 0.5) / 2 - 0.5
    np.testing.assert_allclose(photos[0].joints_px[0], expected, atol=1e-3)
    with pytest.raises(Mp3dError, match=r"no HD camera 01_01.*00_16 00_30"):
        next(replace(reader, cameras=("00_16", "01_01")).read(copy))
    with pytest.raises(Mp3dError, match="gives no examples"):
        open_photos(replace(reader, stride=4), copy)


def test_panoptic_reads_15_joints_and_leaves_out_a_bad_frame(copy, caplog):
    poses = (copy / BAND / "hdPose3d_stage1_coco19").rename(copy / BAND / "hdPose3d_stage1")
    (copy / BAND / "hdPose3d_stage1_coco19.tar").touch()
    for path in poses.iterdir():
        bodies = json.loads(path.read_text())["bodies"]
        bodies = [{"id": body["id"], "joints15": body["joints19"][:60]} for body in bodies]
        path.write_text(json.dumps({"bodies": bodies + [b | {"id": -1} for b in bodies]}))
    (poses / "body3DScene_00000001.json").write_text("")
    (copy / BAND / "hdImgs/00_30/00_30_00000002.jpg").write_text("")
    (photo,) = replace(ALL["panoptic"], stride=1).read(copy)
    assert photo.labelled.tolist() == [[2 <= joint < 15 for joint in range(19)]] * 2
    expected = published.people_m(PANOPTIC.joints)
    np.testing.assert_allclose(photo.joints_camera_m[:, 2:15], expected[:, 2:15], atol=1e-4)
    assert ["00000001.json" in m or "00000002.jpg" in m for m in caplog.messages] == [True] * 2


def test_mucos_own_notes_are_passed_over(copy):
    (copy / "muco" / "sampled_dataset_info.mat").write_text("MATLAB 7.3")
    assert len(list(ALL["muco"].read(copy))) == 1


def test_a_users_reader_keeps_its_3d_labels_and_is_prepared_once(copy):
    class Mine:
        def __init__(self, joints):
            self.joints = joints

        def index_files(self, root):
            return []

        def skeleton(self, root):
            return Skeleton(PANOPTIC.joints[: self.joints])

        def read(self, root):
            (photo,) = ALL["panoptic"].read(root)
            yield replace(photo, name="flat", joints_camera_m=None, intrinsics_px=None)
            yield replace(photo, name="posed", joints_camera_m=photo.joints_camera_m.astype(float))

    readers = Mine(19), Mine(19)
    flat, posed = sorted(open_photos(readers[0], copy), key=lambda photo: photo.name)
    assert flat.joints_camera_m is flat.intrinsics_px is None
    np.testing.assert_allclose(
        posed.joints_camera_m[0], published.people_m(PANOPTIC.joints)[0], atol=1e-4
    )
    np.testing.assert_allclose(posed.intrinsics_px, published.INTRINSICS)
    open_photos(readers[1], copy)
    assert len(list((copy / "prepared").iterdir())) == 1
    with pytest.raises(Mp3dError, match="must name every joint"):
        open_photos(Mine(18), copy)


def test_panoptics_distortion_by_hand_and_points_that_it_cannot_show():
    lens, distortion = np.array([100.0, 200, 5, 7]), np.array([-0.3, 0.2, 0.01, 0.02, -0.05])
    camera = panoptic.Camera((9, 9), np.eye(3), np.zeros(3), lens, distortion)
    gain = 1 - 0.3 / 4 + 0.2 / 16 - 0.05 / 64
    x = 0.3 * gain + 2 * 0.01 * 0.12 + 0.02 * (0.25 + 2 * 0.09)
    y = 0.4 * gain + 0.01 * (0.25 + 2 * 0.16) + 2 * 0.02 * 0.12
    # The polynomial would take the second point to about the picture's centre.
    found = camera.view(np.array([[0.6, 0.8, 2], [1.95, 0, 1], [0, 0, -1]]))[0]
    np.testing.assert_allclose(found, [[100 * x + 5, 200 * y + 7], *[[np.nan] * 2] * 2])


def test_the_real_dome_looks_at_upright_people_of_human_size(shared_data):
    cameras, frames = (
        panoptic.read_cameras(shared_data / BAND),
        panoptic.read_bodies(shared_data / BAND),
    )
    assert (len(cameras), [frame.number for frame in frames]) == (31, list(range(168, 188)))
    joints = np.concatenate([frame.joints_world_m for frame in frames])
    at = dict(zip(PANOPTIC.joints, joints.swapaxes(0, 1), strict=True))
    shoulders = (at["left_shoulder"] + at["right_shoulder"]) / 2
    assert np.nanmedian(np.linalg.norm(at["thorax"] - shoulders, axis=-1)) < 0.02
    assert 0.4 < np.nanmedian(np.linalg.norm(at["thorax"] - at["pelvis"], axis=-1)) < 0.6
    forward = np.cross(at["left_shoulder"] - at["right_shoulder"], at["thorax"] - at["pelvis"])
    assert np.nanmedian(np.sum((at["nose"] - at["thorax"]) * forward, axis=-1)) > 0
    for camera in cameras.values():
        (low, high), camera_m = camera.view(np.array([[0, -1.0, 0], [0, -1.2, 0]]))
        assert np.all((camera_m[:, 2] > 2) & (camera_m[:, 2] < 4))
        assert 0 < high[1] < low[1] < 1080


def test_one_command_prepares_what_training_opens(copy, capsys):
    main(["prepare", "mpii", "--data", str(copy), "--annotations", "mpii/train.json"])
    assert "2 examples are ready" in capsys.readouterr().out
    assert len(make_builder(ALL["hrnet"], copy).as_data_source(split="train")) == 2
    with pytest.raises(SystemExit, match=r"asf_amc\.tar\.xz: is missing.*mocap\.cs\.cmu\.edu"):
        main(["prepare", "asf-amc", "--data", str(copy)])
    with pytest.raises(SystemExit, match="one of: coco mpii"):
        main(["prepare", "nothing"])


@pytest.mark.parametrize("name", ["lsp", "muco", "bvh"])
def test_one_command_draws_left_in_orange_and_right_in_blue(data, tmp_path, name):
    main(["draw", name, "--data", str(data), "--out", str(tmp_path / "sheet.png")])
    pixels = np.asarray(Image.open(tmp_path / "sheet.png"), int)
    left, right = (
        np.argwhere(np.abs(pixels - colour).max(axis=-1) < 30)[:, ::-1].mean(axis=0)
        for colour in ([255, 144, 48], [48, 176, 255])
    )
    people = published.people_px(MP3D.joints)[: 1 + (name == "muco")]
    sides = [[j for j, joint in enumerate(MP3D.joints) if s in joint] for s in ("left", "right")]
    expected = (
        1 if name == "bvh" else np.sign(np.subtract(*(people[:, s, 0].mean() for s in sides)))
    )
    assert np.sign(left[0] - right[0]) == expected
