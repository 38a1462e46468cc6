"""Scenes whose joints are known in the world, seen by a tilted camera."""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from mp3d_jax.geometry.skeletons import MP3D, Skeleton
from mp3d_jax.scene import Camera, Floor, Frame, Person, Scene
from tests.fixtures.people import STANDING_M, project

CAMERA = Camera(1280, 720, 900.0, 900.0, 639.5, 359.5, "given", 0.0)
_HEAD = ["head_top", "nose", "left_eye", "right_eye", "left_ear", "right_ear"]


def at(*names):
    return MP3D.indices(*("neck" if name == "thorax" else name for name in names))


def turned(joints_m, pivot, names, rotvec_deg):
    joints_m, centre = joints_m.copy(), joints_m[at(pivot)]
    turn = Rotation.from_rotvec(rotvec_deg, degrees=True)
    joints_m[at(*names)] = turn.apply(joints_m[at(*names)] - centre) + centre
    return joints_m


def dancer(time_s, x=0.0, spin_deg=140.0):
    """In the world. Bones keep their lengths, and so do a torso's sides without a spine."""
    wave, other = np.sin(2 * time_s), np.sin(3 * time_s + 1)
    joints_m = turned(STANDING_M, "head", _HEAD, [15 * wave, 50 * other, 0])
    for side, sign in (("left", 1), ("right", -1)):
        shoulder, elbow, wrist, hip, knee, ankle = (
            f"{side}_{part}" for part in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        )
        joints_m = turned(joints_m, elbow, [wrist], [-55 - 60 * sign * other, 0, 0])
        swing = [-50 * wave - 30, 0, sign * (60 + 60 * other)]
        joints_m = turned(joints_m, shoulder, [elbow, wrist], swing)
        joints_m = turned(joints_m, knee, [ankle], [60 + 65 * sign * wave, 0, 0])
        joints_m = turned(joints_m, hip, [knee, ankle], [-45 - 65 * sign * wave, 0, 10 * sign])
    upper = [name for name in MP3D.joints if not name.endswith(("hip", "knee", "ankle"))]
    joints_m = turned(joints_m, "pelvis", upper, [25 * other, 0, 0])
    joints_m = turned(joints_m, "pelvis", MP3D.joints, [0, spin_deg * time_s, 0])
    return joints_m + np.array([x + 0.3 * time_s, 0, -4])


def frame_of(people_m, index=0, time=None, *, pitch_deg=15.0, height_m=1.6, **fields):
    """`people_m` maps ids to joints in the world, whose origin is under the camera."""
    R = Rotation.from_euler("xz", [180 - pitch_deg, 0], degrees=True).as_matrix()
    R = R @ Rotation.from_euler("z", 4, degrees=True).as_matrix()
    people = []
    for i, world_m in people_m.items():
        camera_m = (world_m - [0, height_m, 0]) @ R
        xy = project(camera_m, 900, 900, 639.5, 359.5)
        box = np.r_[xy.min(axis=0), xy.max(axis=0)]
        people.append(Person(i, 0.9, box, xy, camera_m, np.full(len(xy), 0.8), 0.2, height=1.72))
    usual = {"source": "clip.mp4", "floor": Floor(tuple(R[1].tolist()), height_m), "still": True}
    return Frame(index=index, time=time, camera=CAMERA, people=tuple(people), **usual | fields)


def clip(times_s, *, absent=(), indices=None, skeleton: Skeleton = MP3D, **fields):
    """Person 0 throughout, and person 3 but in the frames `absent`. Also their true joints."""
    true_m = {
        i: np.array([dancer(time_s, x)[at(*skeleton.joints)] for time_s in times_s])
        for i, x in ((0, -1), (3, 1))
    }
    frames = (
        frame_of(
            {i: own[place] for i, own in true_m.items() if i == 0 or place not in absent},
            int(index),
            float(times_s[place]),
            **fields,
        )
        for place, index in enumerate(range(len(times_s)) if indices is None else indices)
    )
    return Scene(skeleton.joints, tuple(frames)), true_m


def scene_of(*frames):
    return Scene(MP3D.joints, frames)


def floorless(frame):
    """With gravity in the place of its floor."""
    return replace(frame, floor=None, camera=replace(frame.camera, up=frame.floor.up, up_sd=0.03))


def with_added_joint(scene):
    """A user's model found a `bat_tip`, which its lifter lacks."""

    def extended(person):
        return replace(
            person,
            joints_image=np.r_[person.joints_image, person.joints_image[:1]],
            joints_camera=np.r_[person.joints_camera, np.full((1, 3), np.nan)],
            confidence=np.r_[person.confidence, 1],
        )

    frames = (replace(frame, people=tuple(map(extended, frame.people))) for frame in scene.frames)
    return Scene((*scene.joints, "bat_tip"), tuple(frames))


def zooming(scene):
    """The focal length grows by 100 px a frame."""
    lenses = (replace(CAMERA, fx=f, fy=f) for f in 900.0 + 100 * np.arange(len(scene.frames)))
    return Scene(scene.joints, tuple(map(lambda f, c: replace(f, camera=c), scene.frames, lenses)))
