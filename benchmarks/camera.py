"""How well the lens and gravity are read from the pixels alone, and whether the widths hold.

    python benchmarks/camera.py DATA_FOLDER

It scores the `dev` rows of lens/photos.tsv and lens/panoramas.tsv, three MuPoTS sequences and two
calibrated clips, none of which anything is fitted to. docs/camera.md describes the folder.
"""

import collections
import itertools
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

import av
import jax
import numpy as np
import tyro
from PIL import Image

import mp3d_jax
from mp3d_jax.datasets import lens
from mp3d_jax.datasets.lens import View
from mp3d_jax.io.files import read_json
from mp3d_jax.models.camera.from_pixels import LensNetwork
from mp3d_jax.models.camera.fusion import PRIOR, Belief, from_lines
from mp3d_jax.models.camera.manhattan import up_from_angles
from mp3d_jax.runtime import compute_dtype, enable_compilation_cache, keep_freed_memory
from mp3d_jax.weights.folder import read_folder
from mp3d_jax.weights.lens import load_lens_network

ZOOMS = 1.0, 1.4, 2.0
MUPOTS_WIDTHS_PX = {"TS1": 2048, "TS10": 1920, "TS12": 1920}
NINETY_PERCENT, NINETY_PERCENT_2D = 1.645, 2.146
PARTS = "prior", "lines", "appearance", "both"

Named = tuple[list[str], View]


def main(
    data: Path,
    /,
    model: str = "default",
    views: int = 5,
    frames: int = 4,
    people: bool = False,
    speed: bool = False,
) -> None:
    """
    Args:
        data: Holds lens/, mupots/ and video/two_views/.
        model: A shipped model's name, or a folder.
        views: Of each panorama.
        frames: Of each clip.
        people: Also group the photos by whether the default model finds anyone in them.
        speed: Only time the network.
    """
    network = load_lens_network(read_folder(model), compute_dtype())
    if speed:
        return report_speed(network)
    estimate = jax.jit(each_part)

    def answers(named: Iterator[Named]) -> Iterator[tuple[str, np.ndarray, dict[str, Belief]]]:
        groups = collections.defaultdict(list)
        for names, view in named:
            found = jax.device_get(estimate(network, *lens.on_canvas(view.image)))
            for name in names:
                groups[name].append((np.array(view[1:]), found))
        for name, rows in sorted(groups.items()):
            yield name, *jax.tree.map(lambda *x: np.stack(x), *rows)

    def row(name: str, cell: Callable[[str], float], note: str = "") -> None:
        print(f"{name:48}" + "".join(f"{cell(part):12.3f}" for part in PARTS) + f"  {note}")

    print(f"{'Median |ln(f / true f)|':48}" + "".join(f"{part:>12}" for part in PARTS))
    panoramas = list(answers(panorama_views(data, views)))
    for name, truth, found in itertools.chain(panoramas, answers(photos(data, people))):
        errors = {part: np.abs(found[part].mean - truth)[:, 0] for part in PARTS}
        held = np.mean(errors["both"] < NINETY_PERCENT * found["both"].sd[:, 0])
        row(f"{name} ({len(truth)})", lambda p, e=errors: np.median(e[p]), f"90% holds {held:.0%}")

    print("Median error of gravity, in degrees")
    for name, truth, found in panoramas:
        errors = {part: angle_between(found[part].mean, truth) for part in PARTS}
        sd = np.sqrt(np.mean(found["both"].sd[:, 1:] ** 2, axis=-1))
        held = np.mean(errors["both"] < NINETY_PERCENT_2D * np.degrees(sd))
        row(f"{name} ({len(truth)})", lambda p, e=errors: np.median(e[p]), f"90% holds {held:.0%}")

    print("ln(f / true f) of clips, with frames weighed by their precision")
    clips = []
    for name, truth, found in answers(clip_frames(data, frames)):
        clips.append(
            {
                part: np.average((mean - truth)[:, 0], weights=sd[:, 0] ** -2)
                for part, (mean, sd) in found.items()
            }
        )
        row(name, clips[-1].__getitem__, f"a frame's sd {np.median(found['both'].sd[:, 0]):.2f}")
    row("mean size", lambda part: np.mean([abs(clip[part]) for clip in clips]))
    return None


