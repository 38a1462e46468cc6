"""Time against the number of people, for the top-down pipeline and for MubyNet.

    python benchmarks/mubynet_crowd.py mubynet --plot out/crowd.png

The pictures hold copies of the tallest person in a photo. Each model is timed from decoded pixels
to placed people. Read the times beside the numbers found, since a missed person costs nothing.
"""

import time
from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure
from PIL import Image, ImageOps

import mp3d_jax
from mp3d_jax.io.media.reading import read_media
from mp3d_jax.runtime import keep_freed_memory

_SAMPLE = Path(__file__).parents[1] / "data" / "sample.jpg"
_COLUMNS, _ROWS, _CELL_PX = 10, 3, (128, 320)


def main(
    model: str,
    /,
    plot: Path = Path("crowd.png"),
    photo: Path = _SAMPLE,
    people: tuple[int, ...] = (1, 2, 5, 10, 15, 20, 25, 30),
    rounds: int = 5,
) -> None:
    """`model` is a MubyNet's name or folder. Take the best of `rounds`, for up to 30 `people`."""
    keep_freed_memory()
    estimators = {"top-down": mp3d_jax.load(), "MubyNet": mp3d_jax.load(model)}
    pixels = next(iter(read_media([photo]))).pixels
    (frame,) = estimators["top-down"].predict(pixels).frames
    box = max((person.box for person in frame.people), key=lambda box: box[3] - box[1])
    person = ImageOps.contain(Image.fromarray(pixels).crop(tuple(box)), _CELL_PX)

    seconds: dict[str, list[float]] = {name: [] for name in estimators}
    for count in people:
        picture = _crowd(person, count)
        # This compiles what the picture needs.
        found = {name: len(e.predict(picture).frames[0].people) for name, e in estimators.items()}
        times = [[_timed(e, picture) for e in estimators.values()] for _ in range(rounds)]
        for name, best in zip(estimators, np.min(times, axis=0), strict=True):
            seconds[name].append(best)
            print(f"{count:2} people  {name:8} found {found[name]:2} in {best:.3f} s")

    figure = Figure(figsize=(5, 3.5), layout="constrained")
    axes = figure.subplots()
    for name, values in seconds.items():
        axes.plot(people, values, "o-", label=name)
        print(f"{name}: {values[-1] / values[0]:.2f} times as long for {people[-1]} as {people[0]}")
    axes.set(xlabel="People in the picture", ylabel="Seconds", ylim=0)
    axes.legend()
    plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(plot, dpi=150)


def _crowd(person: Image.Image, count: int) -> np.ndarray:
    width, height = _CELL_PX
    picture = Image.new("RGB", (_COLUMNS * width, _ROWS * height), "grey")
    for cell in np.random.default_rng(0).choice(_COLUMNS * _ROWS, count, replace=False).tolist():
        picture.paste(person, (cell % _COLUMNS * width, cell // _COLUMNS * height))
    return np.asarray(picture)


def _timed(estimator: mp3d_jax.Estimator, picture: np.ndarray) -> float:
    began = time.perf_counter()
    estimator.predict(picture)
    return time.perf_counter() - began


if __name__ == "__main__":
    tyro.cli(main)
