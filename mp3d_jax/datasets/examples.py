"""What every reader yields, whatever the dataset's own layout."""

import dataclasses
import io

import numpy as np
from jaxtyping import Bool, Float
from PIL import ExifTags, Image

from mp3d_jax.io.files import file_error
from mp3d_jax.io.media.pixels import as_rgb


@dataclasses.dataclass(frozen=True, eq=False)
class Photo:
    """An encoded image and its labelled people, in the joint order of its dataset."""

    name: str
    encoded: bytes
    boxes_xyxy_px: Float[np.ndarray, "person 4"]
    joints_px: Float[np.ndarray, "person joint 2"]
    labelled: Bool[np.ndarray, "person joint"]
    area_px: Float[np.ndarray, " person"]
    """The area that COCO's keypoint similarity is scaled by."""
    crowd: Bool[np.ndarray, " person"]
    joints_camera_m: Float[np.ndarray, "person joint 3"] | None = None
    """Of 3D datasets, even outside the image. NaN for a joint that is not known."""
    intrinsics_px: Float[np.ndarray, "4"] | None = None
    """Of 3D datasets: fx, fy, cx, cy. `joints_px` has the lens's distortion too."""


@dataclasses.dataclass(frozen=True, eq=False)
class Motion:
    """One clip of motion capture, with y up, in the joint order of `skeletons.MP3D`."""

    name: str
    subject: str
    joints_world_m: Float[np.ndarray, "frame joint 3"]
    """Scaled to a person of standard height."""
    rate_hz: float | None = None
    """Frames a second. AMC files do not record it."""


def upright_size(encoded: bytes) -> tuple[int, int]:
    """The width and height that `decode` gives, from the file's header alone."""
    with Image.open(io.BytesIO(encoded)) as image:
        sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.size[::-1] if sideways else image.size


def decode(photo: Photo) -> Image.Image:
    """Upright, as `mp3d predict` will see it."""
    try:
        return Image.fromarray(as_rgb(Image.open(io.BytesIO(photo.encoded))))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        problem = "cannot be decoded. Remove it from the labels, or mend it and delete prepared/."
        raise file_error(photo.name, problem) from error
