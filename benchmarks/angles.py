"""Errors of knee and hip flexion, against the angles of MuPoTS-3D's true joints.

    python -m benchmarks.angles MultiPersonTestSet --frames FRAMES_FOLDER --cache CACHE_FOLDER

Each sequence is one smoothed shot with its true intrinsics. `--frames` and `--cache` are those of
`benchmarks/video.py`. An angle counts as seen if all its joints are, as a TRC file then has them.
"""

from pathlib import Path

import numpy as np
import tyro

import mp3d_jax
from benchmarks.video import SCORED, Remembered, keypoints, matched
from mp3d_jax.datasets.mupots import SEQUENCES, MupotsSequence, read_sequence
from mp3d_jax.geometry.skeletons import MP3D, MUPOTS
from mp3d_jax.io.media.photos import read_photo
from mp3d_jax.measure import flexion_deg
from mp3d_jax.scene import Scene

SHOULDERS, HIPS, KNEES, ANKLES = (
    MP3D.indices(f"left_{part}", f"right_{part}") for part in ("shoulder", "hip", "knee", "ankle")
)


def main(
    mupots: Path, /, frames: Path | None = None, cache: Path | None = None, model: str = "default"
) -> None:
    estimator = mp3d_jax.load(model)
    if cache:
        estimator.first_pass = Remembered(model, estimator.skeleton, cache)
    rows = [from_true_joints(estimator, read_sequence(mupots, name)) for name in SEQUENCES]
    report("True 2D joints, 20 sequences", np.concatenate(rows, axis=-1))
    if folders := sorted(frames.glob("TS*")) if frames else []:
        rows = [from_images(estimator, read_sequence(mupots, f.name), f) for f in folders]
        report(f"Images, {' '.join(f.name for f in folders)}", np.concatenate(rows, axis=-1))


def from_true_joints(estimator: mp3d_jax.Estimator, labels: MupotsSequence) -> np.ndarray:
    joints_px = MP3D.take_from(MUPOTS, labels.joints_px, axis=2)
    people_px = (joints_px[frame, valid] for frame, valid in enumerate(labels.valid))
    images = keypoints(people_px, SCORED, labels.size_px)
    return compared(estimator.lift(images, intrinsics=labels.intrinsics(), sequence=True), labels)


def from_images(estimator: mp3d_jax.Estimator, labels: MupotsSequence, folder: Path) -> np.ndarray:
    scale = read_photo(str(folder / "img_000000.jpg"))[0].shape[1] / labels.size_px[0]
    lens = scale * np.add(labels.intrinsics(), [0, 0, 0.5, 0.5]) - [0, 0, 0.5, 0.5]
    estimator.first_pass.clip = folder.name
    return compared(
        estimator.predict(folder, intrinsics=lens.tolist(), sequence=True), labels, scale
    )


def compared(scene: Scene, labels: MupotsSequence, scale: float = 1.0) -> np.ndarray:
    """[knee or hip, true angle or found angle or seen, leg], over the people who were found."""
    true_px, true_mm = (
        MP3D.take_from(MUPOTS, x, axis=2) for x in (labels.joints_px, labels.joints_mm)
    )
    true_px[~labels.valid] = np.nan
    ids, found_m = matched(scene, scale * (true_px + 0.5) - 0.5)
    seen = np.array(
        [
            next(p.confidence > 0 for p in scene.frames[frame].people if p.id == ids[frame, person])
            for frame, person in np.argwhere(ids >= 0)
        ]
    )
    knee = seen[:, HIPS] & seen[:, KNEES] & seen[:, ANKLES]
    hip = seen[:, KNEES] & seen[:, np.r_[HIPS, SHOULDERS]].all(axis=1, keepdims=True)
    columns = leg_flexion_deg(true_mm[ids >= 0]), leg_flexion_deg(found_m[ids >= 0]), [knee, hip]
    return np.stack(columns, axis=1).reshape(2, 3, -1)


def leg_flexion_deg(joints: np.ndarray) -> np.ndarray:
    """[knee or hip, pose, side]."""
    angles = flexion_deg(joints, MP3D.joints)
    return np.array([np.c_[angles[f"left_{x}"], angles[f"right_{x}"]] for x in ("knee", "hip")])


def report(title: str, rows: np.ndarray) -> None:
    for name, (true, found, seen) in zip(("knee", "hip"), rows, strict=True):
        for kind, chosen in (("seen", seen > 0), ("inferred", seen == 0)):
            if chosen.any():
                error = (found - true + 180)[chosen] % 360 - 180
                constant = np.abs(true[chosen] - np.median(true[chosen])).mean()
                print(
                    f"{title}, {name}, {kind}: {chosen.sum()} angles; mean absolute error "
                    f"{np.abs(error).mean():.1f}°, 90th percentile "
                    f"{np.quantile(np.abs(error), 0.9):.1f}°, bias {error.mean():+.1f}°; "
                    f"the best constant errs by {constant:.1f}°"
                )


if __name__ == "__main__":
    tyro.cli(main)
