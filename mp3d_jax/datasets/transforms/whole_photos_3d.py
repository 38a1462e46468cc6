"""Whole photos of one person, with their 3D pose beside the labels that a detector needs."""

import dataclasses

import numpy as np

from mp3d_jax.datasets.examples import Photo
from mp3d_jax.datasets.whole_photos import Example, PhotoAugmentation, WholePhotos
from mp3d_jax.geometry.skeletons import Skeleton


@dataclasses.dataclass(frozen=True)
class WholePhotos3d:
    """2D labels become `target`'s, unlabelled where `source` has none. 3D ones stay `source`'s."""

    source: Skeleton
    target: Skeleton
    canvas_px: int
    slots: int
    how: PhotoAugmentation

    def __call__(self, photo: Photo, rng: np.random.Generator) -> Example:
        assert photo.joints_camera_m is not None
        pose_m = photo.joints_camera_m[0]
        # Decided here, since the pose has to be mirrored with the pixels.
        flipped = rng.random() < self.how.flip_chance
        if flipped:
            pose_m = pose_m[self.source.mirror] * np.array([-1, 1, 1], np.float32)
        how = dataclasses.replace(self.how, flip_chance=float(flipped))
        renamed = dataclasses.replace(
            photo,
            joints_px=self.target.take_from(self.source, photo.joints_px, axis=1),
            labelled=self.target.take_from(self.source, photo.labelled, axis=1),
            joints_camera_m=None,
        )
        example = WholePhotos(self.target, self.target, self.canvas_px, self.slots, how)(
            renamed, rng
        )
        # The person may have been cropped away.
        return example | {"joints_camera_m": pose_m, "has_3d": np.array(example["is_person"][0])}
