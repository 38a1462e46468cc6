"""Footage with a known camera for `lens.py`: synthetic scenes, and MuPoTS on other canvases."""

import dataclasses
import functools
from pathlib import Path

import jax
import numpy as np
from scipy.spatial.transform import Rotation

from mp3d_jax.datasets.builders import open_motions
from mp3d_jax.datasets.mupots import MupotsSequence
from mp3d_jax.datasets.synthetic.bodies import vary
from mp3d_jax.datasets.transforms.draws import Draws
from mp3d_jax.geometry.cameras import focal_from_fov, image_centre
from mp3d_jax.geometry.skeletons import MP3D, MUPOTS
from mp3d_jax.training.command import load_recipe

FOV_DEG = 35, 100
CLIP_FRAMES = 20
_CLIP_STRIDE = 3
_FPS = 30
"""Taken for both the mocap and MuPoTS. Only the tracker reads it."""
_PELVIS, _NECK = MP3D.indices("pelvis", "neck")
_HEAD = MP3D.indices("head", "head_top", "nose", "left_eye", "right_eye", "left_ear", "right_ear")
_LEGS = MP3D.indices("left_knee", "right_knee", "left_ankle", "right_ankle")


@dataclasses.dataclass(frozen=True)
class Footage:
    """The frames of one camera. Arrays are [frame, person, joint, ...], in `MP3D`'s order."""

    size_px: tuple[int, int]
    focal_px: float
    joints_m: np.ndarray
    xy_px: np.ndarray
    confidence: np.ndarray
    """0 for a hidden joint, but not for one beyond the canvas."""
    fps: float
    up: np.ndarray | None = None
    sizes: np.ndarray | None = None
    """Of each person, over the standard body's."""
    raised_m: np.ndarray | None = None
    """How far above the floor each person stands."""


_intrinsics = functools.cache(MupotsSequence.intrinsics)


def mupots_footage(
    labels: MupotsSequence, frames: slice, fov_deg: float, rng: np.random.Generator
) -> Footage:
    """Padded or cropped about the principal point to span `fov_deg`, in pixels of a random size."""
    fx, fy, cx, cy = _intrinsics(labels)
    width = round(np.exp(rng.uniform(np.log(640), np.log(3840))))
    size = width, round(width * labels.size_px[1] / labels.size_px[0])
    focal = focal_from_fov(fov_deg, *size)
    xy_px = (labels.joints_px[frames] - [cx, cy]) / [fx, fy] * focal + image_centre(*size)
    confidence = labels.valid[frames, :, None] * np.ones(len(MUPOTS))
    arrays = labels.joints_mm[frames] / 1000, xy_px, confidence
    fps = _FPS / (frames.step or 1)
    return Footage(size, focal, *(MP3D.take_from(MUPOTS, x, axis=2) for x in arrays), fps)


def held_out_performers(data: Path, rng: np.random.Generator, count: int = 1500) -> np.ndarray:
    """[person, frame, joint, 3]: two seconds of a new body of standard size, on the floor y = 0."""
    task = load_recipe(Path(__file__).parents[1] / "configs" / "lifter.py").task
    span = CLIP_FRAMES * _CLIP_STRIDE
    clips = [
        motion.joints_world_m - [0, np.quantile(motion.joints_world_m[..., 1].min(axis=1), 0.2), 0]
        for motion in open_motions(task.motion, data)
        if motion.subject in task.held_out_subjects and len(motion.joints_world_m) > span
    ]
    cuts = [clip[i : i + span : _CLIP_STRIDE] for clip in clips for i in range(len(clip) - span)]
    moves = np.array([cuts[i] for i in rng.integers(len(cuts), size=count)], np.float32)
    one_body = jax.vmap(lambda body, donor, key: vary(body, donor, Draws(key)), (0, 0, None))
    keys = jax.random.split(jax.random.key(rng.integers(2**31)), count)
    bodies = np.array(jax.jit(jax.vmap(one_body))(moves, moves[::-1], keys), float)
    # The new body keeps the path of the old one, and its jumps.
    path = moves[:, :, _PELVIS] - moves[:, CLIP_FRAMES // 2, None, _PELVIS]
    path[..., 1] = 0.08 + moves[..., 1].min(axis=-1) - bodies[..., 1].min(axis=-1)
    return bodies + path[:, :, None]


def synthetic_footage(performers: np.ndarray, frames: slice, rng: np.random.Generator) -> Footage:
    """One to six people about 2.5 to 10 m from a camera on a tripod, whatever its lens.

    Some are children, some stand on a step or a roof, and some have their legs hidden.
    """
    size = [(1600, 1200), (1920, 1080), (1200, 1600)][rng.integers(3)]
    focal = focal_from_fov(rng.uniform(*FOV_DEG), *size)
    distance = np.exp(rng.uniform(np.log(2.5), np.log(10)))
    height = rng.uniform(0.9, 2.0) if rng.random() < 0.85 else rng.uniform(0.3, 0.7 * distance)
    pitch = np.arctan2(height - 1.0, distance) + rng.normal(0, 0.1 * size[1] / focal)
    tilt = Rotation.from_euler("xz", [pitch, rng.normal(0, 0.025)]).as_matrix()

    count = rng.choice([1, 2, 3, 4, 6], p=[0.2, 0.3, 0.25, 0.15, 0.1])
    child = rng.random(count) < (0.4 if rng.random() < 0.25 else 0)
    sizes = np.where(child, rng.uniform(0.55, 0.87, count), np.exp(rng.normal(0, 0.06, count)))
    raised = (rng.random(count) < 0.1) * np.exp(rng.uniform(np.log(0.15), np.log(3), count))
    people = []
    for i in range(count):
        body = performers[rng.integers(len(performers)), frames].copy()
        if child[i]:  # A head grows more slowly than the rest.
            neck = body[:, _NECK, None]
            body[:, _HEAD] = neck + (body[:, _HEAD] - neck) * sizes[i] ** -0.55
        body = body @ Rotation.from_euler("y", rng.uniform(0, 2 * np.pi)).as_matrix() * sizes[i]
        z = distance * np.exp(rng.normal(0, 0.25))
        x = rng.uniform(-0.42, 0.42) * size[0] / focal * z
        people.append((body * [1, -1, -1] + [x, height - raised[i], z]) @ tilt.T)
    joints_m = np.stack(people, axis=1)

    # Half of the scenes are labelled to 1 cm. The rest err as a detector does, most where unsure.
    shape = joints_m.shape[:-1]
    difficulty = (rng.random() < 0.5) * rng.uniform(0.05, 0.5, (count, 1))
    confidence = np.exp(-difficulty * (0.3 + rng.exponential(size=shape)))
    lateral_m = rng.normal(joints_m[..., :2], 0.01 + 0.13 * (1 - confidence[..., None]) ** 2)
    confidence[..., _LEGS] *= rng.random((count, 1)) > 0.08
    confidence *= joints_m[..., 2].min(axis=-1, keepdims=True) > 0.5
    xy_px = lateral_m / np.maximum(joints_m[..., 2:], 0.5) * focal + image_centre(*size)
    fps = _FPS / _CLIP_STRIDE
    return Footage(size, focal, joints_m, xy_px, confidence, fps, -tilt[:, 1], sizes, raised)
