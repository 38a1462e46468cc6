"""How well lifters know each posture, on motion capture of subjects that they never saw.

    python benchmarks/poses.py DATA_FOLDER --models default runs/lifter_postures/model

Each cell is PCK_rel at 150 mm over the limbs, neck and head top, with the true lens. The poses are
as captured, but for the calibration of the knees. `--deepmimic` adds the floor work and acrobatics
in data/motions of github.com/xbpeng/DeepMimic, which no model is trained on. `--up-sd 0.04` tells
the lifters which way is up, with that error in radians about each axis.
"""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from flax import nnx
from scipy.spatial.transform import Rotation

from mp3d_jax.datasets.mocap import AsfAmc, with_neck_and_head
from mp3d_jax.datasets.motion.knees import knee_flexion
from mp3d_jax.datasets.motion.poses import Poses
from mp3d_jax.datasets.synthetic.views import ViewAugmentation, measure
from mp3d_jax.datasets.transforms.draws import Draws
from mp3d_jax.geometry.rotations import unit
from mp3d_jax.geometry.skeletons import COCO, MP3D, MUPOTS
from mp3d_jax.models.lifter import Lifted, Lifter, weighted_up
from mp3d_jax.weights.folder import read_folder
from mp3d_jax.weights.parts import load_lifter

HELD_OUT = ("02", "HDM_mm")
VIEWS = 1024
SCORED = MP3D.indices(*MUPOTS.joints[:14])
GIVEN = np.isin(MP3D.joints, (*COCO.joints, "head_top", "neck"))
"""What the shipped crop network finds."""
PELVIS, NECK = MP3D.indices("pelvis", "neck")
ELEVATIONS_DEG = {"eye level": (0, 15), "from above": (25, 60)}
DETECTOR = ViewAugmentation(detector_chance=1.0, cut_off_chance=0.0, crown_chance=1.0)
DEEPMIMIC_CLIPS = ("crawl", "getup_facedown", "getup_faceup", "roll", "cartwheel")


def main(
    data: Path,
    /,
    models: tuple[str, ...] = ("default",),
    deepmimic: Path | None = None,
    up_sd: float = 1.0,
) -> None:
    rng = np.random.default_rng(0)
    held_out = Poses.of((AsfAmc("mocap/asf_amc.tar.xz"),), data, HELD_OUT, held_out=True)
    postures = by_posture(held_out.sample(range(50_000), rng))
    if deepmimic:
        postures |= {name: deepmimic_clip(deepmimic, name) for name in DEEPMIMIC_CLIPS}
    lifters = [load_lifter(read_folder(model)) for model in models]
    print(f"Models: {' → '.join(models)}\n")
    titles = [f"{kind} 2D, {camera}" for camera in ELEVATIONS_DEG for kind in ("Exact", "Noisy")]
    print(f"| Posture | Frames | {' | '.join(titles)} |\n|{'---|' * 6}")
    for name, bodies in postures.items():
        cells = []
        for elevation_deg in ELEVATIONS_DEG.values():
            true_m, up = filmed(rng.choice(bodies, VIEWS), elevation_deg, rng)
            up = unit(up + up_sd * np.random.default_rng(0).normal(size=up.shape)).astype("f4")
            given = None, weighted_up(jnp.asarray(up), jnp.full(VIEWS, up_sd))
            for view in (exact(true_m), noisy(true_m)):
                scores = (pck(lift(m, *view, *given), true_m) for m in lifters)
                cells.append(" → ".join(f"{score:.1f}" for score in scores))
        print(f"| {name} | {len(np.unique(bodies, axis=0))} | {' | '.join(cells)} |", flush=True)

    standing = postures["standing"]
    straight = standing[np.degrees(knee_flexion(standing)).max(axis=-1) < 5]
    true_m, _ = filmed(rng.choice(straight, VIEWS), ELEVATIONS_DEG["eye level"], rng)
    print(
        f"\nStraight knees, of {np.degrees(knee_flexion(true_m)).mean():.1f}°, are bent further by"
    )
    for kind, view in (("exact", exact(true_m)), ("noisy", noisy(true_m))):
        excess = (
            knee_flexion(lift(m, *view).joints_root_m) - knee_flexion(true_m) for m in lifters
        )
        print(f"  {' → '.join(f'{np.degrees(x).mean():.1f}°' for x in excess)} from {kind} 2D")


