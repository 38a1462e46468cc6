"""Small test sets in their published layouts, and predictions made from their labels."""

import json

import h5py
import numpy as np
import scipy.io
from PIL import Image

from mp3d_jax.evaluation import evaluate
from mp3d_jax.evaluation.command import Mupots
from mp3d_jax.evaluation.sources.core import Source
from mp3d_jax.geometry.skeletons import COCO, MP3D, MPII, MUPOTS, PANOPTIC
from mp3d_jax.scene import Camera, Frame, Person, Scene
from tests.fixtures.footage import FRAMES, H36M_JOINTS, walk, write_video
from tests.fixtures.people import in_camera, project

INTRINSICS = 1100.0, 1100.0, 959.5, 539.5
LENGTHS = {"TS6": 2, "TS7": 5}


def pair(frame):
    """Two people in different poses, 1 m apart in depth. Metres, in our own joints."""
    return np.stack([in_camera(-1, 4, 10 * frame), in_camera(1, 5, 80 + 10 * frame)])


def in_joints(skeleton, bodies):
    joints = skeleton.take_from(MP3D, bodies, axis=-2)
    if "thorax" in skeleton.joints:
        shoulders = bodies[..., MP3D.indices("left_shoulder", "right_shoulder"), :]
        joints[..., skeleton.joints.index("thorax"), :] = shoulders.mean(axis=-2)
    return joints


MUPOTS_FRAMES = [(name, n) for name, length in LENGTHS.items() for n in range(length)]
MM = 1000 * in_joints(MUPOTS, pair(0))
PX = project(MM, *INTRINSICS)


def mean(benchmark, source, name):
    return list(evaluate(benchmark, source).metrics[name].values())[-1]


def mupots_files(test_sets, folder, px, mm, frames=2, save=scipy.io.savemat):
    for axes, joints in ((2, px), (3, mm)):
        variables = {f"TS6_img_{n:06d}": joints for n in range(frames)}
        save(folder / f"preds_{axes}d_kpt_mupots.mat", variables)
    return Mupots(data=test_sets / "mupots", sequences=("TS6",), predictions=folder).run()


