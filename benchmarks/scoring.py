"""How fast MuPoTS is scored, and how much of a model's rate is left from images to scores.

    python benchmarks/scoring.py MultiPersonTestSet --frames DIR

The predictions are the labels with noise. The peer follows the MATLAB script's loops in NumPy,
and computes one of our metrics. Without --frames no model is loaded.
"""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tyro

import mp3d_jax
from mp3d_jax.evaluation import Report, benchmarks, evaluate, from_model
from mp3d_jax.evaluation.pose_table import PoseTable
from mp3d_jax.evaluation.sources.core import Source
from mp3d_jax.runtime import keep_freed_memory

_PARENTS = {15: 14, 1: 15, 0: 1, 2: 1, 3: 2, 4: 3, 5: 1, 6: 5, 7: 6}
_PARENTS |= {8: 14, 9: 8, 10: 9, 11: 14, 12: 11, 13: 12}


def main(
    data: Path,
    /,
    frames: Path | None = None,
    sequence: str = "TS10",
    images: int = 60,
    model: str = "default",
    rounds: int = 3,
) -> None:
    """Take the best of `rounds`. The model runs on the first `images` of `sequence`."""
    keep_freed_memory()
    _scoring(data, rounds)
    if frames:
        _from_images(benchmarks.mupots(data, [sequence]), frames, images, model, rounds)


def _scoring(data: Path, rounds: int) -> None:
    once, random = benchmarks.mupots(data), np.random.default_rng(0)
    tenfold = dataclasses.replace(once, clips=10 * [*once.clips])
    noisy = {
        clip: clip.people.replace(
            joints_px=random.normal(clip.people.joints_px, 20),
            joints_mm=random.normal(clip.people.joints_mm, 50),
        )
        for clip in once.clips
    }
    source = Source("noisy labels", lambda clips: [noisy[clip] for clip in clips])
    report = evaluate(once, source)  # Compiles.
    runs = [functools.partial(evaluate, benchmark, source) for benchmark in (once, tenfold)]
    short, long = _best_seconds(runs, rounds)
    (peer,) = _best_seconds([functools.partial(_check_with_loops, report)], 1)
    print(f"{len(report.true):,} poses, every metric: {short:.3f} s")
    print(f"Ten times as many: {long:.3f} s, {long / short:.1f} times as long")
    print(f"NumPy loops, one metric: {peer:.3f} s, {peer / short:.1f} times as long")


def _check_with_loops(report: Report) -> None:
    frames = range(report.true.frame[-1] + 1)
    hits = sum(_hits(*(x.within(i, i + 1) for x in (report.true, report.found))) for i in frames)
    ours = report.metrics["relative_all.pck"]["weighted mean"]
    np.testing.assert_allclose(100 * hits / (14 * len(report.true)), ours, atol=0.01)


def _hits(true: PoseTable, found: PoseTable) -> int:
    hits, free = 0, np.ones(len(found), bool)
    for true_px, true_mm in zip(true.joints_px, true.joints_mm, strict=True):
        votes = free * np.all(np.abs(found.joints_px - true_px) < 40, axis=-1)[:, 1:14].sum(axis=1)
        if votes.any():
            free[votes.argmax()] = False
            pose, moved = found.joints_mm[votes.argmax()], true_mm.copy()
            for joint, parent in _PARENTS.items():
                bone, true_bone = pose[joint] - pose[parent], true_mm[joint] - true_mm[parent]
                moved[joint] = moved[parent] + bone * np.sqrt(true_bone @ true_bone / (bone @ bone))
            hits += np.sum(np.linalg.norm(moved - true_mm, axis=1)[:14] < 150)
    return hits


def _from_images(
    benchmark: benchmarks.Benchmark, folder: Path, count: int, model: str, rounds: int
) -> None:
    (clip,) = benchmark.clips
    first = {"numbers": clip.numbers[:count], "files": clip.files[:count]}
    clip = dataclasses.replace(clip, people=clip.people.within(0, count), **first)
    benchmark, estimator = dataclasses.replace(benchmark, clips=[clip]), mp3d_jax.load(model)
    decoded = list(clip.pixels(folder, range(len(clip))))
    whole = functools.partial(evaluate, benchmark, from_model(estimator, folder))
    whole()  # Compiles.
    own, ours = _best_seconds([functools.partial(estimator.predict, decoded), whole], rounds)
    print(f"The model on decoded images: {len(clip) / own:.2f} a second")
    print(f"From files to scores: {len(clip) / ours:.2f} a second, {own / ours:.0%} of that")


def _best_seconds(runs: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """In turns, so that a busy spell of the machine hits all alike."""
    seconds = np.zeros((rounds, len(runs)))
    for turn, i in np.ndindex(seconds.shape):
        began = time.perf_counter()
        runs[i]()
        seconds[turn, i] = time.perf_counter() - began
    return seconds.min(axis=0).tolist()


if __name__ == "__main__":
    tyro.cli(main)
