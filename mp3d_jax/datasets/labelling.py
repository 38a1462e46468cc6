"""A `Photo` from the datasets that label joints, but no boxes or masks."""

import dataclasses
import io
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from mp3d_jax.datasets.examples import Photo, decode
from mp3d_jax.datasets.published import parsing
from mp3d_jax.geometry.boxes import BODY_SHARE

FEWEST_JOINTS = 8
"""With fewer, the joints say too little about the person's box."""
_BOX_ROOM = 0.06
_JPEG_QUALITY = 92


def read_image(path: Path, source: str) -> tuple[bytes, tuple[int, int]]:
    """The file's bytes, and its width and height."""
    with parsing(path, source), Image.open(path) as image:
        return path.read_bytes(), image.size


def in_image(
    xy_px: Float[np.ndarray, "*point 2"], size_px: tuple[int, int]
) -> Bool[np.ndarray, "*point"]:
    return np.all((xy_px >= -0.5) & (xy_px <= np.array(size_px) - 0.5), axis=-1)


def boxes_around(
    joints_px: Float[np.ndarray, "person joint 2"],
    known: Bool[np.ndarray, "person joint"],
    size_px: tuple[int, int],
) -> Float[np.ndarray, "person 4"]:
    """Roughly what a detector would give, with room for hands and feet."""
    low = joints_px.min(axis=1, where=known[..., None], initial=np.inf)
    high = joints_px.max(axis=1, where=known[..., None], initial=-np.inf)
    room = _BOX_ROOM * np.max(high - low, axis=-1, keepdims=True)
    corners = np.clip([low - room, high + room], -0.5, np.array(size_px) - 0.5)
    return np.concatenate(corners, axis=-1)


def photo_of(
    name: str,
    encoded: bytes,
    size_px: tuple[int, int],
    joints_px: Float[np.ndarray, "person joint 2"],
    known: Bool[np.ndarray, "person joint"],
    joints_camera_m: Float[np.ndarray, "person joint 3"] | None = None,
    intrinsics_px: Float[np.ndarray, "4"] | None = None,
) -> Photo:
    """People out of the picture are dropped; those barely in it become regions to ignore."""
    labelled = known & in_image(joints_px, size_px)
    kept = labelled.any(axis=-1)
    joints_px, known, labelled = joints_px[kept], known[kept], labelled[kept]
    boxes = boxes_around(joints_px, known, size_px).astype(np.float32)
    crowd = labelled.sum(axis=-1) < FEWEST_JOINTS
    return Photo(
        name=name,
        encoded=encoded,
        boxes_xyxy_px=boxes,
        joints_px=np.where(known[..., None], joints_px, 0).astype(np.float32),
        labelled=labelled & ~crowd[:, None],
        area_px=BODY_SHARE * np.prod(boxes[:, 2:] - boxes[:, :2], axis=-1),
        crowd=crowd,
        joints_camera_m=None if joints_camera_m is None else joints_camera_m[kept].astype("f4"),
        intrinsics_px=None if intrinsics_px is None else intrinsics_px.astype(np.float32),
    )


def shrunk(photo: Photo, longest_side_px: int, image: Image.Image | None = None) -> Photo:
    """A 3D photo as a JPEG of at most this size. `image` stands in for its encoded one."""
    image, encoded = image or decode(photo), io.BytesIO()
    size = image.size
    image.thumbnail((longest_side_px,) * 2, Image.Resampling.BILINEAR)
    image.save(encoded, "JPEG", quality=_JPEG_QUALITY)
    scale = np.divide(image.size, size).astype(np.float32)

    def scaled(xy_px: np.ndarray) -> np.ndarray:
        return (xy_px + 0.5) * scale - 0.5

    assert photo.intrinsics_px is not None
    focal, centre = photo.intrinsics_px.reshape(2, 2)
    return dataclasses.replace(
        photo,
        encoded=encoded.getvalue(),
        boxes_xyxy_px=scaled(photo.boxes_xyxy_px.reshape(-1, 2)).reshape(-1, 4),
        joints_px=scaled(photo.joints_px),
        area_px=photo.area_px * scale.prod(),
        intrinsics_px=np.r_[focal * scale, scaled(centre)],
    )
