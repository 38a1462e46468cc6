"""The memory and the host's time of `mp3d predict` on long videos.

    python -m benchmarks.long_runs --frames 10000 100000

The frames are small, and stand-ins replace the 2D networks and the drawing of one picture. All else
is the command's own, from decoding to `poses.json` and the MP4. One person sways throughout, and
every 40 s another walks by for 20 s.
"""

import itertools
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import tyro
from PIL import Image

from mp3d_jax import cli
from mp3d_jax.geometry.people import People
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.inference.estimator import Estimator
from mp3d_jax.io.media.mp4 import write_mp4
from mp3d_jax.io.results import folder as results
from tests.fixtures.people import in_camera, project

SIZE = 64, 48


def main(frames: tuple[int, ...] = ()) -> None:
    # The first run fills the compilation cache. Compiling would raise its peak, and flatter ours.
    for i, count in enumerate([*frames[:1], *frames]):
        with tempfile.TemporaryDirectory() as folder:
            clip, blank = Path(folder, "clip.mp4"), Image.new("RGB", SIZE)
            write_mp4(clip, np.arange(count) / 30, itertools.repeat(blank, count))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                peak_mb, cpu_s = pool.apply(with_stand_ins, (clip,))
        if i:
            each_ms = 1000 * cpu_s / count
            print(f"{count} frames: a peak of {peak_mb:.0f} MB, and {each_ms:.1f} CPU-ms a frame")


def with_stand_ins(clip: Path) -> tuple[float, float]:
    """This process's peak memory in MB, and the CPU seconds of the command."""
    rng, body_m = np.random.default_rng(0), in_camera(0, 0)

    def find(images: Iterable[np.ndarray], min_score: float) -> Iterator[People]:
        for i, _ in enumerate(images):
            places = [(np.sin(i / 50), 0, 4), (i % 1200 / 100 - 3, 0, 7)][: 1 + (i % 1200 < 600)]
            xy = rng.normal(project(body_m + np.array(places)[:, None], 60, 60, 31.5, 23.5), 0.05)
            box, sure = np.hstack([xy.min(axis=1), xy.max(axis=1)]), np.ones(xy.shape[:2], "f4")
            yield People.unpadded(box, sure[:, 0], xy.astype("f4"), sure)

    find.skeleton, Estimator.first_pass = MP3D, staticmethod(find)
    results.draw_picture = lambda frame, pixels, *_: Image.fromarray(pixels)
    start = time.process_time()
    cli.main(["predict", str(clip), "--out", str(clip.with_name("out"))])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, time.process_time() - start


if __name__ == "__main__":
    tyro.cli(main)
