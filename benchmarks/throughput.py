"""Photos a second of our three models, beside YOLO11 pose and Keypoint R-CNN in the same run.

    pip install torch torchvision ultralytics openvino matplotlib
    python benchmarks/throughput.py PHOTO_FOLDER --old CHECKOUT --ap 57 63 65 --plot speed.png

Ours are timed from the files to placed people in 3D. The peers are timed on their networks alone,
with random weights and in our precision. They stay offline, with their telemetry off.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tyro
from PIL import Image

from mp3d_jax.runtime import compute_dtype, keep_freed_memory

Run = Callable[[list[Path]], object]
MODELS = "fast", "default", "accurate"
PUBLISHED_AP = {"YOLO11s-pose": 58.9, "YOLO11m-pose": 64.9, "Keypoint R-CNN": 65.0}
"""On all of val2017, from Ultralytics' and torchvision's docs."""
_BLOCK, _PEOPLE = 10, 4
_WORKER = """
import json, sys
import mp3d_jax
from mp3d_jax.runtime import keep_freed_memory

keep_freed_memory()
estimator = mp3d_jax.load(sys.argv[1])
for line in sys.stdin:
    print(len(estimator.predict(json.loads(line)).frames), flush=True)
"""


def main(
    folder: Path,
    /,
    photos: int = 40,
    old: Path | None = None,
    ap: tuple[float, float, float] | None = None,
    plot: Path = Path("speed.png"),
) -> None:
    """
    Args:
        folder: Of JPEG photos.
        photos: How many are timed, taken evenly from all of it.
        old: Another checkout, whose default model is timed too.
        ap: Of fast, default and accurate, from eval.py. With them, a plot is drawn.
        plot: Where to.
    """
    keep_freed_memory()  # For the peers too.
    paths = sorted(folder.resolve().glob("*.jpg"))
    paths = paths[:: max(len(paths) // photos, 1)][:photos]
    with contextlib.ExitStack() as stack:
        models = {"the other checkout": (old, "default")} if old else {}
        models |= {name: (Path(__file__).parents[1], name) for name in MODELS}
        runs = {name: stack.enter_context(_ours(*where)) for name, where in models.items()}
        settings = stack.enter_context(tempfile.TemporaryDirectory())
        runs |= {f"YOLO11{size}-pose": _yolo(size, settings) for size in "sm"}
        runs["Keypoint R-CNN"] = _keypoint_rcnn()
        blocks = [paths[start : start + _BLOCK] for start in range(0, len(paths), _BLOCK)]
        for name, run in runs.items():
            run(paths if name in models else paths[:2])  # Compiles every shape.
        seconds = dict.fromkeys(runs, 0.0)
        for block in blocks:  # In turns, so that a busy spell of the machine hits all alike.
            for name, run in runs.items():
                began = time.perf_counter()
                run(block)
                seconds[name] += (time.perf_counter() - began) / len(paths)

    print(f"{len(paths)} photos in {compute_dtype()}")
    first = next(iter(seconds.values()))
    for name, each in seconds.items():
        print(f"{name:20} {1 / each:5.2f} photos/s, {first / each:5.2f} times the first")
    if ap:
        _plot(seconds, dict(zip(MODELS, ap, strict=True)), plot)


@contextlib.contextmanager
def _ours(checkout: Path, model: str) -> Iterator[Run]:
    command, pipe = [sys.executable, "-c", _WORKER, model], subprocess.PIPE
    with subprocess.Popen(command, cwd=checkout, stdin=pipe, stdout=pipe, text=True) as worker:

        def run(paths: list[Path]) -> None:
            print(json.dumps(list(map(str, paths))), file=worker.stdin, flush=True)
            assert worker.stdout and int(worker.stdout.readline()) == len(paths)

        yield run


def _yolo(size: str, settings_folder: str) -> Run:
    """On OpenVINO, at the 640 × 448 that its letterbox gives most photos."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=settings_folder)
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # It then takes a stub.
    import openvino
    import torch
    from ultralytics.nn.tasks import PoseModel

    network = PoseModel(f"yolo11{size}-pose.yaml", nc=1, verbose=False).eval().fuse(verbose=False)
    network.model[-1].export, network.model[-1].format = True, "openvino"
    pixels = torch.rand(1, 3, 448, 640)
    with torch.no_grad():
        network(pixels)  # It keeps its anchors from a first run.
        traced = torch.jit.trace(network, pixels)
    precision = {"bfloat16": "bf16", "float32": "f32"}[compute_dtype().name]
    program = openvino.compile_model(
        openvino.convert_model(traced, input=list(pixels.shape), example_input=pixels),
        "CPU",
        {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision},
    )
    return lambda paths: [program(pixels.numpy()) for _ in paths]


def _keypoint_rcnn() -> Run:
    """With its default sizes. Random weights cost the same, once the detections are counted."""
    import torch
    import torchvision

    torch.manual_seed(0)
    network = torchvision.models.detection.keypointrcnn_resnet50_fpn(
        weights=None, weights_backbone=None, box_score_thresh=0.0, box_detections_per_img=_PEOPLE
    )
    network = network.to(memory_format=torch.channels_last).eval()

    @torch.inference_mode()
    @torch.autocast("cpu", torch.bfloat16, enabled=compute_dtype() != np.float32)
    def run(paths: list[Path]) -> None:
        for path in paths:
            network([torch.rand(3, *Image.open(path).size[::-1])])

    return run


def _plot(seconds: dict[str, float], ap: dict[str, float], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    series = (
        (ap, "o-", "Ours: dev AP, and the time from a file to 3D"),
        (PUBLISHED_AP, "s", "Peers: published val2017 AP, and the time of the 2D network"),
    )
    for scores, style, label in series:
        points = [(1000 * seconds[name], score) for name, score in scores.items()]
        axes.plot(*zip(*points, strict=True), style, label=label)
        for name, point in zip(scores, points, strict=True):
            axes.annotate(name, point, (0, 7), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="Milliseconds a photo", ylabel="Keypoint AP")
    axes.set_xticks(ticks := [20, 50, 100, 200, 500, 1000, 2000], list(map(str, ticks)))
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", fontsize="small", frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    tyro.cli(main)
