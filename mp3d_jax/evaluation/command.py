"""The command line of `eval.py`: the options that all benchmarks share, and a subcommand each."""

import abc
import dataclasses
import math
import runpy
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
import tyro

from mp3d_jax.datasets.human80k import Split
from mp3d_jax.datasets.mpi_inf_3dhp_test_set import SIZES_PX
from mp3d_jax.datasets.mupots import SEQUENCES
from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation import benchmarks
from mp3d_jax.evaluation.benchmarks.catalog import PANOPTIC_CAMERAS, PANOPTIC_SEQUENCES, Benchmark
from mp3d_jax.evaluation.reports.report import evaluate
from mp3d_jax.evaluation.reports.saving import save, save_json
from mp3d_jax.evaluation.reports.tables import show
from mp3d_jax.evaluation.sources import core, functions, stored
from mp3d_jax.evaluation.sources.core import Source
from mp3d_jax.geometry.skeletons import LIMBS, MUPOTS
from mp3d_jax.inference.estimator import MIN_SCORE, load
from mp3d_jax.io.files import file_error, writing
from mp3d_jax.runtime import enable_compilation_cache, keep_freed_memory

_SCORED = MUPOTS.joints[:14]
_GIVEN = {
    "all": None,
    "scored": _SCORED,
    "limbs": LIMBS.joints,
    "no-legs": tuple(name for name in _SCORED if not name.endswith(("knee", "ankle"))),
}


@dataclasses.dataclass(frozen=True)
class Options(abc.ABC):
    model: str = "default"
    """A shipped model, or an exported folder."""
    _: dataclasses.KW_ONLY
    function: str | None = None
    """FILE.py:NAME, a batched function of your own in the place of the model."""
    joints: tuple[str, ...] = ()
    """The names of that function's joints, if they are not the benchmark's."""
    batch_size: int | None = None
    """How many frames the model or function gets at once."""
    min_score: float = MIN_SCORE
    """The model leaves out people who score lower."""
    predictions: Path | None = None
    """Score the files that this benchmark's field uses."""
    poses: Path | None = None
    """Score a poses.json."""
    keypoints: Path | None = None
    """Take detected 2D joints from a file like those of `mp3d lift`."""
    json: Path | None = None
    """Also write the metrics here."""
    out: Path | None = None
    """Also write JSON, Markdown, LaTeX, PCK curves and a sheet of cases into this folder."""

    @abc.abstractmethod
    def benchmark(self) -> Benchmark: ...

    @abc.abstractmethod
    def image_folder(self) -> Path: ...

    def run(self) -> dict[str, Any]:
        if self.batch_size is not None and self.batch_size < 1:
            raise Mp3dError(f"--batch-size is {self.batch_size}; give 1 or more.")
        for folder in filter(None, (self.out, self.json and self.json.parent)):
            with writing(folder):  # Now, and not after hours of work.
                folder.mkdir(parents=True, exist_ok=True)
        benchmark = self.benchmark()
        report = evaluate(benchmark, self.source(benchmark))
        if jax.process_index() == 0:
            show(report)
            if self.json:
                save_json(report, self.json)
            if self.out:
                save(report, self.out, self.image_folder())
        return report.as_json()

    def source(self, benchmark: Benchmark, known_intrinsics: bool = False) -> Source:
        _at_most_one(self, "predictions", "poses", "keypoints", "function")
        if source := self._stored(benchmark):
            return source
        folder, common = self.image_folder(), self._common(known_intrinsics)
        if self.function:
            return functions.from_function(_function(self.function), folder, **common)
        estimator = load(self.model, batch_size=self.batch_size)
        return core.from_model(estimator, folder, min_score=self.min_score, **common)

    def _stored(self, benchmark: Benchmark) -> Source | None:
        if self.predictions:
            return benchmark.read(self.predictions)
        if self.poses:
            return stored.from_poses(self.poses)
        return stored.from_keypoints(self.keypoints) if self.keypoints else None

    def _common(self, known_intrinsics: bool) -> dict[str, Any]:
        common = {
            "name": self.function or f"model {self.model}",
            "known_intrinsics": known_intrinsics,
        }
        if self.function:
            common |= {"joints": self.joints, "batch_size": self.batch_size or 8}
        return common


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options3d(Options):
    data: Path
    """The folder of the test set."""
    frames: Path | None = None
    """The folder of its images, if that is another. Photos may be resized."""
    true_joints: Literal["all", "scored", "limbs", "no-legs"] | None = None
    """Lift the 2D labels: all, MuPoTS's 14, the 12 of the limbs, or 14 less knees and ankles."""
    noise_cells: float = 0.0
    """Add Gaussian noise to those labels. A person's box is 56 cells each way."""
    lift: bool = False
    """Lift the 2D joints of --poses or --predictions anew."""
    as_video: bool = False
    """Lift each clip as the frames of one camera, not each frame on its own."""
    known_intrinsics: bool = False
    """Give the model or function the true camera."""

    def image_folder(self) -> Path:
        return self.frames or self.data

    def source(self, benchmark: Benchmark, known_intrinsics: bool = False) -> Source:
        if not 0 <= self.noise_cells < math.inf or (self.noise_cells and not self.true_joints):
            raise Mp3dError("--noise-cells takes a number from 0 up, and needs --true-joints.")
        if not (self.true_joints or self.keypoints or self.lift or self.as_video):
            if self.poses and self.known_intrinsics:
                raise Mp3dError("--poses is scored as it is. Add --lift to use the true camera.")
            return super().source(benchmark, self.known_intrinsics)
        _at_most_one(self, "predictions", "poses", "keypoints", "true_joints")
        _at_most_one(self, "function", "as_video")
        if self.true_joints:
            flat = core.from_true_joints(_GIVEN[self.true_joints], noise_cells=self.noise_cells)
        elif self.poses:
            flat = stored.from_poses(self.poses, unsmoothed=True)
        else:
            flat = self._stored(benchmark) or dataclasses.replace(
                self, function=None, lift=False, as_video=False, known_intrinsics=False
            ).source(benchmark)
        common = self._common(self.known_intrinsics)
        if self.function:
            return functions.lifted_by_function(flat, _function(self.function), **common)
        return core.lifted(flat, load(self.model), as_video=self.as_video, **common)


