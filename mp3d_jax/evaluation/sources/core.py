"""Predictions from one of our models or from the labels. Any 2D source can feed any lifter."""

import itertools
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from rich.console import Console
from rich.progress import Progress

from mp3d_jax.datasets.labelling import boxes_around
from mp3d_jax.errors import Mp3dError
from mp3d_jax.evaluation.clips import Clip, require_images
from mp3d_jax.evaluation.pose_table import PoseTable
from mp3d_jax.inference.estimator import MIN_SCORE, Estimator
from mp3d_jax.io.annotations.keypoints import KeypointImage
from mp3d_jax.models.keypoints.roi_head import CELLS

_CHUNK_BYTES = 2**30
"""A scene keeps the arrays that it was made from, so a model gets only so many at a time."""


class Source(NamedTuple):
    name: str
    """For the report."""
    find: Callable[[Sequence[Clip]], Iterable[PoseTable]]
    """Each clip's people, in the pixels of the labelled images."""
    from_labels: bool = False


def from_images(
    name: str,
    folder: Path,
    find: Callable[[Clip, Iterator[np.ndarray]], PoseTable],
    ahead: int = 16,
) -> Source:
    """`find` gets a clip's images, which may be resized, and answers in their pixels."""

    def find_all(clips: Sequence[Clip]) -> Iterator[PoseTable]:
        require_images(clips, folder)
        console = Console(stderr=True)
        hidden = not console.is_terminal or jax.process_index() > 0
        with Progress(console=console, transient=True, disable=hidden) as bar:
            task = bar.add_task("Finding people", total=sum(map(len, clips)))

            def images(clip: Clip, sizes_px: list[tuple[int, ...]]) -> Iterator[np.ndarray]:
                for image in clip.pixels(folder, range(len(clip)), ahead):
                    sizes_px.append(image.shape[1::-1])
                    bar.advance(task)
                    yield image

            for clip in clips:
                sizes: list[tuple[int, ...]] = []
                people = find(clip, images(clip, sizes))
                yield people.enlarged(clip.reduction(sizes, folder))

    return Source(f"{name}, on the images in {folder}", find_all)


def from_model(
    estimator: Estimator,
    folder: Path,
    *,
    known_intrinsics: bool = False,
    min_score: float = MIN_SCORE,
    name: str = "mp3d_jax",
) -> Source:
    """The whole pipeline, on each frame on its own."""

    def find(clip: Clip, images: Iterator[np.ndarray]) -> PoseTable:
        scenes = []
        for first in images:
            reduction = clip.reduction(first.shape[1::-1], folder)[0] if known_intrinsics else 1
            scene = estimator.predict(
                itertools.chain([first], itertools.islice(images, _CHUNK_BYTES // first.nbytes)),
                intrinsics=clip.camera(reduction) if known_intrinsics else None,
                off_centre=known_intrinsics,
                min_score=min_score,
            )
            scenes.append((PoseTable.from_frames(scene.joints, scene.frames), len(scene.frames)))
        return PoseTable.joined(*zip(*scenes, strict=True))

    return from_images(with_camera(name, known_intrinsics), folder, find)


def from_true_joints(
    joints: Sequence[str] | None = None, *, noise_cells: float = 0.0, seed: int = 0
) -> Source:
    """The 2D labels of `joints`, or of all. A person's box is 56 cells each way."""

    def find(clip: Clip) -> PoseTable:
        true = clip.people
        given = np.isin(true.skeleton.joints, joints or true.skeleton.joints)
        xy_px = np.where(given[:, None], true.joints_px, np.nan)
        boxes = _boxes(clip, true, ~np.isnan(xy_px[..., 0]))
        # Seeded by the clip, so that it gets the same noise in any company.
        random = np.random.default_rng([seed, zlib.crc32(clip.name.encode())])
        cell_px = (boxes[:, None, 2:] - boxes[:, None, :2]) / CELLS
        xy_px += noise_cells * cell_px * random.normal(size=xy_px.shape)
        return PoseTable.of(true.skeleton, true.frame, joints_px=xy_px, box_xyxy_px=boxes)

    name = f"{len(joints)} true 2D joints" if joints else "all true 2D joints"
    name += f" with noise of {noise_cells:g} cells" if noise_cells else ""
    return Source(name, lambda clips: map(find, clips), from_labels=True)


def from_2d(source: Source, name: str, lift: Callable[[Clip, PoseTable], PoseTable]) -> Source:
    """`lift` gets everyone's box, and has 0 in the place of each joint that is not given."""

    def complete(clip: Clip, people: PoseTable) -> PoseTable:
        given = np.isfinite(people.joints_px).all(axis=-1) & (people.confidence > 0)
        if len(people) and np.isnan(people.joints_px).all():
            raise Mp3dError(f"{source.name}: {clip.name} has no 2D joints to lift.")
        if np.isnan(clip.size_px).any():
            raise Mp3dError(f"Lifting needs the size of {clip.name}'s images. Add {clip.files[0]}.")
        around = _boxes(clip, people, given)
        boxes = np.where(np.isnan(people.box_xyxy_px), around, people.box_xyxy_px)
        people = people.replace(
            joints_px=np.where(given[..., None], people.joints_px, 0),
            confidence=np.where(given, people.confidence, 0),
            box_xyxy_px=boxes,
        )
        return lift(clip, people)

    return source._replace(
        name=f"{source.name}, lifted by {name}",
        find=lambda clips: map(complete, clips, source.find(clips)),
    )


def lifted(
    source: Source,
    estimator: Estimator,
    *,
    known_intrinsics: bool = False,
    as_video: bool = False,
    name: str = "mp3d_jax",
) -> Source:
    """The 2D joints of `source`, lifted and placed by one of our models."""

    def lift(clip: Clip, people: PoseTable) -> PoseTable:
        if as_video and np.any(np.diff(clip.numbers) != 1):
            raise Mp3dError(f"--as-video needs consecutive frames, and {clip.name} has gaps.")
        people = people.renamed(estimator.skeleton)
        columns = np.nan_to_num(people.joints_px), people.confidence, people.score
        ends = np.searchsorted(people.frame, np.arange(1, len(clip)))
        by_frame = zip(*(np.split(x, ends) for x in (*columns, people.box_xyxy_px)), strict=True)
        images = [
            KeypointImage(frame, int(width), int(height), *arrays)
            for frame, (width, height), arrays in zip(
                clip.frame_names, clip.sizes_px, by_frame, strict=True
            )
        ]
        intrinsics = clip.camera() if known_intrinsics else None
        scene = estimator.lift(
            images, intrinsics=intrinsics, off_centre=known_intrinsics, sequence=as_video
        )
        return PoseTable.from_frames(scene.joints, scene.frames)

    name += " as video" if as_video else ""
    return from_2d(source, with_camera(name, known_intrinsics), lift)


def with_camera(name: str, known_intrinsics: bool) -> str:
    return f"{name} with known intrinsics" if known_intrinsics else name


def _boxes(clip: Clip, people: PoseTable, given: np.ndarray) -> Float[np.ndarray, "_person 4"]:
    """Around the given joints, as in a lifter's training. 0 for someone without any."""
    unbounded = boxes_around(people.joints_px, given, (sys.maxsize, sys.maxsize))
    boxes = np.fmin(unbounded, np.tile(clip.sizes_px[people.frame] - 0.5, 2))
    return np.where(given.any(axis=1, keepdims=True), boxes, 0)
