"""What each command of `mp3d` does."""

import dataclasses
import functools
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import tyro

import mp3d_jax
from mp3d_jax.cli.options import Ids, Options, SharedOptions
from mp3d_jax.cli.terminal import Terminal
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import COCO, Skeleton
from mp3d_jax.io.files import file_error, stamp, writing
from mp3d_jax.io.media.reading import count_pictures
from mp3d_jax.io.media.span import Span
from mp3d_jax.io.results import folder as results
from mp3d_jax.io.results.manifest import recording
from mp3d_jax.io.results.pictures import Drawn, save_pictures
from mp3d_jax.io.results.poses_json import frame_line, read_scene, write_scene
from mp3d_jax.io.results.shots import shots_of, sources_of
from mp3d_jax.scene import Scene

_NO_SIZE = (-1, -1)
_JOURNAL = ".mp3d-journal"


@dataclasses.dataclass(frozen=True)
class Predict(Options):
    """Find everyone in photos, folders and videos, in 3D."""

    inputs: Annotated[list[str], tyro.conf.Positional, tyro.conf.arg(metavar="INPUT...")]
    start: Annotated[float | None, tyro.conf.arg(metavar="SECONDS")] = None
    """Skip what comes before this time in each video."""
    end: Annotated[float | None, tyro.conf.arg(metavar="SECONDS")] = None
    """Stop each video at this time."""
    stride: Annotated[int, tyro.conf.arg(metavar="N")] = 1
    """Take every Nth frame of videos and sequences."""
    boxes: Annotated[str | None, tyro.conf.arg(metavar="FILE")] = None
    """Your own boxes in place of the detector's, as COCO's JSON or as CSV."""
    images: Annotated[str | None, tyro.conf.arg(metavar="PATH")] = None
    """The folder, video or COCO labels that the names in --boxes belong to."""

    def run(self, terminal: Terminal) -> None:
        from mp3d_jax.inference.journal import remove_journal

        if not self.inputs:
            raise Mp3dError("There is no input. Give a photo, a folder or a video.")
        self.formats()
        files = [*self.inputs, *filter(None, (self.boxes, self.images, self.calibration))]
        results.prepare_folder(self.out, files)
        span = Span(self.start, self.end, self.stride)
        total = count_pictures(self.inputs, span, sequence=self.sequence)
        advance = terminal.bar("Finding people", total)

        def progress() -> None:
            advance()
            terminal.hold_interrupts()  # From here on there is work to lose.

        scene = mp3d_jax.load(self.model).predict(
            self.inputs,
            **self.settings(),
            start=self.start,
            end=self.end,
            stride=self.stride,
            boxes=self.boxes,
            images=self.images,
            on_error=terminal.report,
            progress=progress,
            stop=terminal.is_interrupted,
            journal=(journal := Path(self.out, _JOURNAL)),
            placing=functools.partial(terminal.bar, "Placing"),
        )
        _save(scene, self, files, terminal, journal)
        if scene.frames:  # A mistyped input must not cost an earlier run's work.
            remove_journal(journal)


@dataclasses.dataclass(frozen=True)
class Stream(SharedOptions):
    """Follow everyone live, and print each frame as one line of JSON."""

    source: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="SOURCE")]
    """A video, a folder of frames, a camera device, a URL, or - for standard input."""
    fps: Annotated[float, tyro.conf.arg(metavar="FPS")] = 30.0
    """The rate of a folder's frames."""

    def run(self, terminal: Terminal) -> None:
        for frame in mp3d_jax.load(self.model).stream(self.source, self.fps, **self.settings()):
            if not terminal.send(frame_line(frame)):
                return


@dataclasses.dataclass(frozen=True)
class Lift(Options):
    """Lift and place 2D keypoints from COCO, OpenPose, MMPose, YOLO, MediaPipe or a poses.json."""

    keypoints: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="KEYPOINTS")]
    images: Annotated[str | None, tyro.conf.arg(metavar="PATH")] = None
    """The folder, video or COCO labels that the keypoints belong to."""
    image_size: Annotated[
        tuple[int, int], tyro.conf.arg(metavar="WIDTH HEIGHT", help_behavior_hint="")
    ] = _NO_SIZE
    """Instead of --images, their size in pixels."""

    def run(self, terminal: Terminal) -> None:
        self.formats()
        files = [self.keypoints, *filter(None, (self.images, self.calibration))]
        results.prepare_folder(self.out, files)
        terminal.bar("Lifting", None)
        size = None if self.image_size == _NO_SIZE else self.image_size
        estimator = mp3d_jax.load(self.model)
        scene = estimator.lift(
            self.keypoints, **self.settings(), images=self.images, image_size=size
        )
        _save(scene, self, files, terminal)


