"""What every reader yields, whatever the dataset's own layout."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float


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
    """Of 3D datasets. Every joint has one, even outside the image."""
    intrinsics_px: Float[np.ndarray, "4"] | None = None
    """Of 3D datasets: fx, fy, cx, cy. `joints_px` has the lens's distortion too."""


@dataclasses.dataclass(frozen=True, eq=False)
class Motion:
    """One clip of motion capture, with y up, in the joint order of `skeletons.MP3D`."""

    name: str
    subject: str
    joints_world_m: Float[np.ndarray, "frame joint 3"]
    """Scaled to a person of standard height."""
