"""The Python interface: photos, videos or 2D keypoints in, a `Scene` out."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.io.files import read_json
from mp3d_jax.io.keypoints import KeypointImage, parse_keypoints
from mp3d_jax.io.media import as_rgb, read_media
from mp3d_jax.io.poses_json import is_scene, parse_scene
from mp3d_jax.io.shots import shots_of
from mp3d_jax.io.spool import Spool
from mp3d_jax.pipeline.assembly import assemble
from mp3d_jax.pipeline.bottom_up import BottomUp
from mp3d_jax.pipeline.camera_guess import CameraGuesser
from mp3d_jax.pipeline.lens import Lens
from mp3d_jax.pipeline.lifting import Lifting
from mp3d_jax.pipeline.origins import Origin, from_saved
from mp3d_jax.pipeline.person_boxes import BoxFinder
from mp3d_jax.pipeline.settings import Heights, Settings
from mp3d_jax.pipeline.sightings import Sightings
from mp3d_jax.pipeline.top_down import TopDown
from mp3d_jax.pipeline.watching import watched
from mp3d_jax.pipeline.whole_image import WholeImage
from mp3d_jax.runtime import compute_dtype, enable_compilation_cache
from mp3d_jax.scene import Scene
from mp3d_jax.weights.folder import ANNY, ModelFolder, read_folder
from mp3d_jax.weights.hg_rcnn import KIND as HG_RCNN
from mp3d_jax.weights.hg_rcnn import load_hg_rcnn
from mp3d_jax.weights.mubynet import KIND as MUBYNET
from mp3d_jax.weights.mubynet import load_mubynet
from mp3d_jax.weights.parts import (
    load_camera_network,
    load_crop_network,
    load_detector,
    load_lifter,
)

PathLike = str | os.PathLike[str]
OnError = Callable[[Mp3dError], None]
_Images = list[tuple[Origin, Sightings]]

MIN_SCORE = 0.25


def load(model: PathLike = "default", *, batch_size: int | None = None) -> "Estimator":
    """A shipped model by name, or a folder that `train.py` exported.

    `batch_size` is how many images the detector sees at once: by default 1 on a CPU, else 8.
    """
    enable_compilation_cache(small_programs=False)  # The caller's own would pile up too.
    if batch_size is None:
        batch_size = 1 if jax.default_backend() == "cpu" else 8
    if batch_size < 1:
        raise Mp3dError(f"batch_size is {batch_size}; give 1 or more.")
    return Estimator(read_folder(model), batch_size)


class Estimator:
    """Get one from `load`. The pretrained trunks are fetched when pixels first need them."""

    def __init__(self, model: ModelFolder, batch_size: int) -> None:
        self._model, self._batch_size = model, batch_size
        self._lifting = Lifting(load_lifter(model))
        self._fitters: dict[PathLike, Callable[..., Scene]] = {}
        self._guess_cameras = None
        if "camera" in model.parts:
            self._guess_cameras = CameraGuesser(load_camera_network(model), self._lifting.sighted)
        self.skeleton = self._lifting.sighted
        """The 2D joints that it takes. A scene has those of them that the lifter gives in 3D."""

    def predict(
        self,
        inputs: Any,
        *,
        intrinsics: Sequence[float] | None = None,
        fov: float | None = None,
        min_score: float = MIN_SCORE,
        sequence: bool = False,
        smooth: float | str = "auto",
        capture_fps: float | None = None,
        height: Heights = None,
        mesh: bool | PathLike = False,
        on_error: OnError | None = None,
        progress: Callable[[], None] | None = None,
    ) -> Scene:
        """Find everyone, in 3D.

        Args:
            inputs: A photo, folder or video by path, an RGB array or a PIL image; or a list of
                paths, or of images; or an array [frame, height, width, 3]. The scene keeps a
                copy of each image, to draw it: for a sequence, in a temporary file.
            intrinsics: fx, fy, cx, cy in pixels of the upright image.
            fov: Instead, the angle in degrees that the longer side spans.
            min_score: People who score lower are left out.
            sequence: Photos or arrays are the frames of one camera, as a video always is.
            smooth: For videos and sequences: "auto", "off", or a cut-off in Hz.
            capture_fps: The rate at which the frames were taken, for slow motion and sequences.
            height: Everyone's in metres, or a mapping from ids, where None stands for the rest.
            mesh: Give everyone a `body`: Anny for True, or that of a trained body folder.
            on_error: Is told of each unreadable file or idle option, and the rest go on.
                Otherwise it raises.
            progress: Is called after each image.
        """
        lens, settings = Lens(intrinsics, fov), Settings(smooth, capture_fps, height)
        _check_score(min_score)
        finish = self._finisher(mesh)
        find, spool = functools.partial(self._find, min_score=min_score), Spool()
        images = []
        for image in watched(
            _read(inputs, sequence, on_error, spool), find, self.skeleton, sequence
        ):
            images.append(image)
            if progress:
                progress()
        for i, pixels in enumerate(spool.images()):
            images[i] = dataclasses.replace(images[i][0], pixels=pixels), images[i][1]
        return finish(self._assemble(images, lens, settings, on_error))

    def lift(
        self,
        keypoints: PathLike | Scene | Sequence[KeypointImage],
        *,
        intrinsics: Sequence[float] | None = None,
        fov: float | None = None,
        min_score: float = 0.0,
        sequence: bool = False,
        smooth: float | str = "auto",
        capture_fps: float | None = None,
        height: Heights = None,
        mesh: bool | PathLike = False,
    ) -> Scene:
        """Like `predict`, from a file of 2D keypoints in COCO's layout. It needs no download.

        Given a `Scene` or a `poses.json`, it starts again from that one's 2D joints, and keeps its
        sources, times, ids and known cameras.
        """
        lens, settings = Lens(intrinsics, fov), Settings(smooth, capture_fps, height)
        _check_score(min_score)
        finish = self._finisher(mesh)
        if isinstance(keypoints, str | os.PathLike):
            keypoints = _read_file(keypoints, self.skeleton)
        if isinstance(keypoints, Scene):
            saved = self._saved(keypoints, min_score, sequence)
            return finish(self._assemble(saved, lens, settings))
        if not all(isinstance(image, KeypointImage) for image in keypoints):
            raise Mp3dError("lift takes the path of a JSON file. Save the keypoints to one.")
        named = _numbered(((k.source, (k.width, k.height)) for k in keypoints), sequence)
        origins = [dataclasses.replace(origin, given=True) for origin in named]
        people = [
            Sightings(k.boxes_xyxy_px, k.scores, k.xy_px, k.confidence).take(
                np.flatnonzero(k.scores >= min_score)
            )
            for k in keypoints
        ]
        return finish(self._assemble(list(zip(origins, people, strict=True)), lens, settings))

    def _finisher(self, mesh: bool | PathLike) -> Callable[[Scene], Scene]:
        """Made before the long work, so that a wrong folder is reported at once."""
        if not mesh:
            return lambda scene: scene
        from mp3d_jax.pipeline.bodies import BodyFitter

        body = ANNY if mesh is True else mesh
        if body not in self._fitters:
            self._fitters[body] = BodyFitter(body, self._lifting.skeleton)
        return lambda scene: self._fitters[body](shots_of(scene.frames))

    def _saved(self, scene: Scene, min_score: float, sequence: bool) -> _Images:
        shots, skeleton = shots_of(scene.frames), Skeleton(scene.joints)
        if not set(scene.joints) & set(self.skeleton.joints):
            raise Mp3dError(
                "The model knows none of the saved joints. Give the one that found them."
            )
        images = [
            (origin, people.renamed(skeleton, self.skeleton))
            for origin, people in from_saved(shots, skeleton, min_score)
        ]
        if sequence and len(shots) == len(images) > 1:
            # The ids of separate photos only number their people, so they are assigned anew.
            joined = _numbered(((origin.source, origin.size_px) for origin, _ in images), True)
            return [
                (dataclasses.replace(origin, shot=0, index=new.index, ids=None), people)
                for (origin, people), new in zip(images, joined, strict=True)
            ]
        return images

    def _assemble(
        self, images: _Images, lens: Lens, settings: Settings, on_error: OnError | None = None
    ) -> Scene:
        scene = assemble(images, lens, settings, self._lifting, self._guess_cameras)
        ids = {person.id for frame in scene.frames for person in frame.people}
        if images and (error := settings.unused(ids, max(map(len, shots_of(scene.frames))))):
            if on_error is None:
                raise error
            on_error(error)
        return scene

    def _find(self, images: Iterator[np.ndarray], min_score: float) -> Iterator[Sightings]:
        # A mistyped path should be reported at once, not after a download.
        if (first := next(images, None)) is not None:
            for people in self.first_pass(itertools.chain([first], images), min_score):
                yield people.renamed(self.first_pass.skeleton, self.skeleton)

    @functools.cached_property
    def first_pass(self) -> TopDown | WholeImage | BottomUp:
        """The 2D stage alone: from images and a minimum score to people, in its own skeleton."""
        dtype = compute_dtype()
        if self._model.kind == MUBYNET:
            return BottomUp(load_mubynet(self._model, dtype), self._batch_size)
        if self._model.kind == HG_RCNN:
            network = load_hg_rcnn(self._model, dtype)
            if len(set(network.config.keypoints.joints) & set(self.skeleton.joints)) < 3:
                raise Mp3dError(
                    "This model's lifter knows fewer than three of the joints that it finds. "
                    f"In model.json, name them as the lifter does: {' '.join(self.skeleton.joints)}"
                )
            return WholeImage(network, self._batch_size)
        find_boxes = BoxFinder(*load_detector(self._model, dtype), self._batch_size)
        return TopDown(find_boxes, load_crop_network(self._model, dtype))


def _check_score(min_score: float) -> None:
    if not 0 <= min_score <= 1:
        raise Mp3dError(f"The minimum score is {min_score}; give a number from 0 to 1.")


def _read_file(path: PathLike, skeleton: Skeleton) -> Scene | list[KeypointImage]:
    document = read_json(path)
    if is_scene(document):
        return parse_scene(document, path)
    return parse_keypoints(document, path, skeleton)


def _read(
    inputs: Any, sequence: bool, on_error: OnError | None, spool: Spool
) -> Iterator[tuple[Origin, np.ndarray]]:
    several = isinstance(inputs, Iterable) and getattr(inputs, "ndim", 4) >= 4
    items = iter(inputs if several and not isinstance(inputs, str | bytes) else [inputs])
    first = list(itertools.islice(items, 1))
    as_paths = all(isinstance(item, str | os.PathLike) for item in first)
    items = map(functools.partial(_checked, as_paths=as_paths), itertools.chain(first, items))
    if as_paths:
        for p in read_media(list(items), sequence=sequence, on_error=on_error):
            size = _size(p.pixels)
            yield Origin(p.source, size, p.shot, p.index, p.time, p.exif_focal_px), p.pixels
    else:
        origin = None
        for i, item in enumerate(items):
            array = as_rgb(item).copy()  # A camera's reader may fill one buffer again and again.
            origin = _next_origin(origin, f"array_{i}", _size(array), sequence)
            if sequence:
                spool.add(array)
            yield origin if sequence else dataclasses.replace(origin, pixels=array), array


def _checked(item: Any, as_paths: bool) -> Any:
    if item is None:
        raise Mp3dError("An input is None. If it came from cv2.imread, check that path.")
    if isinstance(item, str | os.PathLike) != as_paths:
        raise Mp3dError("The inputs mix paths and images. Pass each kind in a call of its own.")
    return item


def _size(pixels: np.ndarray) -> tuple[int, int]:
    return pixels.shape[1], pixels.shape[0]


def _numbered(images: Iterable[tuple[str, tuple[int, int]]], sequence: bool) -> Iterator[Origin]:
    """Named images of known size, as one shot or as one each."""
    origin = None
    for source, size in images:
        yield (origin := _next_origin(origin, source, size, sequence))


def _next_origin(last: Origin | None, source: str, size: tuple[int, int], sequence: bool) -> Origin:
    if last is None:
        return Origin(source, size, shot=0)
    if not sequence:
        return Origin(source, size, last.shot + 1)
    if size != last.size_px:
        raise Mp3dError(
            f"{source} is {size[0]}x{size[1]}, unlike the frames before it. "
            "The frames of a sequence must have one size."
        )
    return Origin(source, size, last.shot, last.index + 1)
