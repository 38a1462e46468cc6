"""CPU time and peak memory to read a 108-megapixel photo that needs a quarter turn.

python benchmarks/reading.py
"""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

from PIL import ExifTags, Image

from mp3d_jax.io.media.photos import read_preview
from mp3d_jax.viz.picture import PHOTO_PX


def write(path: str) -> None:
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo = Image.open(Path(__file__).parents[1] / "data" / "sample.jpg")
    photo.resize((12_000, 9_000), Image.Resampling.BILINEAR).save(path, quality=92, exif=exif)


def measure(path: str, enough_px: int | None) -> str:
    start_s = time.process_time()
    read_preview(path, enough_px)
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    return f"{time.process_time() - start_s:.1f} CPU s, {peak_mib} MiB"


def main() -> None:
    # Each step gets a process, and so a peak, of its own.
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.Pool(1, maxtasksperchild=1) as pool,
    ):
        path = str(Path(folder, "photo.jpg"))
        pool.apply(write, (path,))
        for purpose, enough_px in (("finding people", None), ("drawing", PHOTO_PX)):
            print(f"For {purpose}: {pool.apply(measure, (path, enough_px))}")


if __name__ == "__main__":
    main()
