"""The `mp3d` command."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import tyro
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

import mp3d_jax
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO
from mp3d_jax.io.files import file_error, writing
from mp3d_jax.io.media import count_pictures
from mp3d_jax.io.results import POSES, prepare_folder, save_scene
from mp3d_jax.runtime import enable_compilation_cache, keep_freed_memory
from mp3d_jax.scene import Scene

# With None as its default, the option would swallow the inputs that follow it.
_NO_INTRINSICS = (-1.0, -1.0, -1.0, -1.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Options:
    out: Annotated[str, tyro.conf.arg(metavar="DIR")]
    """The folder that gets poses.json and the pictures."""
    intrinsics: Annotated[
        tuple[float, float, float, float],
        tyro.conf.arg(metavar="FX FY CX CY", help_behavior_hint=""),
    ] = _NO_INTRINSICS
    """The camera, in pixels of the upright image. Otherwise from EXIF, or estimated."""
    fov: Annotated[float | None, tyro.conf.arg(metavar="DEGREES")] = None
    """Instead of --intrinsics, the angle that the image's longer side spans."""
    model: Annotated[str, tyro.conf.arg(metavar="NAME_OR_DIR")] = "default"
    """A shipped model, or a folder from train.py or mp3d import."""
    min_score: Annotated[float | None, tyro.conf.arg(metavar="S")] = None
    """Leave out people who score lower. By default predict drops the doubtful, and lift nobody."""
    sequence: bool = False
    """The images are frames of one camera, as a video's always are."""
    smooth: Annotated[str, tyro.conf.arg(metavar="auto|off|HZ")] = "auto"
    """How to smooth videos and sequences: by their noise, not at all, or with this cut-off."""
    capture_fps: Annotated[float | None, tyro.conf.arg(metavar="FPS")] = None
    """The rate at which slow motion or a sequence was shot. Otherwise the timestamps', or 30."""
    height: Annotated[
        tyro.conf.UseAppendAction[tuple[str, ...]],
        tyro.conf.arg(metavar="[ID=]METRES", help_behavior_hint="(repeatable)"),
    ] = ()
    """Everyone's height, as in 1.75, or one person's, as in 2=1.1."""
    mesh: bool = False
    """Fit a body to everyone, draw it, and write it to meshes/."""
    body: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None
    """As --mesh, with the body of a folder from configs/body.py, such as your own SMPL."""
    no_pictures: bool = False
    """Draw nothing."""

    def settings(self) -> dict:
        intrinsics = None if self.intrinsics == _NO_INTRINSICS else self.intrinsics
        settings = {
            "intrinsics": intrinsics,
            "fov": self.fov,
            "sequence": self.sequence,
            "smooth": _number(self.smooth),
            "capture_fps": self.capture_fps,
            "height": _heights(self.height),
            "mesh": self.body or self.mesh,
        }
        return settings if self.min_score is None else settings | {"min_score": self.min_score}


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


@dataclasses.dataclass(frozen=True)
class Predict(_Options):
    """Find everyone in photos, folders and videos, in 3D."""

    inputs: Annotated[list[str], tyro.conf.Positional, tyro.conf.arg(metavar="INPUT...")]

    def run(self, progress: Progress, on_error: Callable[[Mp3dError], None]) -> Scene:
        if not self.inputs:
            raise Mp3dError("There is no input. Give a photo, a folder or a video.")
        prepare_folder(self.out, self.inputs)
        advance = _bar(progress, "Finding people", count_pictures(self.inputs))
        estimator = mp3d_jax.load(self.model)
        return estimator.predict(
            self.inputs, **self.settings(), on_error=on_error, progress=advance
        )


@dataclasses.dataclass(frozen=True)
class Lift(_Options):
    """Lift and place 2D keypoints from any other tool, in COCO's layout, or redo a poses.json."""

    keypoints: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="KEYPOINTS.json")]

    def run(self, progress: Progress, on_error: Callable[[Mp3dError], None]) -> Scene:
        prepare_folder(self.out, [self.keypoints])
        _bar(progress, "Lifting", None)
        return mp3d_jax.load(self.model).lift(self.keypoints, **self.settings())


@dataclasses.dataclass(frozen=True)
class Import:
    """Make a 3D model folder from a file of torchvision's Keypoint R-CNN. It needs no PyTorch."""

    file: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="FILE")]
    out: Annotated[str, tyro.conf.arg(metavar="DIR")]
    """The model folder to write, for `mp3d predict --model`."""
    joints: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME...")] = COCO.joints
    """The file's joints, in order, if they are not COCO's."""
    batch_norm_epsilon: Annotated[float | None, tyro.conf.arg(metavar="EPS")] = None
    """By default as torchvision has it: 0 for its COCO_V1 file, and 1e-5 for any other."""

    def run(self) -> None:
        # Here, so that --help and a mistyped option need not wait for the networks.
        from mp3d_jax.weights.folder import write_folder
        from mp3d_jax.weights.keypoint_rcnn import convert_file

        out = Path(self.out)
        with writing(out):
            if out.exists() and any(out.iterdir()) and not (out / "model.json").exists():
                raise file_error(out, "holds other files. Give a new folder as --out.")
            write_folder(convert_file(Path(self.file), self.joints, self.batch_norm_epsilon), out)
        print(f"Wrote {out}. Use it with: mp3d predict PHOTO --out DIR --model {out}")


def main(arguments: list[str] | None = None) -> None:
    command: Predict | Lift | Import = tyro.cli(
        Predict | Lift | Import, prog="mp3d", args=arguments, config=(tyro.conf.FlagCreatePairsOff,)
    )
    keep_freed_memory()
    enable_compilation_cache()
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    errors: list[Mp3dError] = []

    def report(error: Mp3dError) -> None:
        errors.append(error)
        console.out(f"mp3d: {error}", highlight=False)

    try:
        if isinstance(command, Import):
            command.run()
            return
        with Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        ) as progress:
            scene = command.run(progress, report)
            # When every input failed, an earlier poses.json is worth more than an empty one.
            if errors and not scene.frames:
                sys.exit(1)
            pictures = not command.no_pictures
            advance = _bar(progress, "Drawing", len(scene.frames)) if pictures else None
            save_scene(scene, command.out, pictures=pictures, progress=advance)
        people = sum(len(frame.people) for frame in scene.frames)
        print(f"Wrote {Path(command.out, POSES)} (images: {len(scene.frames)}, people: {people})")
    except Mp3dError as error:
        report(error)
    except KeyboardInterrupt:
        sys.exit(130)
    if errors:
        sys.exit(1)


def _bar(progress: Progress, title: str, total: int | None) -> Callable[[], None]:
    return functools.partial(progress.advance, progress.add_task(title, total=total))