def _at_most_one(options: Options, *names: str) -> None:
    if len(given := [f"--{n.replace('_', '-')}" for n in names if getattr(options, n)]) > 1:
        raise Mp3dError(f"Give only one of {' and '.join(given)}.")


def _function(text: str) -> functions.Function:
    file, _, name = text.rpartition(":")
    if not Path(file).is_file():
        raise file_error(text, "is not FILE.py:NAME, for a file that exists.")
    sys.path.append(str(Path(file).resolve().parent))  # So that it can import its neighbours.
    if not callable(function := runpy.run_path(file).get(name)):
        raise file_error(file, f"defines no function {name}.")
    return function


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mupots(Options3d):
    """MuPoTS-3D: PCK, AUC and MPJPE for each sequence."""

    sequences: tuple[str, ...] = SEQUENCES
    setting: Literal[1, 2] = 1
    """Match people in the image, as the official script does, or in 3D, as HG-RCNN also does."""

    def benchmark(self) -> Benchmark:
        return benchmarks.mupots(self.data, self.sequences, self.setting)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _AnyJoints(Options3d):
    without: tuple[str, ...] = ()
    """Leave these joints out of the score, for a model that lacks them."""

    def _less(self, benchmark: Benchmark) -> Benchmark:
        return benchmark.without(*self.without) if self.without else benchmark


@dataclasses.dataclass(frozen=True, kw_only=True)
class Human36m(_AnyJoints):
    """Human3.6M: protocols 1 and 2 for each action."""

    subjects: tuple[int, ...] = (9, 11)
    stride: int = 5
    """Score one frame in this many. HG-RCNN takes 5, and many others 64."""

    def benchmark(self) -> Benchmark:
        return self._less(benchmarks.human36m(self.data, self.subjects, self.stride))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Human80k(_AnyJoints):
    """Human80K: MPJPE for each action."""

    split: Split = "validation"
    """The labels of the test split are not public."""

    def benchmark(self) -> Benchmark:
        return self._less(benchmarks.human80k(self.data, self.split))


@dataclasses.dataclass(frozen=True, kw_only=True)
class MpiInf3dhp(_AnyJoints):
    """MPI-INF-3DHP's test set: PCK, AUC and MPJPE."""

    sequences: tuple[str, ...] = tuple(SIZES_PX)
    by_activity: bool = False
    """A row for each activity, not for each sequence."""

    def benchmark(self) -> Benchmark:
        return self._less(benchmarks.mpi_inf_3dhp(self.data, self.sequences, self.by_activity))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Panoptic(_AnyJoints):
    """CMU Panoptic: MPJPE for four activities."""

    sequences: tuple[str, ...] = PANOPTIC_SEQUENCES
    cameras: tuple[str, ...] = PANOPTIC_CAMERAS
    samples: int = 1200
    """Frames for each camera in each sequence."""

    def benchmark(self) -> Benchmark:
        choice = self.sequences, self.cameras, self.samples
        return self._less(benchmarks.panoptic(self.data, *choice))


@dataclasses.dataclass(frozen=True)
class _Photos:
    annotations: Path
    images: Path | None = None
    """The folder of photos. Stored predictions need it only for the sheet of cases."""


@dataclasses.dataclass(frozen=True)
class _Options2d(Options, _Photos):
    def __post_init__(self) -> None:
        if not (self.images or self.predictions or self.poses or self.keypoints):
            raise Mp3dError("Give --images for a model to run on, or --poses or --predictions.")

    def image_folder(self) -> Path:
        return self.images or self.annotations.parent


@dataclasses.dataclass(frozen=True)
class Coco(_Options2d):
    """COCO: keypoint and box AP, with the model's own boxes."""

    def benchmark(self) -> Benchmark:
        return benchmarks.coco(self.annotations)


@dataclasses.dataclass(frozen=True)
class Mpii(_Options2d):
    """MPII: PCKh."""

    def benchmark(self) -> Benchmark:
        return benchmarks.mpii(self.annotations)


_Command = (
    Mupots
    | Annotated[Human36m, tyro.conf.subcommand("human36m")]
    | Annotated[Human80k, tyro.conf.subcommand("human80k")]
    | Annotated[MpiInf3dhp, tyro.conf.subcommand("mpi-inf-3dhp")]
    | Panoptic
    | Coco
    | Mpii
)


def main(arguments: list[str]) -> None:
    command = tyro.cli(_Command, args=arguments, config=(tyro.conf.FlagCreatePairsOff,))
    keep_freed_memory()
    enable_compilation_cache()
    with warnings.catch_warnings():
        # They are advice on single images, which the model gets without their names.
        warnings.filterwarnings("ignore", r"array_\d+: ")
        command.run()
