"""Photos a second, and one photo from start to finish, beside another checkout in the same run.

python -m benchmarks.releases coco/dev CHECKOUT
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tyro

from benchmarks.video import ROOT, run_in


def main(folder: Path, old: Path, /, photos: int = 30) -> None:
    """Times `photos` of the folder's photos, taken evenly, from their files to the scene."""
    paths, rates = sorted(folder.resolve().glob("*.jpg")), []
    with tempfile.TemporaryDirectory() as scratch:
        (chosen := Path(scratch, "photos")).mkdir()
        for path in paths[:: max(len(paths) // photos, 1)][:photos]:
            (chosen / path.name).symlink_to(path)
        for root, model in (old, "default"), (ROOT, "default"), (ROOT, "fast"):
            count, seconds = run_in(root, model, [chosen, chosen])[1][1]  # The first compiles.
            rates.append(count / seconds)
            print(f"{model} of {root}: {rates[-1]:.2f} photos/s, {rates[-1] / rates[0]:.2f} times")
        command = [sys.executable, "-c", "from mp3d_jax.cli import main; main()", "predict"]
        for root in old, ROOT:
            times = [time.perf_counter()]
            for i in range(3):
                arguments = ["data/sample.jpg", "--out", f"{scratch}/{root.name}{i}"]
                subprocess.run(command + arguments, cwd=root, check=True, capture_output=True)
                times.append(time.perf_counter())
            print(f"One photo with {root}: {np.diff(times).min():.1f} s")


if __name__ == "__main__":
    tyro.cli(main)
