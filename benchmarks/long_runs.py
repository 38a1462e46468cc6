"""The memory and the host's time of `mp3d predict` on long videos, and what a kill costs.

    python -m benchmarks.long_runs
    python -m benchmarks.long_runs --kill VIDEO

The frames are small, and stand-ins replace the 2D networks and the drawing of one picture. All else
is the command's own, from decoding to `poses.json` and the MP4. One person sways throughout, and
every 40 s another walks by for 20 s.

`--kill` runs the real default model on a short video instead.
"""

import itertools
import json
import multiprocessing
import random
import resource
import subprocess
import sys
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
from mp3d_jax.inference.following import Follower
from mp3d_jax.io.media.mp4 import write_mp4
from mp3d_jax.io.results import pictures
from tests.fixtures.clips import wall
from tests.fixtures.people import in_camera, project

SIZE = 160, 64


def main(
    frames: tuple[int, ...] = (10_000, 100_000), warm_up: int = 5000, kill: Path | None = None
) -> None:
    """`warm_up` frames first fill the compilation cache, since compiling would set the peak."""
    if kill:
        return killed(kill)
    for i, count in enumerate([warm_up, *frames]):
        if not count:
            continue
        with tempfile.TemporaryDirectory() as folder:
            clip, room = Path(folder, "clip.mp4"), wall(0, SIZE).convert("RGB")
            write_mp4(clip, np.arange(count) / 30, itertools.repeat(room, count))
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
            xy = rng.normal(project(body_m + np.array(places)[:, None], 60, 60, 79.5, 31.5), 0.05)
            box, sure = np.hstack([xy.min(axis=1), xy.max(axis=1)]), np.ones(xy.shape[:2], "f4")
            yield People.unpadded(box, sure[:, 0], xy.astype("f4"), sure)

    find.skeleton, Estimator.first_pass = MP3D, staticmethod(find)
    pictures.draw_picture = lambda frame, pixels, *_: Image.fromarray(pixels)
    start = time.process_time()
    cli.main(["predict", str(clip), "--out", str(clip.with_name("out"))])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, time.process_time() - start


def killed(clip: Path) -> None:
    """What the journal lacks after each frame, and whether a real SIGKILL changes the result."""
    with tempfile.TemporaryDirectory() as folder:
        whole, resumed = Path(folder, "whole"), Path(folder, "resumed")
        command, step, lost = ["predict", str(clip), "--no-pictures", "--out"], Follower.step, []

        def counted(*arguments: object) -> object:
            run = step(*arguments)
            lost.append(len(lost) + 1 - on_file(whole))
            return run

        Follower.step = counted
        cli.main([*command, str(whole)])
        print(f"A kill would lose {np.mean(lost):.0f} frames on average, and {max(lost)} at most.")

        command = [sys.executable, "-c", "from mp3d_jax.cli import main; main()", *command, resumed]
        with subprocess.Popen(command) as process:
            frame = random.randrange(1, len(lost) // 2)
            while on_file(resumed) < frame and process.poll() is None:
                time.sleep(0.1)
            time.sleep(random.random())
            process.kill()
        print(f"Killed with {on_file(resumed)} of {len(lost)} frames on file.")
        subprocess.run(command, check=True)
        same = (whole / "poses.json").read_bytes() == (resumed / "poses.json").read_bytes()
        print(f"The results are {'the same' if same else 'different'}.")


def on_file(out: Path) -> int:
    """The frames after which the run would go on."""
    return sum(json.loads(path.read_bytes())[1] for path in out.glob(".*/*.memory.json"))


if __name__ == "__main__":
    tyro.cli(main)
