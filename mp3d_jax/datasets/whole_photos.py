"""Whole photos on a canvas, with everyone's boxes and joints, for training a detector."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
from PIL import Image, ImageEnhance

from mp3d_jax.datasets.batches import Example
from mp3d_jax.datasets.examples import Photo, decode
from mp3d_jax.errors import Mp3dError
from mp3d_jax.geometry.skeletons import Skeleton

_THINNEST_BOX_PX = 1.0


@dataclasses.dataclass(frozen=True)
class PhotoAugmentation:
    scale: tuple[float, float] = (0.8, 1.05)
    """The range of a photo's longer side, over the canvas's. What does not fit is cropped away."""
    flip_chance: float = 0.5
    log_colour: float = 0.15
    """The standard deviation of the log of brightness, contrast and saturation."""

    def __post_init__(self) -> None:
        ordered = 0 < self.scale[0] <= self.scale[1]
        if not (ordered and 0 <= self.flip_chance <= 1 and self.log_colour >= 0):
            raise Mp3dError(
                f"{self} is out of range. Give 0 < low <= high for the scale, a chance from 0 to "
                "1, and a log_colour of 0 or more."
            )


NO_AUGMENTATION = PhotoAugmentation((1.0, 1.0), 0.0, 0.0)


def smallest_canvases(
    sizes_px: Int[np.ndarray, "photo 2"], long_px: int, short_px: Sequence[int]
) -> Int[np.ndarray, "photo 2"]:
    """Each photo's width and height of canvas: the narrowest that holds it at `long_px` long."""
    sides = np.unique([*short_px, long_px])
    needed = np.rint(sizes_px * long_px / sizes_px.max(axis=-1, keepdims=True))
    return sides[np.searchsorted(sides, needed)]


@dataclasses.dataclass(frozen=True)
class WholePhotos:
    """Turns photos of one dataset, labelled in `source`, into examples labelled in `target`."""

    source: Skeleton
    target: Skeleton
    canvas_px: int
    slots: int
    """For people and crowd regions together."""
    how: PhotoAugmentation

    def __post_init__(self) -> None:
        names = self.source.joints
        if missing := [name for name in self.target.joints if name not in names]:
            raise Mp3dError(
                f"The data has no {', '.join(missing)}. Set --task.network.keypoints.joints to "
                f"its own: {' '.join(names)}"
            )
        swapped = np.any(self.source.mirror != np.arange(len(names)))
        # Mirrored photos with joints that are not swapped would teach left and right at random.
        if self.how.flip_chance and (not swapped or self.source.one_sided.any()):
            raise Mp3dError(
                "Flipping needs the data's joints named in pairs, left_NAME and right_NAME. Rename "
                "them, or set --task.augmentation.flip-chance 0."
            )

    def __call__(
        self, photo: Photo, rng: np.random.Generator, size_px: tuple[int, int] | None = None
    ) -> Example:
        """On a canvas of this width and height, by default the square one."""
        image, canvas_size = decode(photo), size_px or (self.canvas_px, self.canvas_px)
        if self.how.log_colour:
            for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
                image = enhancer(image).enhance(np.exp(rng.normal(0, self.how.log_colour)))
        longer_px = self.canvas_px * rng.uniform(*self.how.scale)
        scaled = np.maximum(np.rint(np.array(image.size) * longer_px / max(image.size)), 1)
        size = np.minimum(scaled, canvas_size).astype(int)
        offset, scale = rng.integers(0, scaled - size + 1), scaled / image.size
        image = image.resize(tuple(scaled.astype(int).tolist()), Image.Resampling.BILINEAR)
        image = image.crop(tuple(np.r_[offset, offset + size].tolist()))

        corners = (photo.boxes_xyxy_px.reshape(-1, 2, 2) + 0.5) * scale - offset - 0.5
        corners = np.clip(corners, -0.5, size - 0.5)
        joints = (photo.joints_px + 0.5) * scale - offset - 0.5
        labelled = photo.labelled & np.all((joints >= -0.5) & (joints <= size - 0.5), axis=-1)
        if rng.random() < self.how.flip_chance:
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            corners[..., 0] = size[0] - 1 - corners[:, ::-1, 0]
            joints[..., 0] = size[0] - 1 - joints[..., 0]
            joints, labelled = joints[:, self.source.mirror], labelled[:, self.source.mirror]

        canvas = np.zeros((*canvas_size[::-1], 3), np.uint8)
        canvas[: size[1], : size[0]] = np.asarray(image)
        labels = {
            "boxes_xyxy_px": corners.reshape(-1, 4).astype(np.float32),
            "is_person": ~photo.crowd,
            "is_crowd": photo.crowd,
            "joints_px": self.target.take_from(self.source, joints.astype(np.float32), axis=1),
            "labelled": self.target.take_from(self.source, labelled, axis=1),
            "area_px": (photo.area_px * scale.prod()).astype(np.float32),
        }
        kept = np.flatnonzero(np.all(corners[:, 1] - corners[:, 0] >= _THINNEST_BOX_PX, axis=-1))
        return {
            "image": canvas,
            "size_hw": size[::-1].astype(np.int32),
            "seed": np.array(rng.integers(2**31), np.int32),
            **self._in_slots(labels, kept),
        }

    def _in_slots(self, labels: Example, kept: np.ndarray) -> Example:
        """People beyond the last slot become one crowd region there, never background."""
        if len(kept) > self.slots:
            kept = kept[np.argsort(-labels["labelled"][kept].sum(axis=-1), kind="stable")]
        slots = {name: np.zeros((self.slots, *x.shape[1:]), x.dtype) for name, x in labels.items()}
        for name, x in labels.items():
            slots[name][: len(kept)] = x[kept[: self.slots]]
        if len(kept) > self.slots:
            rest = labels["boxes_xyxy_px"][kept[self.slots - 1 :]]
            slots["boxes_xyxy_px"][-1] = np.r_[rest[:, :2].min(axis=0), rest[:, 2:].max(axis=0)]
            slots["is_person"][-1], slots["is_crowd"][-1] = False, True
        return slots


@dataclasses.dataclass(frozen=True)
class WholePhotos3d:
    """Photos of one person, with their 3D pose beside the labels that a detector needs.

    2D labels become `target`'s, unlabelled where `source` has none. 3D ones stay `source`'s.
    """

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
