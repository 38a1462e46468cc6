"""The Python interface: photos, videos or 2D keypoints in, a `Scene` out."""

import dataclasses
import functools
import hashlib
import heapq
import itertools
import math
import numbers
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mp3d_jax.errors import Mp3dError
from mp3d_jax.functional.duplicates import MIN_SCORE
from mp3d_jax.geometry.people import People
from mp3d_jax.inference.assembly import assemble
from mp3d_jax.inference.finding import Finder, load_finder
from mp3d_jax.inference.footage import Footage
from mp3d_jax.inference.inputs import (
    OnError,
    OwnBoxes,
    check_crowd,
    from_keypoints,
    from_scene,
    raise_error,
    read_images,
    read_stream,
    turned,
    usable_images,
)
from mp3d_jax.inference.journal import Journal
from mp3d_jax.inference.lens import Lens
from mp3d_jax.inference.lifting import Lifting
from mp3d_jax.inference.origins import Origin
from mp3d_jax.inference.result_warnings import (
    warn_of_crowds,
    warn_of_frames,
    warn_of_lenses,
    warn_of_zooms,
)
from mp3d_jax.inference.settings import Heights, Settings
from mp3d_jax.inference.streams import LiveShot
from mp3d_jax.io.annotations.boxes import read_boxes
from mp3d_jax.io.annotations.calibration import read_calibration
from mp3d_jax.io.annotations.keypoint_files import read_keypoint_input
from mp3d_jax.io.annotations.keypoints import KeypointImage
from mp3d_jax.io.fields import about
from mp3d_jax.io.files import as_path, stamp
from mp3d_jax.io.media.span import Span
from mp3d_jax.io.media.spool import Spool
from mp3d_jax.io.results.shots import shots_of
from mp3d_jax.io.stored import mapped, stored
from mp3d_jax.placement.term import Terms
from mp3d_jax.runtime import compute_dtype, enable_compilation_cache
from mp3d_jax.scene import Frame, Scene
from mp3d_jax.tracking.identities import ASSUMED_FPS
from mp3d_jax.weights.folder import ModelFolder, read_folder
from mp3d_jax.weights.hg_rcnn import KIND as HG_RCNN
from mp3d_jax.weights.mubynet import KIND as MUBYNET

PathLike = str | os.PathLike[str]
Bar = Callable[[int], Callable[[], None]]


def load(model: PathLike = "default", *, batch_size: int | None = None) -> "Estimator":
    """A shipped model by name, or a folder that `train.py` exported.

    `batch_size` is how many images each device sees at once. The default suits the hardware.
    """
    enable_compilation_cache(small_programs=False)  # The caller's own would pile up too.
    if batch_size is not None and not (isinstance(batch_size, numbers.Integral) and batch_size > 0):
        raise Mp3dError(f"batch_size is {batch_size!r}; give a whole number, 1 or more.")
    as_path(model, "model")
    return Estimator(read_folder(model), batch_size)


