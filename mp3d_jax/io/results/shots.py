"""A scene's frames, grouped by the camera that took them."""

import dataclasses
from collections.abc import Sequence

from mp3d_jax.io.media.video import is_video
from mp3d_jax.scene import Camera, Frame


def from_video(frame: Frame) -> bool:
    return frame.time is not None and is_video(frame.source)


def shots_of(frames: Sequence[Frame]) -> list[list[Frame]]:
    shots: list[list[Frame]] = []
    for frame in frames:
        if shots and _follows(frame, shots[-1][-1]):
            shots[-1].append(frame)
        else:
            shots.append([frame])
    return shots


def _follows(frame: Frame, previous: Frame) -> bool:
    either_is_video = from_video(frame) or from_video(previous)
    same_file = frame.source == previous.source or not either_is_video
    later = frame.shot == previous.shot and frame.index > previous.index
    zoomed = frame.zoom != previous.zoom
    return same_file and later and _lens(frame.camera, zoomed) == _lens(previous.camera, zoomed)


def _lens(camera: Camera, zoomed: bool) -> Camera:
    """A camera may tilt during a shot."""
    camera = dataclasses.replace(camera, up=None, up_sd=None)
    return dataclasses.replace(camera, fx=1.0, fy=1.0, focal_sd=0.0) if zoomed else camera
