"""Data distillation: a model labels photos, with more care than inference can afford."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.published import files_under
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.boxes import BODY_SHARE, area
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.inference.finding import load_finder
from mp3d_jax.io.media.photos import read_photo
from mp3d_jax.weights.folder import ModelFolder, locate, read_folder
from mp3d_jax.weights.registry import part_of


@dataclasses.dataclass(frozen=True)
class ModelLabelled:
    """A reader of photos without labels. Small and doubtful people stay unlabelled."""

    folder: str
    """Of JPEG or PNG files at any depth, within the data folder."""
    teacher: str = "default"
    """A model with a crop network. It reads each crop and its mirror image."""
    crop_size_px: tuple[int, int] = (280, 420)
    canvas_px: tuple[int, int] = (384, 288)
    """The detector's. A small one finds the large people, who teach the most."""
    min_box_px: int = 120
    min_score: float = 0.6
    min_confidence: float = 0.2
    """A joint with less is taken to be hidden."""
    every: int = 1
    """Of the photos, in the order of their names."""

    def index_files(self, root: Path) -> list[Path]:
        return [locate(self.teacher) / "weights.safetensors", *self._photos(root)]

    def skeleton(self, root: Path) -> Skeleton:
        return Skeleton(tuple(self._teacher().parts["keypoints"].config["joints"]))

    def read(self, root: Path) -> Iterator[Photo]:
        paths, finder = self._photos(root), load_finder(self._teacher(), self.skeleton(root))
        found = finder((read_photo(str(path))[0] for path in paths), self.min_score)
        for path, people in zip(paths, found, strict=True):
            if len(people):
                yield Photo(
                    name=path.relative_to(root / self.folder).as_posix(),
                    encoded=path.read_bytes(),
                    boxes_xyxy_px=np.asarray(people.box),
                    joints_px=np.asarray(people.joints_image),
                    labelled=np.asarray(people.confidence) >= self.min_confidence,
                    area_px=BODY_SHARE * np.asarray(area(people.box)),
                    crowd=np.zeros(len(people), bool),
                )

    def _photos(self, root: Path) -> list[Path]:
        paths = files_under(
            root / self.folder, (".jpg", ".jpeg", ".png"), "the source that data/README.md names"
        )
        return paths[:: self.every]

    def _teacher(self) -> ModelFolder:
        model = read_folder(self.teacher)
        if part_of(model, "keypoints").architecture != "crop_network":
            raise Mp3dError(f"{self.teacher} has no crop network. Give a teacher such as default.")
        detector = {"canvas_px": self.canvas_px, "min_box_px": self.min_box_px}
        return model.changed(
            detector=detector | {"min_box_score": 0.9, "closer_look": "never"},
            keypoints={"crop_size_px": self.crop_size_px, "small_box_px": 0, "mirrored": True},
            dense_head=None,
            lens=None,
        )
