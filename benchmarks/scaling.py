"""Time and peak memory of `mp3d predict` for some photos and a clip, and for ten times as many.

    python benchmarks/scaling.py

Each run is a process of its own, with pictures and exports. The time of a one-image run, which is
the start-up, is taken off before the ratio. It needs Linux.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tyro
from PIL import Image, ImageChops

from mp3d_jax.io.media.mp4 import write_mp4

_SAMPLE = Path(__file__).parents[1] / "data" / "sample.jpg"


def main(count: int = 30, photo: Path = _SAMPLE, export: str = "html,csv,glb") -> None:
    """The inputs hold 1, `count` and ten times `count` copies of `photo`."""
    print("input   images  seconds  peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        for make in (_photos, _clip):
            seconds = []
            for images in (1, count, 10 * count):
                source = make(Path(scratch, f"{make.__name__}{images}"), photo, images)
                command = [Path(sys.executable).with_name("mp3d"), "predict", source]
                command += ["--out", f"{source}.out", "--export", export]
                if images <= count:  # Compiles, which the longest run would hardly notice.
                    _measured(command)
                wall, peak_mb = _measured(command)
                seconds.append(wall)
                print(f"{make.__name__[1:]:7} {images:6} {wall:8.1f} {peak_mb:8.0f}", flush=True)
            one, few, many = seconds
            each = (few - one) / (count - 1), (many - one) / (10 * count - 1)
            print(f"Ten times the images take {10 * each[1] / each[0]:.1f} times as long.")


def _photos(folder: Path, photo: Path, count: int) -> Path:
    folder.mkdir()
    for i in range(count):
        shutil.copy(photo, folder / f"{i}{photo.suffix}")
    return folder


def _clip(stem: Path, photo: Path, count: int) -> Path:
    image, path = Image.open(photo).convert("RGB"), stem.with_suffix(".mp4")
    swaying = (ImageChops.offset(image, abs(i % 40 - 20), 0) for i in range(count))
    write_mp4(path, [i / 30 for i in range(count)], swaying)
    return path


def _measured(command: list) -> tuple[float, float]:
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


if __name__ == "__main__":
    tyro.cli(main)
