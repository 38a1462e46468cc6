import dataclasses
import io

import grain
import numpy as np
from PIL import Image, ImageDraw

from mp3d_jax.datasets.human80k_photos import Human80k
from mp3d_jax.datasets.labelling import photo_of
from mp3d_jax.datasets.transforms import windows
from mp3d_jax.datasets.transforms.windows import WindowAugmentation, Windows
from mp3d_jax.geometry.skeletons import COCO, H36M, MP3D
from mp3d_jax.training.lifted_labels import Labeller
from tests.evaluation.sets import FRAMES, write_human80k
from tests.fixtures.people import in_camera, project

PEOPLE_M = np.array([in_camera(-0.9, 40, 30), in_camera(0.9, 40, -40)])
PEOPLE_PX, KNEE = project(PEOPLE_M, 2400, 2400, 112, 70), MP3D.joints.index("left_knee")
CUTTER = Windows(MP3D, np.ones(22, bool), False, (224, 168), 7, slots=2)


def photo():
    """Black, with a white spot on the first person's left knee."""
    image, encoded = Image.new("RGB", (224, 168)), io.BytesIO()
    ImageDraw.Draw(image).circle(np.rint(PEOPLE_PX[0, KNEE]).tolist(), 3, "white")
    image.save(encoded, "PNG")
    return photo_of(
        "a", encoded.getvalue(), image.size, PEOPLE_PX, np.ones((2, 22), bool), PEOPLE_M
    )


def test_pixels_joints_and_poses_are_turned_and_mirrored_together():
    how, sides = WindowAugmentation(rotation_deg=40.0, blur_chance=0.0, log_colour=0.0), set()
    for seed in range(30):
        example = CUTTER.augmented(photo(), 140, how, np.random.default_rng(seed))
        for person in np.flatnonzero(example["labelled"].any(axis=-1)):
            xy_px, pose_m = example["xy_px"][person], example["camera_m"][person]
            flat = [x - x.mean(axis=0) for x in (xy_px, pose_m[:, :2])]
            np.testing.assert_allclose(*(x / x.std() for x in flat), atol=0.03)
            # Anatomy keeps its handedness: the nose is ahead of the ears.
            nose, left, right, hip = pose_m[MP3D.indices("nose", "left_ear", "right_ear", "pelvis")]
            assert np.cross(left - right, left - hip) @ (nose - left) > 0
        for person, joint in np.argwhere(example["labelled"][:, KNEE : KNEE + 2]):
            x, y = np.rint(example["xy_px"][person, KNEE + joint]).astype(int)
            sides |= {joint} if example["image"][y, x, 0] > 200 else set()
    assert sides == {0, 1}


def test_people_without_labels_or_a_slot_are_never_background():
    whole = photo()
    unlabelled = dataclasses.replace(whole, labelled=whole.labelled & [[True], [False]])
    x, y = np.r_[PEOPLE_PX[:, MP3D.joints.index("pelvis")] // 7, [[0, 0]]].astype(int).T

    def masks(cutter, photo):
        example = cutter.whole(photo)
        return example["counted"][y, x].tolist(), example["empty"][y, x].tolist()

    assert masks(CUTTER, whole) == ([True, True, True], [False, False, True])
    assert masks(CUTTER, unlabelled) == ([True, False, True], [False, False, True])
    assert masks(dataclasses.replace(CUTTER, slots=1), whole)[0] == [True, False, True]
    among_others = dataclasses.replace(CUTTER, bystanders=True)
    assert masks(among_others, whole) == ([True, True, False], [False] * 3)


def in_cocos_joints():
    whole = photo()
    return dataclasses.replace(
        whole,
        joints_px=whole.joints_px[:, :17],
        labelled=whole.labelled[:, :17],
        joints_camera_m=None,
    )


def test_midpoints_label_what_a_dataset_lacks():
    rule = (("pelvis", "left_hip", "right_hip"), ("spine", "pelvis", "neck"))
    ours = windows.renamed(in_cocos_joints(), COCO, H36M, rule)
    np.testing.assert_allclose(ours.joints_px[:, 0], PEOPLE_PX[:, 19], atol=0.02)
    np.testing.assert_array_equal(ours.labelled[0], windows.annotated(COCO, H36M, rule))
    assert set(np.array(H36M.joints)[~ours.labelled[0]]) == {"spine", "neck", "head_top"}


def test_lifted_labels_are_near_the_truth_and_replace_no_true_ones():
    flat = windows.renamed(in_cocos_joints(), COCO, MP3D, ())
    flat.labelled[1, 5:] = False
    lifted, true = Labeller("default", MP3D)(grain.MapDataset.source([flat, photo()]))
    np.testing.assert_array_equal(true.joints_camera_m, PEOPLE_M.astype("f4"))
    errors_m = lifted.joints_camera_m[0] - PEOPLE_M[0]
    assert np.linalg.norm(errors_m - errors_m[19], axis=-1).mean() < 0.1
    assert np.isnan(lifted.joints_camera_m[1]).all()


def test_human80k_gives_every_training_crop(tmp_path):
    write_human80k(tmp_path / "human80k")
    photos = Human80k(actions=(1, 2)).open(tmp_path)
    assert len(photos) == 2 * FRAMES
    third = photos[2]
    assert np.array_equal(Image.open(io.BytesIO(third.encoded)), np.full((52, 40, 3), 40))
    assert 1.4 < np.ptp(third.joints_camera_m[0, :, 1]) < 1.8