def scene(sources, frames, reduction=1):
    """What a perfect model would give for these lists of bodies, on smaller images."""
    fx, fy, cx, cy = np.array(INTRINSICS) / reduction
    lens = fx, fy, cx + 0.5 / reduction - 0.5, cy + 0.5 / reduction - 0.5
    camera = Camera(1920 // reduction, 1080 // reduction, *lens, "given", 0.0)

    def person(i, body):
        xy = project(body, *lens)
        return Person(i, 0.9, np.r_[xy.min(axis=0), xy.max(axis=0)], xy, body, np.ones(22), 0.1)

    people = (tuple(person(i, body) for i, body in enumerate(bodies)) for bodies in frames)
    pairs = zip(sources, people, strict=True)
    return Scene(MP3D.joints, tuple(Frame(str(s), 0, None, camera, p) for s, p in pairs))


def changed(benchmark, change=lambda people: people, **padding):
    """The report on the labels, after `change`."""
    source = Source("changed labels", lambda clips: [change(clip.people) for clip in clips])
    return evaluate(benchmark, source, **padding)


def rows_of(people, rows):
    arrays = {name: value[rows] for name, value in vars(people).items() if name != "skeleton"}
    return people.replace(**arrays)


def write_photo(path, grey, size=(192, 108)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (grey,) * 3).save(path)


def write_new_mat(path, **variables):
    """Version 7.3: HDF5 after a header, with axes reversed and cells as references."""

    def put(group, name, value):
        if isinstance(value, dict):
            node = group.create_group(name)
            for key, member in value.items():
                put(node, key, member)
            return node
        if isinstance(value, list):
            cells = file.require_group("#refs#")
            references = [put(cells, str(len(cells)), member).ref for member in value]
            return group.create_dataset(name, data=[references], dtype=h5py.ref_dtype)
        return group.create_dataset(name, data=np.transpose(value))

    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w", userblock_size=512) as file:
        put(file, "all", variables)
        for name in variables:
            file.move(f"all/{name}", name)
        del file["all"]


def write_mupots(folder):
    """A third person is never valid. The first one's wrists are hidden. Frame n is grey 20 n."""
    for name, length in LENGTHS.items():
        cells, hidden = np.empty((2, length, 3), object)
        for frame in range(length):
            write_photo(folder / name / f"img_{frame:06d}.jpg", 20 * frame)
            for i, mm in enumerate(1000 * in_joints(MUPOTS, pair(frame)[[0, 1, 0]])):
                labels = {"annot2": project(mm, *INTRINSICS).T, "annot3": mm.T}
                cells[frame, i] = labels | {"univ_annot3": mm.T, "isValidFrame": int(i < 2)}
                hidden[frame, i] = np.isin(range(17), [4, 7] if i == 0 else []).astype(float)
        scipy.io.savemat(folder / name / "annot.mat", {"annotations": cells})
        scipy.io.savemat(folder / name / "occlusion.mat", {"occlusion_labels": hidden})


def write_3dhp_test(folder):
    """TS5, whose frames 1, 2 and 4 are valid. Universal poses are 0.9 of the true size."""
    mm = 1000 * walk(MUPOTS.joints)
    universal = mm[:, 14:15] + 0.9 * (mm - mm[:, 14:15])
    joints = {"annot2": project(mm, *INTRINSICS), "annot3": mm, "univ_annot3": universal}
    write_new_mat(
        folder / "TS5/annot_data.mat",
        valid_frame=np.array([[0, 1, 1, 0, 1, 0]], np.uint8),
        activity_annotation=np.array([[0, 6, 6, 0, 2, 0]], float),
        **{name: values[:, None].T for name, values in joints.items()},
    )
    for frame in range(FRAMES):
        write_photo(folder / f"TS5/imageSequence/img_{frame + 1:06d}.jpg", 20 * frame)


def write_human80k(folder):
    """The second and fourth crops of each action are for validation."""
    mm = 1000 * walk(H36M_JOINTS)
    for number in range(1, 16):
        name = f"ActivitySpecific_{number:02d}.mat"
        for kind, values in (("GTD3P", mm), ("GTD2P", project(mm, 90, 90, 20, 15) + 1)):
            write_new_mat(
                folder / "GlobalFeatures" / kind / name, Ftrain=values.reshape(FRAMES, -1)
            )
        crops = [np.full((50 + n, 40, 3), 20 * n, np.uint8) for n in range(FRAMES)]
        write_new_mat(folder / "DenseFeatures/RGB" / name, Ftrain=crops)
    rows = np.empty(15, object)
    rows[:] = [np.array([4, 2]) for _ in rows]
    scipy.io.savemat(folder / "human36m_big.mat", {"METADATA": {"val_indx": rows}})


def write_panoptic(folder, sequence):
    """The first person's left wrist is missing, and a third stands behind the camera."""
    poses = folder / sequence / "hdPose3d_stage1_coco19"
    poses.mkdir(parents=True)
    camera = {"type": "hd", "resolution": [192, 108], "K": [[110, 0, 95], [0, 110, 53], [0, 0, 1]]}
    camera |= {"R": np.eye(3).tolist(), "t": [[0], [0], [0]], "distCoef": [0] * 5}
    calibration = {"cameras": [camera | {"name": name} for name in ("00_16", "00_30")]}
    (poses.parent / f"calibration_{sequence}.json").write_text(json.dumps(calibration))
    for frame in range(1, 4):
        cm = 100 * in_joints(PANOPTIC, np.array([*pair(frame), in_camera(0, -3)]))
        joints = np.insert(cm, 3, 0.8, axis=-1)
        joints[0, PANOPTIC.joints.index("left_wrist")] = 0, 0, 0, -1
        bodies = [{"id": i, "joints19": body.ravel().tolist()} for i, body in enumerate(joints)]
        (poses / f"body3DScene_{frame:08d}.json").write_text(json.dumps({"bodies": bodies}))
    for name in ("00_16", "00_30"):
        write_video(poses.parent / f"hdVideos/hd_{name}.mp4", (192, 108))


def write_coco(path):
    """Photo 7 has a pair, and photo 3 nobody."""
    rows = []
    for i, xy in enumerate(project(pair(0), *INTRINSICS)):
        box = [*(xy.min(axis=0) + 0.5), *np.ptp(xy, axis=0)]
        row = {"id": i + 1, "image_id": 7, "category_id": 1, "iscrowd": 0, "area": 3e4, "bbox": box}
        keypoints = np.c_[xy[:17], [2] * 17].ravel().tolist()
        rows.append(row | {"num_keypoints": 17, "keypoints": keypoints})
    images = [{"id": i, "file_name": f"{i}.jpg", "width": 1920, "height": 1080} for i in (7, 3)]
    categories = [{"id": 1, "keypoints": COCO.joints}]
    path.write_text(json.dumps({"images": images, "annotations": rows, "categories": categories}))


def write_mpii(path):
    """A pair in one photo, with heads of size 30. The first one's left ankle has no label."""
    xy = project(in_joints(MPII, pair(0)), *INTRINSICS) + 1
    missing = np.zeros((2, 16))
    missing[0, MPII.joints.index("left_ankle")] = 1
    person = {"image": "a.jpg", "center": [0, 0], "scale": 2.0}
    rows = [person | {"joints": xy[i].tolist(), "joints_vis": [*1 - missing[i]]} for i in (0, 1)]
    path.write_text(json.dumps(rows))
    heads = np.repeat([[[5.0], [5.0]], [[35.0], [45.0]]], 2, axis=-1)
    stored = {
        "pos_gt_src": np.moveaxis(xy, 0, -1),
        "jnt_missing": missing.T,
        "headboxes_src": heads,
    }
    scipy.io.savemat(path.with_name(f"gt_{path.stem}.mat"), stored)
