"""The command line of `eval.py`: a subcommand for each benchmark."""

import dataclasses
from pathlib import Path
from typing import Annotated, Literal

import tyro

from mp3d_jax.datasets.human80k import Split
from mp3d_jax.datasets.mpi_inf_3dhp_test_set import SIZES_PX
from mp3d_jax.datasets.mupots import SEQUENCES
from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation import benchmarks
from mp3d_jax.evaluation.benchmarks import Benchmark
from mp3d_jax.evaluation.options import Options, Options3d
from mp3d_jax.runtime import enable_compilation_cache, keep_freed_memory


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

    sequences: tuple[str, ...] = benchmarks.PANOPTIC_SEQUENCES
    cameras: tuple[str, ...] = benchmarks.PANOPTIC_CAMERAS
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
    command.run()
