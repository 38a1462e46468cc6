"""A scene's frames, grouped by the camera that took them."""

from collections.abc import Sequence

from mp3d_jax.io.media.video import is_video
from mp3d_jax.io.stored import runs
from mp3d_jax.scene import Camera, Frame


def from_video(frame: Frame) -> bool:
    return frame.time is not None and is_video(frame.source)


def sources_of(frames: Sequence[Frame]) -> set[str]:
    return {frame.source for frame in frames}


def shots_of(frames: Sequence[Frame]) -> list[Sequence[Frame]]:
    return list(runs(frames, _follows))


def _follows(frame: Frame, previous: Frame) -> bool:
    if frame.shot != previous.shot or frame.index <= previous.index:
        return False
    if frame.source != previous.source and (from_video(frame) or from_video(previous)):
        return False
    zoomed = frame.zoom != previous.zoom
    return _lens(frame.camera, zoomed) == _lens(previous.camera, zoomed)


def _lens(camera: Camera, zoomed: bool) -> dict[str, object]:
    """A camera may tilt during a shot."""
    free = "up", "up_sd", *("fx", "fy", "focal_sd") * zoomed
    return vars(camera) | dict.fromkeys(free)
