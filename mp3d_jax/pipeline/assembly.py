"""From the 2D people of every image to a `Scene`: cameras, 3D joints and identities."""

import dataclasses
import itertools
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from mp3d_jax.pipeline.lens import Lens
from mp3d_jax.pipeline.lifting import Lifting, PlacedShot
from mp3d_jax.pipeline.shots import Shot
from mp3d_jax.pipeline.sightings import Sightings
from mp3d_jax.scene import Frame, Person, Scene
from mp3d_jax.tracking import assign_ids


@dataclasses.dataclass(frozen=True, eq=False)
class Origin:
    """Where an image came from. Images of one `shot` come together and have one size."""

    source: str
    size_px: tuple[int, int]
    shot: int
    index: int = 0
    time: float | None = None
    exif_focal_px: float | None = None
    pixels: np.ndarray | None = None


def assemble(images: Sequence[tuple[Origin, Sightings]], lens: Lens, lifting: Lifting) -> Scene:
    origins, shots = [], []
    for _, members in itertools.groupby(images, lambda image: image[0].shot):
        own, frames = zip(*members, strict=True)
        exif = [origin.exif_focal_px for origin in own if origin.exif_focal_px]
        width, height = own[0].size_px
        camera = lens.camera(width, height, statistics.median(exif) if exif else None)
        origins.append(own)
        shots.append(Shot(camera, frames, _identities(own, frames)))
    frames_by_shot = map(_frames, origins, shots, lifting(shots))
    return Scene(lifting.skeleton.joints, tuple(itertools.chain.from_iterable(frames_by_shot)))


def _frames(origins: Sequence[Origin], shot: Shot, placed: PlacedShot) -> Iterator[Frame]:
    first = 0
    for origin, seen, ids in zip(origins, shot.frames, shot.ids, strict=True):
        people = tuple(
            Person(
                id=int(ids[i]),
                score=float(seen.scores[i]),
                box=seen.boxes_xyxy_px[i],
                joints_image=placed.joints_image_px[first + i],
                joints_camera=placed.joints_camera_m[first + i],
                confidence=placed.confidence[first + i],
                depth_sd=float(placed.depth_sd_m[first + i]),
            )
            for i in range(len(seen))
        )
        first += len(seen)
        yield Frame(origin.source, origin.index, origin.time, placed.camera, people, origin.pixels)


def _identities(origins: Sequence[Origin], frames: Sequence[Sightings]) -> Sequence[np.ndarray]:
    if len(origins) == 1:
        return [np.arange(len(frames[0]))]
    times = [origin.time for origin in origins if origin.time is not None]
    return assign_ids(
        [frame.boxes_xyxy_px for frame in frames],
        [frame.xy_px for frame in frames],
        [frame.confidence for frame in frames],
        times or None,
    )