def by_posture(bodies: np.ndarray) -> dict[str, np.ndarray]:
    trunk = bodies[:, NECK] - bodies[:, PELVIS]
    upright = trunk[:, 1] > np.cos(np.radians(30)) * np.linalg.norm(trunk, axis=-1)
    pelvis_height_m = bodies[:, PELVIS, 1] - bodies[..., 1].min(axis=-1)
    standing, on_the_floor = upright & (pelvis_height_m > 0.7), pelvis_height_m < 0.25
    return {
        "standing": bodies[standing],
        "bending or crouching": bodies[~standing & ~on_the_floor],
        "floor work": bodies[on_the_floor],
    }


def filmed(
    bodies: np.ndarray, elevation_deg: tuple[float, float], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """By a camera that looks at the pelvis from any side, and from 3 to 8 m. Also its up."""
    angles = rng.uniform([0, elevation_deg[0]], [360, elevation_deg[1]], (len(bodies), 2))
    R = Rotation.from_euler("yx", angles, degrees=True).as_matrix()
    joints_m = (bodies - bodies[:, PELVIS, None]) @ R.mT * [1, -1, -1]
    joints_m[..., 2] += rng.uniform(3, 8, (len(bodies), 1))
    return joints_m.astype(np.float32), R[..., 1] * [1, -1, -1]


def exact(joints_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return joints_m[..., :2] / joints_m[..., 2:], np.tile(GIVEN, (len(joints_m), 1)).astype("f4")


@jax.jit
def noisy(joints_m: jax.Array) -> tuple[jax.Array, jax.Array]:
    """With the detector's errors as training imitates them."""

    def one(joints_m: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        draws = Draws(key)
        return measure(joints_m, DETECTOR, draws, draws)

    return jax.vmap(one)(joints_m, jax.random.split(jax.random.key(0), len(joints_m)))


_symmetric = nnx.jit(Lifter.symmetric)


def lift(lifter: nnx.Module, *inputs: np.ndarray | jax.Array | None) -> Lifted:
    return jax.device_get(_symmetric(lifter, *inputs))


def pck(lifted: Lifted, true_m: np.ndarray) -> float:
    errors = lifted.joints_root_m - (true_m - true_m[:, PELVIS, None])
    return 100 * np.mean(np.linalg.norm(errors[:, SCORED], axis=-1) < 0.15)


def deepmimic_clip(folder: Path, name: str) -> np.ndarray:
    """On the bones of its humanoid3d, which has x forward, y up and z to its right."""
    frames = np.array(json.loads((folder / f"humanoid3d_{name}.txt").read_text())["Frames"])

    def ball(column: int) -> Rotation:
        return Rotation.from_quat(frames[:, column : column + 4], scalar_first=True)

    root = ball(4)
    chest = root * ball(8)
    at = {"spine": root.apply([0, 0.236, 0])}
    for side, sign, leg, arm in (("right", 1, 16, 25), ("left", -1, 30, 39)):
        hip = root.apply([0, 0, 0.085 * sign])
        shoulder = at["spine"] + chest.apply([-0.024, 0.244, 0.183 * sign])
        for names, start, parent, column, lengths_m in (
            (("hip", "knee", "ankle"), hip, root, leg, (0.422, 0.41)),
            (("shoulder", "elbow", "wrist"), shoulder, chest, arm, (0.275, 0.259)),
        ):
            upper = parent * ball(column)
            lower = upper * Rotation.from_rotvec(np.outer(frames[:, column + 4], [0, 0, 1]))
            bones = [R.apply([0, -m, 0]) for R, m in zip((upper, lower), lengths_m, strict=True)]
            points = np.cumsum([start, *bones], axis=0)
            at |= {f"{side}_{joint}": xyz for joint, xyz in zip(names, points, strict=True)}
    head = chest * ball(12) * Rotation.from_euler("y", 90, degrees=True)
    up = [0, 1, 0]
    return with_neck_and_head(at, chest.apply(up), head.apply(up), head.as_matrix())


if __name__ == "__main__":
    tyro.cli(main)
