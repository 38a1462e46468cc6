"""Nothing but our own error comes out of the readers of datasets' text files."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest

from mp3d_jax.datasets.bvh_folder import Bvh
from mp3d_jax.datasets.coco import read_labels
from mp3d_jax.datasets.command import READERS
from mp3d_jax.datasets.mocap import AsfAmc
from mp3d_jax.datasets.muco import Muco
from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation.benchmarks.coco_ap import from_results
from mp3d_jax.evaluation.sources.prediction_files import from_moon_file
from tests.fixtures import footage, published
from tests.fixtures.damage import check_damage

BAND = "panoptic/160906_band1"
COCO = "coco/annotations/person_keypoints_train2017.json"
H36M = replace(READERS["h36m"], subjects=(1,))
PANOPTIC = replace(READERS["panoptic"], cameras=("00_30",), stride=2)
CHAINS = [
    "root lowerback upperback thorax lowerneck head",
    *(f"thorax {s}clavicle {s}humerus {s}radius" for s in "lr"),
    *(f"root {s}hipjoint {s}femur {s}tibia" for s in "lr"),
]


def asf_text():
    children = {}
    for chain in map(str.split, CHAINS):
        for parent, child in itertools.pairwise(chain):
            children.setdefault(parent, []).append(child)
    text = ":units\nlength 0.45\n:root\norder TX TY TZ RX RY RZ\n:bonedata\n"
    for name in (name for names in children.values() for name in names):
        text += f"begin\nname {name}\ndirection 0.6 0.8 0\nlength 4\naxis 0 0 20 XYZ\ndof rx\nend\n"
    return text + ":hierarchy\n" + "".join(f"{p} {' '.join(c)}\n" for p, c in children.items())


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("published")
    for name in ("coco", "mpii", "lip", "muco"):
        getattr(published, f"write_{name}")(root / name)
    published.write_panoptic(root / BAND)
    footage.write_3dhp(root / "mpi_inf_3dhp", [1], [0])
    footage.write_h36m(root / "h36m", [1])
    (root / "motion").mkdir()
    (root / "motion/walk.bvh").write_text(published.bvh_text())
    (root / "motion/a.asf").write_text(asf_text())
    frames = (f"{i}\nroot 1 2 3 10 20 30\nlfemur 15\nhead -5\n" for i in (1, 2))
    (root / "motion/a_01.amc").write_text(":DEGREES\n" + "".join(frames))
    return root


@pytest.mark.parametrize(
    ("reader", "name"),
    [
        (READERS["coco"], COCO),
        (replace(READERS["mpii"], annotations="mpii/train.json"), "mpii/train.json"),
        (READERS["lip"], "lip/lip_train_set.csv"),
        (Muco("muco/MuCo-3DHP.json"), "muco/MuCo-3DHP.json"),
        (PANOPTIC, f"{BAND}/calibration_160906_band1.json"),
        (PANOPTIC, f"{BAND}/*/**/body3DScene_00000002.json"),
    ],
)
def test_labels_of_photos(root, reader, name):
    check_damage(next(root.glob(name)), lambda: (reader.skeleton(root), list(reader.read(root))))


@pytest.mark.parametrize(
    ("reader", "name"),
    [
        (H36M, "h36m/metadata.xml"),
        (replace(READERS["3dhp"], subjects=(1,), cameras=(0,)), "*/S1/Seq1/camera.calibration"),
    ],
)
def test_cameras_of_footage(root, reader, name):
    check_damage(next(root.glob(name)), lambda: list(reader._whole_takes(root)))


@pytest.mark.parametrize("name", ["walk.bvh", "a.asf", "a_01.amc"])
def test_motion(root, name):
    def read():
        for motion in (Bvh if name == "walk.bvh" else AsfAmc)("motion").read(root):
            assert np.isfinite(motion.joints_world_m).all()

    check_damage(root / "motion" / name, read)


def test_a_bone_that_is_its_own_ancestor(root, tmp_path):
    (tmp_path / "a.asf").write_text(asf_text() + "head thorax\n")
    (tmp_path / "a_01.amc").write_text((root / "motion/a_01.amc").read_text())
    with pytest.raises(Mp3dError, match="thorax is in the hierarchy twice"):
        list(AsfAmc(".").read(tmp_path))


@pytest.mark.parametrize("name", ["results.json", COCO])
def test_coco_results(root, name):
    rows = [row | {"score": 0.5} for row in read_labels(root / COCO)["annotations"]]
    (path := root / "results.json").write_text(json.dumps(rows))
    check_damage(root / name, lambda: from_results(path, read_labels(root / COCO)))


@pytest.mark.parametrize("name", ["moon.json", "h36m/annotations/Human36M_subject1_data.json"])
def test_moons_results(root, name):
    image = {"id": 5, "action_idx": 2, "subaction_idx": 1, "cam_idx": 1, "frame_idx": 0}
    (index := root / "h36m/annotations/Human36M_subject1_data.json").parent.mkdir(exist_ok=True)
    index.write_text(json.dumps({"images": [image]}))
    (path := root / "moon.json").write_text(
        json.dumps([{"image_id": 5, "joint_cam": [[1] * 3] * 17}])
    )
    reader = replace(H36M, folder=".")
    check_damage(root / name, lambda: from_moon_file(path, root / "h36m", reader))