def each_part(network: LensNetwork, canvas: jax.Array, size_hw: jax.Array) -> dict[str, Belief]:
    tokens, _ = network.features.tokens(canvas[None], size_hw[None])
    frames = network.features.frames(canvas[None], size_hw[None])
    found = {
        "lines": from_lines(frames).summary(),
        "appearance": network.head.from_appearance(tokens),
        "both": network.head(tokens, frames),
    }
    return {"prior": PRIOR} | jax.tree.map(lambda x: x[0], found)


def angle_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    cosine = np.sum(up_from_angles(a[:, 1:]) * up_from_angles(b[:, 1:]), axis=-1)
    return np.degrees(np.arccos(np.clip(cosine, -1, 1)))


def photos(data: Path, people: bool) -> Iterator[Named]:
    estimator = mp3d_jax.load() if people else None
    for listed in lens.read_list(data / "lens/photos.tsv", "dev"):
        photo = lens.read_photo(listed.path, listed.log_focal)
        names = ["photos", f"photos, {listed.repository.split('/')[1]}"]
        if estimator:
            found = estimator.predict(np.asarray(lens.zoomed(photo, 1.0).image)).frames[0].people
            names.append("photos with people" if found else "photos without people")
        for zoom in ZOOMS:
            yield [*names, f"photos, zoom {zoom}"], lens.zoomed(photo, zoom)


def panorama_views(data: Path, count: int) -> Iterator[Named]:
    rng = np.random.default_rng(0)
    for listed in lens.read_list(data / "lens/panoramas.tsv", "dev"):
        panorama = lens.read_panorama(listed.path)
        names = ["panoramas", f"panoramas, {listed.repository.split('/')[1]}"]
        yield from ((names, lens.random_view(panorama, rng)) for _ in range(count))


def clip_frames(data: Path, count: int) -> Iterator[Named]:
    cameras = read_json(data / "mupots/intrinsics.json")
    for name, width in MUPOTS_WIDTHS_PX.items():
        paths = sorted((data / "mupots/frames_small" / name).glob("*.jpg"))
        for i in np.linspace(0, len(paths) - 1, count).astype(int):
            yield [name], lens.read_photo(paths[i], math.log(cameras[name]["fx"] / width))
    folder = data / "video/two_views"
    calibration = ElementTree.parse(folder / "Calib.qca.txt")
    for path in sorted(folder.glob("*.mp4")):
        intrinsic = calibration.find(f".//camera[@serial='{path.stem}']/intrinsic").attrib
        extent = max(float(intrinsic["sensorMaxU"]), float(intrinsic["sensorMaxV"]))
        log_focal = math.log(float(intrinsic["focalLengthU"]) / extent)
        with av.open(path) as video:
            step = max(video.streams.video[0].frames // count, 1)
            for frame in itertools.islice(video.decode(video=0), 0, step * count, step):
                yield [path.stem], View(frame.to_image(), log_focal)


def report_speed(network: LensNetwork, repeats: int = 30) -> None:
    sample = Image.open(Path(__file__).parents[1] / "data/sample.jpg")
    inputs = [network, *(x[None] for x in lens.on_canvas(sample))]
    start = time.perf_counter()
    traced = jax.jit(LensNetwork.__call__).trace(*inputs)
    print(f"Tracing: {time.perf_counter() - start:.2f} s")
    program = traced.lower().compile()
    jax.block_until_ready(program(*inputs))
    start, start_cpu = time.perf_counter(), time.process_time()
    for _ in range(repeats):
        jax.block_until_ready(program(*inputs))
    wall, cpu = time.perf_counter() - start, time.process_time() - start_cpu
    print(f"A photo: {wall / repeats * 1e3:.0f} ms, and {cpu / repeats * 1e3:.0f} ms of CPU time")


if __name__ == "__main__":
    keep_freed_memory()
    enable_compilation_cache()
    tyro.cli(main)
