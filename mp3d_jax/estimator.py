"""The Python interface: photos, videos or 2D keypoints in, a `Scene` out."""

import collections
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from mp3d_jax.errors import Mp3dError
from mp3d_jax.io.keypoints import KeypointImage, read_keypoints
from mp3d_jax.io.media import as_rgb, read_media
from mp3d_jax.pipeline.assembly import Origin, assemble
from mp3d_jax.pipeline.lens import Lens
from mp3d_jax.pipeline.lifting import Lifting
from mp3d_jax.pipeline.person_boxes import BoxFinder
from mp3d_jax.pipeline.sightings import Sightings
from mp3d_jax.pipeline.top_down import TopDown
from mp3d_jax.pipeline.whole_image import WholeImage
from mp3d_jax.runtime import compute_dtype, enable_compilation_cache
from mp3d_jax.scene import Scene
from mp3d_jax.weights.folder import ModelFolder, read_folder
from mp3d_jax.weights.hg_rcnn import KIND as HG_RCNN
from mp3d_jax.weights.hg_rcnn import load_hg_rcnn
from mp3d_jax.weights.parts import load_crop_network, load_detector, load_lifter

PathLike = str | os.PathLike[str]
OnError = Callable[[Mp3dError], None]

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
        on_error: OnError | None = None,
        progress: Callable[[], None] | None = None,
    ) -> Scene:
        """Find everyone, in 3D.

        Args:
            inputs: A photo, folder or video by path, an RGB array or a PIL image; or a list of
                paths, or of images; or an array [frame, height, width, 3]. The scene keeps a
                copy of each image, to draw it; a video is better given by path.
            intrinsics: fx, fy, cx, cy in pixels of the upright image.
            fov: Instead, the angle in degrees that the longer side spans.
            min_score: People who score lower are left out.
            sequence: Photos or arrays are the frames of one camera, as a video always is.
            on_error: Is told of each unreadable file, and the rest go on. Otherwise it raises.
            progress: Is called after each image.
        """
        lens = Lens(intrinsics, fov)
        _check_score(min_score)
        origins: collections.deque[Origin] = collections.deque()

        def pixels() -> Iterator[np.ndarray]:
            for origin, image in _read(inputs, sequence, on_error):
                origins.append(origin)
                yield image

        images = []
        for people in self._find(pixels(), min_score):
            images.append((origins.popleft(), people))
            if progress:
                progress()
        return assemble(images, lens, self._lifting)

    def lift(
        self,
        keypoints: PathLike | Sequence[KeypointImage],
        *,
        intrinsics: Sequence[float] | None = None,
        fov: float | None = None,
        min_score: float = 0.0,
        sequence: bool = False,
    ) -> Scene:
        """Like `predict`, from a file of 2D keypoints in COCO's layout. It needs no download."""
        lens = Lens(intrinsics, fov)
        _check_score(min_score)
        if isinstance(keypoints, str | os.PathLike):
            keypoints = read_keypoints(keypoints, self.skeleton)
        elif not all(isinstance(image, KeypointImage) for image in keypoints):
            raise Mp3dError("lift takes the path of a JSON file. Save the keypoints to one.")
        origins = list(_numbered(((k.source, (k.width, k.height)) for k in keypoints), sequence))
        people = [
            Sightings(k.boxes_xyxy_px, k.scores, k.xy_px, k.confidence).take(
                np.flatnonzero(k.scores >= min_score)
            )
            for k in keypoints
        ]
        return assemble(list(zip(origins, people, strict=True)), lens, self._lifting)

    def _find(self, images: Iterator[np.ndarray], min_score: float) -> Iterator[Sightings]:
        # A mistyped path should be reported at once, not after a download.
        if (first := next(images, None)) is not None:
            for people in self.first_pass(itertools.chain([first], images), min_score):
                yield people.renamed(self.first_pass.skeleton, self.skeleton)

    @functools.cached_property
    def first_pass(self) -> TopDown | WholeImage:
        """The 2D stage alone: from images and a minimum score to people, in its own skeleton."""
        dtype = compute_dtype()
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


def _read(
    inputs: Any, sequence: bool, on_error: OnError | None
) -> Iterator[tuple[Origin, np.ndarray]]:
    several = isinstance(inputs, Iterable) and getattr(inputs, "ndim", 4) >= 4
    items = iter(inputs if several and not isinstance(inputs, str | bytes) else [inputs])
    first = list(itertools.islice(items, 1))
    as_paths = all(isinstance(item, str | os.PathLike) for item in first)
    items = map(functools.partial(_checked, as_paths=as_paths), itertools.chain(first, items))
    if as_paths:
        for p in read_media(list(items), sequence=sequence, on_error=on_error):
            origin = Origin(p.source, _size(p.pixels), p.shot, p.index, p.time, p.exif_focal_px)
            yield origin, p.pixels
    else:
        # Copied, because a camera's reader may fill one buffer again and again.
        arrays, again = itertools.tee(as_rgb(item).copy() for item in items)
        names = ((f"array_{i}", _size(array)) for i, array in enumerate(again))
        for origin, array in zip(_numbered(names, sequence), arrays, strict=True):
            yield dataclasses.replace(origin, pixels=array), array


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
    first_size = None
    for i, (source, size) in enumerate(images):
        first_size = first_size or size
        if sequence and size != first_size:
            raise Mp3dError(
                f"{source} is {size[0]}x{size[1]}, unlike the frames before it. "
                "The frames of a sequence must have one size."
            )
        yield Origin(source, size, shot=0, index=i) if sequence else Origin(source, size, shot=i)