class Estimator:
    """Get one from `load`. The pretrained trunks are fetched when pixels first need them."""

    def __init__(self, model: ModelFolder, batch_size: int | None = None) -> None:
        self._model, self._batch_size = model, batch_size
        self._lifting = Lifting(model)
        self._fitters: dict[bool | PathLike, Callable[..., Scene]] = {}
        self._last_footage: Footage | None = None
        self.skeleton = self._lifting.sighted
        """The 2D joints that it takes. A scene has those of them that the lifter gives in 3D."""

    def predict(
        self,
        inputs: Any,
        *,
        intrinsics: Sequence[float] | None = None,
        fov: float | None = None,
        calibration: PathLike | None = None,
        camera: str | None = None,
        off_centre: bool = False,
        rotate: int | None = None,
        min_score: float = MIN_SCORE,
        sequence: bool = False,
        smooth: float | str = "auto",
        capture_fps: float | None = None,
        height: Heights = None,
        camera_height: float | None = None,
        tilt: float | None = None,
        terms: Terms = (),
        mesh: bool | PathLike = False,
        start: float | None = None,
        end: float | None = None,
        stride: int = 1,
        boxes: PathLike | None = None,
        images: PathLike | None = None,
        on_error: OnError | None = None,
        progress: Callable[[], None] | None = None,
        stop: Callable[[], bool] | None = None,
        journal: PathLike | None = None,
        placing: Bar | None = None,
    ) -> Scene:
        """Find everyone, in 3D.

        Args:
            inputs: A photo, folder or video by path, an RGB array or a PIL image; or a list of
                paths, or of images; or an array [frame, height, width, 3]. The scene keeps a
                copy of each image, to draw it: for a sequence, in a temporary file.
            intrinsics: fx, fy, cx, cy in pixels of the upright image.
            fov: Instead, the angle in degrees that the longer side spans.
            calibration: Instead, a file from OpenCV, ROS, Pose2Sim or Anipose.
            camera: Its name in that file, where there are several.
            off_centre: The principal point of `intrinsics` is meant to be far from the middle.
            rotate: Turn the images clockwise by 90, 180 or 270 degrees, and the given camera and
                boxes with them. Results are in the turned image's pixels.
            min_score: People who score lower are left out.
            sequence: Photos or arrays are the frames of one camera, as a video always is.
            smooth: For videos and sequences: "auto", "off", or a cut-off in Hz.
            capture_fps: The rate at which the frames were taken, for slow motion and sequences.
            height: Everyone's in metres, or a mapping from ids, where None stands for the rest.
            camera_height: Of the camera above the floor, in metres.
            tilt: How far the camera looks down, in degrees.
            terms: Further terms of the cost, as `placement.place` takes them. Their person i is
                `frame.people[i]` in a photo, and id i in a clip.
            mesh: Give everyone a `body`: Anny for True, or that of a trained body folder.
            start, end: The seconds of each video to read.
            stride: Of videos and sequences, every so many frames are read.
            boxes: A file of the people's boxes, in place of the detector's.
            images: The folder, video or COCO labels that the names in `boxes` belong to.
            on_error: Is told of each unreadable file or idle option, and the rest go on.
                Otherwise it raises.
            progress: Is called after each image.
            stop: Is asked before each image. Once it says so, those before are returned, as a
                scene that is `partial`.
            journal: A folder that keeps what is found in files as the run goes. The same call then
                goes on where it stopped. Delete the folder once the result is saved.
            placing: Is told the number of images once all are found. The function that it
                returns is then called after each is placed.
        """
        lens = _lens(intrinsics, fov, calibration, camera, off_centre, rotate)
        settings = Settings(smooth, capture_fps, height, terms, camera_height, tilt)
        _check_score(min_score)
        calls = {"on_error": on_error, "progress": progress, "stop": stop, "placing": placing}
        for name, call in calls.items():
            if call is not None and not callable(call):
                raise Mp3dError(f"{name} is {call!r}; give a function.")
        finish, report, spool = self._finisher(mesh), on_error or raise_error, Spool()
        own = self._own_boxes(boxes, images, min_score)
        stopped = False

        def going(_: object) -> bool:
            nonlocal stopped
            stopped = bool(stop and stop())
            return not stopped

        span, log = Span(start, end, stride), Journal()
        if journal is not None:
            files = [stamp(path) for path in (boxes, images) if path is not None]
            options = self._digest, lens, min_score, sequence, capture_fps, span, files
            log = Journal(as_path(journal, "journal"), options)
        read = read_images(inputs, sequence, span, report, spool, lens.rotate, log.done)
        usable = usable_images(itertools.takewhile(going, read), lens, own, report)
        # A mistyped path should be reported at once, not after a download.
        first, tick = list(itertools.islice(usable, 1)), progress or (lambda: None)

        def new() -> Iterator[tuple[Origin, People]]:
            rest, fps = itertools.chain(first, usable), capture_fps or ASSUMED_FPS
            found = self._footage()(rest, min_score, own, sequence, fps, log.memories)
            # The last frames before a stop lack what later ones would have added to them.
            for image in log.kept((o, p, None if stopped else memory) for o, p, memory in found):
                tick()
                yield image

        for _ in range(resumed := log.counts.total()):
            tick()
        seen = stored(
            heapq.merge(
                log.resumed(), new() if first else (), key=lambda x: (x[0].shot, x[0].index)
            )
        )
        if (spooled := spool.images()) is not None:
            seen = mapped(
                lambda x: (dataclasses.replace(x[0], pixels=spooled[x[0].index]), x[1]), seen
            )
        warn_of_crowds(seen)
        warn_of_frames(seen)
        if own and not (stopped or resumed) and (error := own.file.unused()):
            report(error)
        scene = finish(self._assemble(seen, lens, settings, report, placing))
        return dataclasses.replace(scene, partial=stopped)

    def stream(
        self,
        frames: Any,
        fps: float = ASSUMED_FPS,
        *,
        intrinsics: Sequence[float] | None = None,
        fov: float | None = None,
        calibration: PathLike | None = None,
        camera: str | None = None,
        off_centre: bool = False,
        rotate: int | None = None,
        min_score: float = MIN_SCORE,
        smooth: float | str = "auto",
        height: Heights = None,
        camera_height: float | None = None,
        tilt: float | None = None,
    ) -> Iterator[Frame]:
        """One `Frame` for each image, given before the next image is asked for.

        Args:
            frames: Any iterable of RGB arrays; or the path of a video, a folder of frames or a
                camera device; or a URL; or "-" for standard input. Of a source that arrives in
                real time, the frames that there is no time for are skipped.
            fps: The rate of frames that have no timestamps.

        The other arguments are those of `predict`. The joints are those of `joints`.
        """
        lens = _lens(intrinsics, fov, calibration, camera, off_centre, rotate)
        settings = Settings(smooth, None, height, (), camera_height, tilt)
        _check_score(min_score)
        if not (isinstance(fps, numbers.Real) and 0 < fps < math.inf):
            raise Mp3dError(f"fps is {fps!r}; give frames a second, such as 30.")

        def place(origin: Origin, people: People) -> Frame:
            return assemble([(origin, people)], lens, settings, self._lifting).frames[0]

        def placed() -> Iterator[Frame]:
            images = usable_images(read_stream(frames, lens.rotate), lens, None, raise_error)
            if not (first := list(itertools.islice(images, 1))):
                return
            found = self._footage().causal(itertools.chain(first, images), min_score, fps)
            next_id = 0
            for _, members in itertools.groupby(found, lambda image: image[0].cuts):
                shot = LiveShot(place, settings, next_id)
                for origin, people, time_s in members:
                    yield shot(dataclasses.replace(origin, time=time_s), people, time_s)
                next_id = shot.tracker.next_id

        return placed()

    @property
    def joints(self) -> tuple[str, ...]:
        """The names of a result's joints, as in `Scene.joints`."""
        return self._lifting.skeleton.joints

    def lift(
        self,
        keypoints: PathLike | Scene | Sequence[KeypointImage],
        *,
        intrinsics: Sequence[float] | None = None,
        fov: float | None = None,
        calibration: PathLike | None = None,
        camera: str | None = None,
        off_centre: bool = False,
        rotate: int | None = None,
        min_score: float = 0.0,
        sequence: bool = False,
        smooth: float | str = "auto",
        capture_fps: float | None = None,
        height: Heights = None,
        camera_height: float | None = None,
        tilt: float | None = None,
        terms: Terms = (),
        mesh: bool | PathLike = False,
        images: PathLike | None = None,
        image_size: Sequence[int] | None = None,
    ) -> Scene:
        """Like `predict`, from another tool's file of 2D keypoints. It needs no download.

        For files that give no image size, `images` is the photos' folder, the video or their COCO
        labels, or else `image_size` is the width and the height.

        Given a `Scene` or a `poses.json`, it starts again from that one's 2D joints, and keeps its
        sources, times, shots, ids, rotation and known cameras.
        """
        lens = _lens(intrinsics, fov, calibration, camera, off_centre, rotate)
        settings = Settings(smooth, capture_fps, height, terms, camera_height, tilt)
        _check_score(min_score)
        finish = self._finisher(mesh)
        if isinstance(keypoints, str | os.PathLike):
            keypoints = read_keypoint_input(
                keypoints, self.skeleton, images=images, image_size=image_size
            )
        partial = False
        if isinstance(keypoints, Scene):
            seen = from_scene(keypoints, self.skeleton, min_score, sequence)
            partial = keypoints.partial
            if rotate is None and seen:
                lens = dataclasses.replace(lens, rotate=seen[0][0].rotate)
        else:
            seen = from_keypoints(keypoints, min_score, sequence)
        seen = turned(seen, lens.rotate)
        for origin, people in seen:
            check_crowd(origin.source, len(people))
            with about(origin.source):
                lens.require_fit(*origin.size_px)
        scene = finish(self._assemble(seen, lens, settings, raise_error))
        return dataclasses.replace(scene, partial=partial)

    def _finisher(self, mesh: bool | PathLike) -> Callable[[Scene], Scene]:
        """Made before the long work, so that a wrong folder is reported at once."""
        if not mesh:
            return lambda scene: scene
        from mp3d_jax.inference.bodies import BodyFitter

        if mesh is not True:
            as_path(mesh, "mesh")
        if mesh not in self._fitters:
            self._fitters[mesh] = BodyFitter(mesh, self._lifting.skeleton)
        return lambda scene: self._fitters[mesh](shots_of(scene.frames))

    def _own_boxes(
        self, path: PathLike | None, images: PathLike | None, min_score: float
    ) -> OwnBoxes | None:
        if path is None:
            if images is not None:
                raise Mp3dError("--images says what the names in --boxes mean. Give both or none.")
            return None
        if self._model.kind in (MUBYNET, HG_RCNN):
            raise Mp3dError("This model finds its own people. Use your boxes with the default one.")
        return OwnBoxes(read_boxes(path, images=images), min_score)

    def _assemble(
        self,
        seen: Sequence[tuple[Origin, People]],
        lens: Lens,
        settings: Settings,
        report: OnError,
        bar: Bar | None = None,
    ) -> Scene:
        scene = assemble(seen, lens, settings, self._lifting, bar(len(seen)) if bar else None)
        warn_of_lenses(scene.frames)
        warn_of_zooms(scene.frames)
        ids = {person.id for frame in scene.frames for person in frame.people}
        if seen and (error := settings.unused(ids, max(map(len, shots_of(scene.frames))))):
            report(error)
        return scene

    def _footage(self) -> Footage:
        if not self._last_footage or self._last_footage.finder is not self.first_pass:
            self._last_footage = Footage(self.first_pass, self.skeleton)
        return self._last_footage

    @functools.cached_property
    def _digest(self) -> str:
        """Of the weights, the precision and this package's code."""
        digest = hashlib.sha256(repr((self._model, compute_dtype(), self._batch_size)).encode())
        for part in self._model.parts.values():
            for _, tensor in sorted(part.tensors.items()):
                digest.update(tensor.tobytes())
        for path in sorted(Path(__file__).parents[1].rglob("*.py")):
            digest.update(path.read_bytes())
        return digest.hexdigest()

    @functools.cached_property
    def first_pass(self) -> Finder:
        """The 2D stage alone: from images and a minimum score to people, in its own skeleton."""
        return load_finder(self._model, self.skeleton, self._batch_size)


def _check_score(min_score: float) -> None:
    if not (isinstance(min_score, numbers.Real) and 0 <= min_score <= 1):
        raise Mp3dError(f"The minimum score is {min_score!r}; give a number from 0 to 1.")


def _lens(
    intrinsics: Sequence[float] | None,
    fov: float | None,
    file: PathLike | None,
    camera: str | None,
    off_centre: bool,
    rotate: int | None,
) -> Lens:
    if camera is not None and file is None:
        raise Mp3dError("--camera picks one of a calibration's cameras. Add --calibration FILE.")
    calibration = None if file is None else read_calibration(file, camera)
    return Lens(intrinsics, fov, calibration, rotate or 0, off_centre)
