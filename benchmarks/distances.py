"""Errors of the distance between two people, and how often its error bar holds the truth.

    python -m benchmarks.distances MultiPersonTestSet

MuPoTS-3D's true 2D joints are lifted, each frame as a photo on its own.
"""

import dataclasses
from pathlib import Path

import numpy as np
import tyro

import mp3d_jax
from benchmarks.video import SCORED, keypoints
from mp3d_jax import measure
from mp3d_jax.datasets.mupots import SEQUENCES, MupotsSequence, read_sequence
from mp3d_jax.geometry.skeletons import MP3D, MUPOTS


def main(mupots: Path, /, model: str = "default", stride: int = 50) -> None:
    estimator = mp3d_jax.load(model)
    sequences = [read_sequence(mupots, name) for name in SEQUENCES]
    for known in (True, False):
        error_m, sd_m = np.hstack([errors(estimator, s, stride, known) for s in sequences])
        print(
            f"Lens {'given' if known else 'estimated'}: {len(error_m)} pairs; median error "
            f"{np.median(error_m):.2f} m, median sd {np.median(sd_m):.2f} m; "
            f"{np.mean(error_m < 1.645 * sd_m):.0%} within 1.645 sd"
        )


def errors(
    estimator: mp3d_jax.Estimator, labels: MupotsSequence, stride: int, known: bool
) -> np.ndarray:
    """[absolute error or sd, pair]. Centres are those of the labelled joints, on both sides."""
    chosen = [(i, labels.valid[i]) for i in range(0, len(labels.valid), stride)]
    people_px = [MP3D.take_from(MUPOTS, labels.joints_px[at], axis=1) for at in chosen]
    scene = estimator.lift(
        keypoints(people_px, SCORED, labels.size_px),
        intrinsics=labels.intrinsics() if known else None,
    )
    rows = []
    for frame, at in zip(scene.frames, chosen, strict=True):
        true_m = labels.joints_mm[at].mean(axis=1) / 1000
        people = tuple(
            dataclasses.replace(p, joints_camera=MUPOTS.take_from(MP3D, p.joints_camera, axis=0))
            for p in frame.people
        )
        metres, sd = measure.distances(dataclasses.replace(frame, people=people))
        for a, b in zip(*np.triu_indices(len(people), 1), strict=True):
            rows.append((abs(metres[a, b] - np.linalg.norm(true_m[a] - true_m[b])), sd[a, b]))
    return np.reshape(rows, (-1, 2)).T


if __name__ == "__main__":
    tyro.cli(main)
