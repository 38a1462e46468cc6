"""The command line of `eval.py`."""

import dataclasses
import functools
import json
import math
import sys
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tyro
from rich.console import Console
from rich.progress import Progress, track
from rich.table import Table

from mp3d_jax.datasets.coco import read_labels
from mp3d_jax.datasets.mupots import SEQUENCES, read_sequence
from mp3d_jax.errors import Mp3dError
from mp3d_jax.estimator import MIN_SCORE, load
from mp3d_jax.evaluation import mupots_sources
from mp3d_jax.evaluation.coco import score_keypoints
from mp3d_jax.evaluation.mupots import score_sequence
from mp3d_jax.geometry.skeletons import LIMBS, MUPOTS, Skeleton
from mp3d_jax.io.files import replacing
from mp3d_jax.runtime import keep_freed_memory

_GIVEN = {"scored": Skeleton(MUPOTS.joints[:14]), "limbs": LIMBS}
_STDERR = Console(stderr=True)
_BAR: dict[str, Any] = {"console": _STDERR, "transient": True, "disable": not _STDERR.is_terminal}


@dataclasses.dataclass(frozen=True)
class Mupots:
    """MuPoTS-3D, Setting 1. Give one of --predictions, --true-joints and --frames."""

    data: Path
    """MultiPersonTestSet, which holds TS1 to TS20."""
    predictions: Path | None = None
    """A folder with preds_2d_kpt_mupots.mat and preds_3d_kpt_mupots.mat."""
    true_joints: Literal["scored", "limbs"] | None = None
    """Lift the labelled 2D joints: the 14 scored ones, or the 12 of the limbs."""
    frames: Path | None = None
    """Run the model on the images in this folder's TS1, TS2..."""
    sequences: tuple[str, ...] = SEQUENCES
    known_intrinsics: bool = False
    """Give the model each sequence's camera, fitted from the labels."""
    model: str = "default"
    json: Path | None = None
    """Also write each sequence's figures here."""

    def run(self) -> dict[str, Any]:
        sequences = [read_sequence(self.data, name) for name in self.sequences]
        source = self._source()
        scores = [
            score_sequence(labels, source(labels)) for labels in track(sequences, "Scoring", **_BAR)
        ]
        report = {
            variant: {measure: [s[variant][measure] for s in scores] for measure in measures}
            for variant, measures in scores[0].items()
        }
        table = Table("", *(v.replace("_", ", ") for v in report), title="MuPoTS-3D Setting 1, PCK")
        pck = np.array([measures["pck"] for measures in report.values()]).T
        poses = [labels.valid.sum() for labels in sequences]
        means = {"plain mean": pck.mean(axis=0), "weighted mean": np.average(pck, 0, poses)}
        for name, row in (dict(zip(self.sequences, pck, strict=True)) | means).items():
            table.add_row(name, *(f"{value:.1f}" for value in row))
        Console().print(table)
        return report

    def _source(self) -> mupots_sources.Source:
        match self.predictions, self.true_joints, self.frames:
            case Path() as folder, None, None:
                return mupots_sources.from_mat_files(folder)
            case None, str() as joints, None:
                given = _GIVEN[joints]
                return mupots_sources.from_true_joints(
                    load(self.model), given, self.known_intrinsics
                )
            case None, None, Path() as folder:
                return mupots_sources.from_frames(load(self.model), folder, self.known_intrinsics)
        raise Mp3dError("Give exactly one of --predictions, --true-joints and --frames.")


@dataclasses.dataclass(frozen=True)
class Coco:
    """COCO's keypoint AP, with the model's own boxes."""

    annotations: Path
    images: Path
    model: str = "default"
    min_score: float = MIN_SCORE
    json: Path | None = None
    """Also write the figures here."""

    def run(self) -> dict[str, Any]:
        labels = read_labels(self.annotations)
        paths = [self.images / image["file_name"] for image in labels["images"]]
        with Progress(**_BAR) as bar:
            advance = functools.partial(
                bar.advance, bar.add_task("Finding people", total=len(paths))
            )
            scene = load(self.model).predict(paths, min_score=self.min_score, progress=advance)
        report = score_keypoints(labels, scene)
        table = Table(*report, title=f"COCO keypoints, {len(paths)} photos")
        table.add_row(*(f"{value:.1f}" for value in report.values()))
        Console().print(table)
        return report


def main(arguments: list[str]) -> None:
    command: Mupots | Coco = tyro.cli(
        Mupots | Coco, args=arguments, config=(tyro.conf.FlagCreatePairsOff,)
    )
    keep_freed_memory()
    try:
        report = command.run()
        if command.json:
            with replacing(command.json) as partial:
                partial.write_text(json.dumps(_strict(report), indent=1) + "\n")
    except Mp3dError as error:
        sys.exit(str(error))


def _strict(value: Any) -> Any:
    """JSON has no NaN, so a mean over nothing is null."""
    if isinstance(value, dict):
        return {key: _strict(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_strict(inner) for inner in value]
    return value if math.isfinite(value) else None
