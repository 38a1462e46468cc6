"""The options that `predict`, `lift` and `stream` share."""

import dataclasses
from typing import Annotated

import tyro

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.results.folder import known_formats

# With None as its default, the option would swallow the inputs that follow it.
_NO_INTRINSICS = (-1.0, -1.0, -1.0, -1.0)

Ids = Annotated[
    tyro.conf.UseAppendAction[tuple[int, ...]],
    tyro.conf.arg(metavar="ID", help_behavior_hint="(repeatable)"),
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class SharedOptions:
    intrinsics: Annotated[
        tuple[float, float, float, float],
        tyro.conf.arg(metavar="FX FY CX CY", help_behavior_hint=""),
    ] = _NO_INTRINSICS
    """The camera, in pixels of the upright image. Otherwise from EXIF, or estimated."""
    off_centre: bool = False
    """The principal point of --intrinsics is meant to lie far from the middle, as in a crop."""
    fov: Annotated[float | None, tyro.conf.arg(metavar="DEGREES")] = None
    """Instead of --intrinsics, the angle that the image's longer side spans."""
    calibration: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """Instead of --intrinsics, a calibration from OpenCV, ROS, Pose2Sim or Anipose."""
    camera: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """Which of the calibration's cameras, if it has several."""
    rotate: Annotated[int | None, tyro.conf.arg(metavar="90|180|270")] = None
    """Turn the footage clockwise, and your intrinsics, boxes and keypoints with it."""
    model: Annotated[str, tyro.conf.arg(metavar="NAME_OR_DIR")] = "default"
    """default, accurate, fast, mubynet, vitpose, or a folder from train.py or mp3d import."""
    min_score: Annotated[float | None, tyro.conf.arg(metavar="S")] = None
    """Leave out people who score lower. By default predict drops the doubtful, and lift nobody."""
    smooth: Annotated[str, tyro.conf.arg(metavar="auto|off|HZ")] = "auto"
    """How to smooth videos and sequences: by their noise, not at all, or with this cut-off."""
    height: Annotated[
        tyro.conf.UseAppendAction[tuple[str, ...]],
        tyro.conf.arg(metavar="[ID=]METRES", help_behavior_hint="(repeatable)"),
    ] = ()
    """Everyone's height, as in 1.75, or one person's, as in 2=1.1."""
    camera_height: Annotated[float | None, tyro.conf.arg(metavar="METRES")] = None
    """How high the camera is above the floor, if you know."""
    tilt: Annotated[float | None, tyro.conf.arg(metavar="DEGREES")] = None
    """How far the camera looks down, if you know. Looking up is negative."""

    def settings(self) -> dict:
        intrinsics = None if self.intrinsics == _NO_INTRINSICS else self.intrinsics
        settings = {
            "intrinsics": intrinsics,
            "fov": self.fov,
            "calibration": self.calibration,
            "camera": self.camera,
            "off_centre": self.off_centre,
            "rotate": self.rotate,
            "smooth": _number(self.smooth),
            "height": _heights(self.height),
            "camera_height": self.camera_height,
            "tilt": self.tilt,
        }
        return settings if self.min_score is None else settings | {"min_score": self.min_score}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(SharedOptions):
    out: Annotated[str, tyro.conf.arg(metavar="DIR")]
    """The folder that gets poses.json and the pictures."""
    sequence: bool = False
    """The images are frames of one camera, as a video's always are."""
    capture_fps: Annotated[float | None, tyro.conf.arg(metavar="FPS")] = None
    """The rate at which slow motion or a sequence was shot. Otherwise the timestamps', or 30."""
    mesh: bool = False
    """Fit a body to everyone, draw it, and write it to meshes/."""
    body: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None
    """As --mesh, with the body of a folder from configs/body.py, such as your own SMPL."""
    export: Annotated[str | None, tyro.conf.arg(metavar="FORMAT,...")] = None
    """Also write any of html (the viewer), npz, csv, coco, glb, bvh and trc."""
    person: Ids = ()
    """Export only this person."""
    no_pictures: bool = False
    """Draw nothing."""

    def settings(self) -> dict:
        own = {"sequence": self.sequence, "capture_fps": self.capture_fps}
        return super().settings() | own | {"mesh": self.body or self.mesh}

    def formats(self) -> list[str]:
        if self.person and self.export is None:
            raise Mp3dError("--person picks who is exported. Add --export, as in --export bvh.")
        return [] if self.export is None else known_formats(self.export)


def _number(text: str) -> float | str:
    """Any other text is passed on, to be judged with the numbers."""
    try:
        return float(text)
    except ValueError:
        return text


def _heights(texts: tuple[str, ...]) -> dict[int | None, float]:
    heights: dict[int | None, float] = {}
    for text in texts:
        who, equals, metres = text.rpartition("=")
        try:
            person, height = int(who) if equals else None, float(metres)
        except ValueError:
            problem = "give metres, as in 1.75, or an id and metres, as in 2=1.1"
            raise Mp3dError(f"--height is {text!r}; {problem}.") from None
        if heights.setdefault(person, height) is not height:
            raise Mp3dError(f"--height is given twice for {f'id {who}' if equals else 'everyone'}.")
    return heights
