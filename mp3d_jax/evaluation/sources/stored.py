"""Predictions from a `poses.json` or a file of 2D keypoints, whose frames are known by name."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from mp3d_jax.evaluation.clips import Clip, frame_name
from mp3d_jax.evaluation.pose_table import PoseTable, owners
from mp3d_jax.evaluation.sources.core import Source
from mp3d_jax.geometry.skeletons import MP3D
from mp3d_jax.io.annotations.keypoints import read_keypoints
from mp3d_jax.io.files import file_error
from mp3d_jax.io.media.video import is_video
from mp3d_jax.io.results.poses_json import read_scene
from mp3d_jax.scene import Frame


def from_poses(path: Path, *, unsmoothed: bool = False) -> Source:
    """`unsmoothed` takes a video's 2D joints as they were detected, for a lifter."""
    scene = read_scene(path)
    frames = [*map(_as_detected, scene.frames)] if unsmoothed else scene.frames
    names = [frame_name(f.source, f.index) if is_video(f.source) else f.source for f in frames]
    sizes_px = [(frame.camera.width, frame.camera.height) for frame in frames]
    # All at once, since a short clip with one tiny person would pass for a wrong unit.
    PoseTable.from_frames(scene.joints, frames).in_unit("metres", path)

    def people(chosen: Sequence[int]) -> PoseTable:
        return PoseTable.from_frames(scene.joints, [frames[i] for i in chosen])

    return _by_name(path, names, sizes_px, people)


def _as_detected(frame: Frame) -> Frame:
    people = (
        p if p.joints_detected is None else dataclasses.replace(p, joints_image=p.joints_detected)
        for p in frame.people
    )
    return dataclasses.replace(frame, people=tuple(people))


def from_keypoints(path: Path) -> Source:
    """The file that `mp3d lift` takes."""
    images = read_keypoints(path, MP3D)

    def people(chosen: Sequence[int]) -> PoseTable:
        xy_px, confidence, scores, boxes = (
            np.concatenate([getattr(images[i], name) for i in chosen])
            for name in ("xy_px", "confidence", "scores", "boxes_xyxy_px")
        )
        return PoseTable.of(
            MP3D,
            owners([images[i].scores for i in chosen]),
            joints_px=np.where(confidence[..., None] > 0, xy_px, np.nan),
            confidence=confidence,
            score=scores,
            box_xyxy_px=boxes - 0.5,  # COCO's boxes count from the image's corner.
        )

    sizes_px = [(image.width, image.height) for image in images]
    return _by_name(path, [image.source for image in images], sizes_px, people)


def _by_name(
    path: Path,
    names: Sequence[str],
    sizes_px: Sequence[tuple[int, int]],
    people: Callable[[Sequence[int]], PoseTable],
) -> Source:
    """A name fits a labelled frame if it ends with that frame's path, whatever the extension."""
    stored = [_parts(name) for name in names]

    @functools.cache
    def by_ending(depth: int) -> dict[tuple[str, ...], list[int]]:
        index = collections.defaultdict(list)
        for i, parts in enumerate(stored):
            index[parts[-depth:]].append(i)
        return index

    def candidates(name: str) -> list[int]:
        fitting = by_ending(len(parts := _parts(name)))[parts]
        if len(fitting) > 1:
            both = " and ".join(names[i] for i in fitting[:2])
            raise file_error(path, f"has {both}, which both pass for {name}. Remove one.")
        return fitting

    def find(clips: Sequence[Clip]) -> Iterator[PoseTable]:
        fits = {name: candidates(name) for clip in clips for name in clip.frame_names}
        if missing := [name for name, fitting in fits.items() if not fitting]:
            raise file_error(
                path,
                f"lacks {len(missing)} of {len(fits)} labelled frames, such as {missing[0]}. "
                "Give each one, even with nobody in it, under a path that ends like that.",
            )
        for clip in clips:
            chosen = [fits[name][0] for name in clip.frame_names]
            yield people(chosen).enlarged(clip.reduction([sizes_px[i] for i in chosen], path))

    return Source(str(path), find)


def _parts(name: str) -> tuple[str, ...]:
    path = PureWindowsPath(name)  # It splits at both kinds of slash.
    return (*path.parent.parts, path.stem)
