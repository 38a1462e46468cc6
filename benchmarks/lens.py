"""How well the focal length and the depths are estimated, and whether their error bars hold.

    python benchmarks/lens.py DATA_FOLDER

Scenes are one to four people of the mocap subjects that the lifter never saw, on a floor 2.2 to
9 m away. The lens spans 35 to 100 degrees, and is drawn apart from the distances.
"""

from pathlib import Path

import jax
import numpy as np
import tyro
from scipy.spatial.transform import Rotation

import mp3d_jax
from mp3d_jax.datasets.bodies import vary
from mp3d_jax.datasets.builders import open_motions
from mp3d_jax.datasets.draws import Draws
from mp3d_jax.geometry.cameras import ASSUMED_FOV_DEG, focal_from_fov, image_centre
from mp3d_jax.geometry.skeletons import COCO, LIMBS, MP3D
from mp3d_jax.io.keypoints import KeypointImage
from mp3d_jax.training.command import load_recipe

SIZE = 1600, 1200
PELVIS = MP3D.joints.index("pelvis")
NINETY_PERCENT = 1.645


def main(data: Path, /, model: str = "default", scenes: int = 500) -> None:
    rng = np.random.default_rng(0)
    bodies = held_out_bodies(data, rng)
    focals = np.array([focal_from_fov(fov, *SIZE) for fov in rng.uniform(35, 100, scenes)])
    truth = [random_scene(bodies, focal, rng) for focal in focals]
    depths = np.concatenate(truth)[:, PELVIS, 2]
    assumed = np.log(focal_from_fov(ASSUMED_FOV_DEG, *SIZE) / focals)
    print(f"Always 60 degrees: median |ln(f / true f)| {np.median(np.abs(assumed)):.2f}")

    estimator = mp3d_jax.load(model)
    for name, skeleton in (("COCO's 17 joints", COCO), ("12 limb joints", LIMBS)):
        given = np.isin(MP3D.joints, skeleton.joints)
        images = [photograph(*scene, given, rng) for scene in zip(truth, focals, strict=True)]
        frames = estimator.lift(images).frames
        found, sd = np.array([(frame.camera.fx, frame.camera.focal_sd) for frame in frames]).T
        people = [person for frame in frames for person in frame.people]
        depth, depth_sd = np.array([(p.joints_camera[PELVIS, 2], p.depth_sd) for p in people]).T
        error, depth_error = np.abs(np.log(found / focals)), np.abs(np.log(depth / depths))
        print(
            f"{name}: median |ln(f / true f)| {np.median(error):.2f}; 90% intervals hold the lens "
            f"{np.mean(error < NINETY_PERCENT * sd / found):.0%} of the time, and the depth "
            f"{np.mean(depth_error < NINETY_PERCENT * depth_sd / depth):.0%}"
        )


def held_out_bodies(data: Path, rng: np.random.Generator, count: int = 4000) -> np.ndarray:
    task = load_recipe(Path(__file__).parents[1] / "configs" / "lifter.py").task
    clips = [m for m in open_motions(task.motion, data) if m.subject in task.held_out_subjects]
    poses = rng.choice(np.concatenate([clip.joints_world_m for clip in clips]), count)
    varied = jax.jit(jax.vmap(lambda body, donor, key: vary(body, donor, Draws(key))))
    return np.asarray(varied(poses, poses[::-1], jax.random.split(jax.random.key(0), count)))


def random_scene(bodies: np.ndarray, focal: float, rng: np.random.Generator) -> np.ndarray:
    """People of different heights, in the frame of a camera that tilts a little."""
    camera_height = rng.uniform(0.9, 2.2)
    tilt = Rotation.from_euler("xz", rng.normal([0.1, 0], [0.08, 0.02]))
    people = []
    for body in rng.choice(bodies, rng.integers(1, 5)):
        body = Rotation.from_euler("y", rng.uniform(0, 2 * np.pi)).apply(body)
        body *= np.exp(rng.normal(0, 0.055))
        body[:, 1] += 0.07 - body[:, 1].min()
        z = np.exp(rng.uniform(np.log(2.2), np.log(9)))
        x = rng.uniform(-0.42, 0.42) * SIZE[0] / focal * z
        people.append(tilt.apply(body * [1, -1, -1] + [x, camera_height, z]))
    return np.array(people)


def photograph(
    people: np.ndarray, focal: float, given: np.ndarray, rng: np.random.Generator
) -> KeypointImage:
    """With 1 cm of noise on each joint."""
    lateral = rng.normal(people[..., :2], 0.01)
    xy_px = lateral / people[..., 2:] * focal + image_centre(*SIZE)
    confidence, scores = np.tile(given.astype(float), (len(people), 1)), np.ones(len(people))
    return KeypointImage("", *SIZE, xy_px, confidence, scores, np.zeros((len(people), 4)))


if __name__ == "__main__":
    tyro.cli(main)
