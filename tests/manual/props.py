"""The files and variables that the manual's examples take for granted."""

import json
import shutil
from dataclasses import replace

import numpy as np
import scipy.io
from PIL import Image

from mp3d_jax.datasets.mupots import SEQUENCES
from mp3d_jax.geometry.skeletons import COCO, H36M, MP3D, MUPOTS
from mp3d_jax.io.media.mp4 import write_mp4
from mp3d_jax.io.results.poses_json import write_scene
from tests.evaluation import sets
from tests.fixtures import footage
from tests.fixtures.people import in_camera, keypoint_file, project

_FRAMES = 5
_LENS = 500.0, 500.0, 319.5, 179.5


def write_media(root, sample, pages):
    """`pages` gives the calibration, as the manual prints it."""
    photo = Image.open(sample).resize((640, 360))
    for name in "photo.jpg", "your_photo.jpg", "holiday/1.jpg", "photos/1.jpg", "data/sample.jpg":
        (root / name).parent.mkdir(exist_ok=True)
        photo.save(root / name)
    write_mp4(root / "clip.mp4", [i / 2 for i in range(_FRAMES)], iter([photo] * _FRAMES))
    shutil.copy(root / "clip.mp4", root / "slow_motion.mp4")
    [calibration] = pages("docs/keypoints.md", "yaml")
    (root / "camera.yml").write_text(calibration)
    (root / "boxes.csv").write_text("source,x0,y0,x1,y1\n1.jpg,200,60,300,340\n")

    labels = keypoint_file([[in_camera(0, 5)]], _LENS, COCO.joints, photo.size)
    result = labels["annotations"][0] | {"image_id": 1, "score": 0.9}
    (root / "openpose").mkdir()
    body_18 = np.reshape(result["keypoints"], (17, 3))[
        [0, 0, 6, 8, 10, 5, 7, 9, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3]
    ] * (1, 1, 0.4)
    openpose = {"people": [{"pose_keypoints_2d": body_18.ravel().tolist()}]}
    documents = {"keypoints.json": labels, "labels.json": labels, "results.json": [result]}
    documents |= {f"openpose/clip_{i:012d}_keypoints.json": openpose for i in range(2)}
    for name, document in documents.items():
        (root / name).write_text(json.dumps(document))


def write_test_sets(root, monkeypatch):
    monkeypatch.setattr(sets, "LENGTHS", dict.fromkeys(SEQUENCES, 1))
    sets.write_mupots(root / "MultiPersonTestSet")
    sources = [f"{name}/img_000000.jpg" for name in SEQUENCES]
    scene = sets.scene(sources, [sets.pair(0)] * len(sources))
    square = replace(scene.frames[0].camera, width=2048, height=2048)  # As TS1 to TS5 are.
    frames = [replace(frame, camera=square) for frame in scene.frames[:5]]
    write_scene(replace(scene, frames=(*frames, *scene.frames[5:])), root / "poses.json")
    for source in sources[:5]:
        sets.write_photo(root / "MultiPersonTestSet" / source, 0, (128, 128))
    mm = 1000 * sets.in_joints(MUPOTS, sets.pair(0))
    (root / "DIR").mkdir()
    for axes, joints in (2, project(mm, *sets.INTRINSICS)), (3, mm):
        variables = {f"{name}_img_000000": joints for name in SEQUENCES}
        scipy.io.savemat(root / f"DIR/preds_{axes}d_kpt_mupots.mat", variables)

    footage.write_h36m(root / "h36m", [9, 11])
    pose = sets.in_joints(H36M, in_camera(0, 4)).tolist()
    (root / "my_model.py").write_text(
        "import numpy as np\n"
        "def predict(batch):\n"
        f"    return {{'joints_camera': np.tile({pose}, (len(batch.images), 1, 1, 1))}}\n"
    )
    sets.write_coco(root / "person_keypoints_dev.json")
    for name in "3.jpg", "7.jpg":
        sets.write_photo(root / "coco/dev" / name, 0)


def variables():
    people = np.array([[in_camera(0.1 * i - 1, 4), in_camera(1, 5)] for i in range(3)], "f4")
    pixels = project(people, *sets.INTRINSICS)
    poses = people - people[:, :, MP3D.indices("pelvis")]
    joints_m = sets.in_joints(MUPOTS, sets.pair(0))

    def my_network(images):
        found = project(joints_m, *sets.INTRINSICS) / 10, joints_m, np.ones(2)
        return [np.stack([x] * len(images)) for x in found]

    return {
        "joints_image": pixels[0],
        "joints_root": poses[0],
        "confidence": np.ones((2, 22), "f4"),
        "clip_image": pixels,
        "clip_root": poses,
        "times": np.arange(3) / 30,
        "my_network": my_network,
    }