@dataclasses.dataclass(frozen=True)
class Export:
    """Write a saved poses.json in other formats, or as a viewer."""

    poses: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="POSES.json")]
    to: Annotated[str, tyro.conf.arg(metavar="FORMAT,...")]
    """Any of html (the viewer), npz, csv, coco, glb, bvh and trc."""
    out: Annotated[str, tyro.conf.arg(metavar="DIR")]
    """The folder that gets viewer.html and exports/."""
    person: Ids = ()
    """Export only this person."""
    mesh: bool = False
    """Fit a body to everyone, for html and glb."""
    body: Annotated[str | None, tyro.conf.arg(metavar="DIR")] = None
    """As --mesh, with the body of a folder from configs/body.py."""

    def run(self, terminal: Terminal) -> None:
        formats, scene = results.known_formats(self.to), read_scene(self.poses)
        if self.mesh or self.body:
            from mp3d_jax.inference.bodies import BodyFitter

            fitted = BodyFitter(self.body or True, Skeleton(scene.joints))(shots_of(scene.frames))
            scene = dataclasses.replace(fitted, partial=scene.partial)
        _export(scene, self.out, formats, self.person, [self.poses], terminal)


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

    def run(self, terminal: Terminal) -> None:
        # Here, so that --help and a mistyped option need not wait for the networks.
        from mp3d_jax.weights.folder import write_folder
        from mp3d_jax.weights.importers.keypoint_rcnn import convert_file

        out = Path(self.out)
        with writing(out):
            if out.exists() and any(out.iterdir()) and not (out / "model.json").exists():
                raise file_error(out, "holds other files. Give a new folder as --out.")
            write_folder(convert_file(Path(self.file), self.joints, self.batch_norm_epsilon), out)
        terminal.say(f"Wrote {out}. Use it with: mp3d predict PHOTO --out DIR --model {out}")


def _save(
    scene: Scene,
    options: Options,
    inputs: list[str],
    terminal: Terminal,
    journal: Path | None = None,
) -> None:
    # When every input failed, an earlier poses.json is worth more than an empty one.
    if terminal.failed and not scene.frames:
        return
    with recording(options.out):
        _save_all(scene, options, inputs, terminal, journal)


def _save_all(
    scene: Scene, options: Options, inputs: list[str], terminal: Terminal, journal: Path | None
) -> None:
    terminal.hold_interrupts()
    path = Path(options.out, results.POSES)
    if (interrupted := terminal.is_interrupted()) and path.exists():
        path = path.with_name("poses.interrupted.json")  # The earlier one may be complete.
    _write_or_rescue(scene, path)
    people = sum(len(frame.people) for frame in scene.frames)
    terminal.say(f"Wrote {path} (images: {len(scene.frames)}, people: {people})")
    drawn = None
    if journal and journal.is_dir() and os.access(journal, os.W_OK) and not options.no_pictures:
        body = options.body and [stamp(file) for file in sorted(Path(options.body).iterdir())]
        drawn = Drawn(journal, path, sources_of(scene.frames), (options.mesh, body))
    if not interrupted:
        with terminal.reporting():
            results.clear_folder(scene, options.out, [*inputs, *(drawn.paths if drawn else ())])
    terminal.release_interrupts()

    # Each can be made again from poses.json, so one that fails does not hold up the others.
    with terminal.reporting():
        results.save_meshes(scene, options.out)
    if formats := options.formats():
        with terminal.reporting():
            _export(scene, options.out, formats, options.person, inputs, terminal)
    if not options.no_pictures:
        save_pictures(scene, options.out, terminal.bar("Drawing", len(scene.frames)), drawn)


def _write_or_rescue(scene: Scene, path: Path) -> None:
    """A disk that filled up during a long run must not cost its result."""
    try:
        write_scene(scene, path)
    except Mp3dError as error:
        try:
            rescued = Path(tempfile.mkdtemp(prefix="mp3d-"), path.name)
            write_scene(scene, rescued)
        except (Mp3dError, OSError):
            raise error from None
        raise Mp3dError(f"{error} The result is in {rescued}.") from error


def _export(
    scene: Scene,
    folder: str,
    formats: list[str],
    people: tuple[int, ...],
    inputs: Iterable[str],
    terminal: Terminal,
) -> None:
    terminal.bar("Exporting", None)
    paths = results.export(scene, folder, formats, people=people or None, keep=inputs)
    for path in paths if len(paths) <= 10 else [f"{len(paths)} files to {folder}"]:
        terminal.say(f"Wrote {path}")
    if {"bvh", "trc"} & set(formats) and not any(frame.people for frame in scene.frames):
        terminal.say("Nobody was found, so there is no BVH or TRC file.")
