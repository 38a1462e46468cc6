"""Time `place` beside a SciPy loop over the same problems, and `place_clip` against clip length.

python benchmarks/placement.py
"""

import functools
import os
import time
from collections.abc import Callable

import jax
import numpy as np
from scipy.optimize import least_squares

from mp3d_jax.geometry.cameras import ASSUMED_FOV_DEG, focal_from_fov, image_centre
from mp3d_jax.placement import body_size, common_floor, place, place_clip, smooth_motion
from mp3d_jax.placement.api import PRIOR_LOG_FOCAL_SD

SIZE = (1920, 1080)
CENTRE = np.array(image_centre(*SIZE))
PRIOR_FOCAL = focal_from_fov(ASSUMED_FOV_DEG, *SIZE)
FRAMES, SCIPY_FRAMES, PEOPLE, JOINTS = 4096, 200, 4, 17
NOISE_PX, FPS = 2.0, 30


def make_frames(focal: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """2D joints, 3D joints and weights of body-sized point clouds, 3 to 8 m away."""
    rng = np.random.default_rng(0)
    shape, focal = (len(focal), PEOPLE), focal[:, None, None, None]
    root = rng.uniform(-1, 1, (*shape, JOINTS, 3)) * [0.4, 0.9, 0.3]
    depth = rng.uniform(3, 8, (*shape, 1, 1))
    rays = rng.uniform(-1, 1, (*shape, 1, 2)) * [800, 400] / focal
    cam = root + np.concatenate([rays * depth, depth], -1)
    image = focal * cam[..., :2] / cam[..., 2:] + CENTRE
    image += rng.normal(0, NOISE_PX, image.shape)
    return image, root, np.full((*shape, JOINTS), 1 / NOISE_PX)


def scipy_focal(image: np.ndarray, root: np.ndarray, weights: np.ndarray) -> float:
    """The same cost from a weak-perspective start, with `least_squares` at its defaults."""

    def residuals(x: np.ndarray) -> np.ndarray:
        cam = root + x[1:].reshape(-1, 1, 3)
        error = (np.exp(x[0]) * cam[..., :2] / cam[..., 2:] + CENTRE - image) * weights[..., None]
        return np.append(error, (x[0] - np.log(PRIOR_FOCAL)) / PRIOR_LOG_FOCAL_SD)

    scale = np.sqrt(image.var(1).sum(-1) / root[..., :2].var(1).sum(-1))[:, None]
    start = np.hstack([(image.mean(1) - CENTRE) / scale, PRIOR_FOCAL / scale]) - root.mean(1)
    return np.exp(least_squares(residuals, np.append(np.log(PRIOR_FOCAL), start)).x[0])


def make_walk(frames: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Like `make_frames`, for people who walk in circles on a floor. Joint 0 is their foot."""
    rng = np.random.default_rng(0)
    root = rng.uniform(-1, 1, (frames, PEOPLE, JOINTS, 3)) * [0.4, 0.9, 0.3]
    root[:, :, 0, 1] = 0.9
    angle = np.arange(frames)[:, None, None] / FPS + np.arange(PEOPLE)[:, None]
    cam = root + np.stack([np.cos(angle), 0 * angle + 0.5, 5 + np.sin(angle)], -1)
    image = 1200 * cam[..., :2] / cam[..., 2:] + CENTRE
    image += rng.normal(0, NOISE_PX, image.shape)
    return image, root, np.full(root.shape[:-1], 1 / NOISE_PX)


def seconds(
    function: Callable[[], object], repeats: int = 7, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The best of several runs, which leaves out compilation."""
    times = []
    for _ in range(repeats):
        start = clock()
        jax.block_until_ready(function())
        times.append(clock() - start)
    return min(times)


def main() -> None:
    print(f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    frames = make_frames(np.random.default_rng(1).uniform(960, 2640, FRAMES))
    image, root, weights = jax.device_put(frames)
    one = [x[0] for x in frames]
    print(f"first call, one frame: {seconds(lambda: place(*one[:2], SIZE, one[2]), 1):.1f} s")

    def scipy_loop() -> list[float]:
        return [scipy_focal(*(x[i] for x in frames)) for i in range(SCIPY_FRAMES)]

    ours = FRAMES / seconds(lambda: place(image, root, SIZE, weights))
    theirs = SCIPY_FRAMES / seconds(scipy_loop, 3)
    print(f"place: {ours:,.0f} frames/s; SciPy: {theirs:,.0f} frames/s; ratio {ours / theirs:.0f}")
    result = place(image, root, SIZE, weights)
    difference = abs(np.log(result.focal[:SCIPY_FRAMES] / np.array(scipy_loop()))).max()
    print(f"converged: {result.converged.mean():.1%}; largest difference in ln f: {difference:.0e}")

    for with_terms in (False, True):
        cpu = []
        for length in (300, 3000):
            image, root, weights = jax.device_put(make_walk(length))
            terms = [body_size(), common_floor([0]), smooth_motion(np.arange(length) / FPS)]
            solve = functools.partial(
                place_clip, image, root, SIZE, weights, terms=terms * with_terms
            )
            first = seconds(solve, 1)
            cpu.append(seconds(solve, 2 if with_terms else 15, time.process_time))
            print(
                f"place_clip, {length} frames, {3 * with_terms} terms: first call {first:.1f} s, "
                f"then {1000 * cpu[-1]:.1f} ms of CPU; converged: {solve().converged}"
            )
        print(f"ten times the frames cost {cpu[1] / cpu[0]:.1f} times the CPU")


if __name__ == "__main__":
    main()
