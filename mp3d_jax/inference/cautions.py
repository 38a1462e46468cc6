"""Warnings about results that deserve less trust than usual."""

import warnings
from collections.abc import Iterable

from mp3d_jax.geometry.cameras import fov_from_focal
from mp3d_jax.geometry.people import People
from mp3d_jax.inference.lens import TESTED_FOV_DEG
from mp3d_jax.inference.origins import Origin
from mp3d_jax.scene import Camera, Frame


def warn_of_crowds(seen: Iterable[tuple[Origin, People]]) -> None:
    for source in dict.fromkeys(origin.source for origin, people in seen if people.overflow):
        warnings.warn(
            f"{source}: the crowd is more than the detector can count, so people may be missing. "
            "Use a larger copy of the image, or give --boxes.",
            stacklevel=3,
        )


def warn_of_lenses(frames: Iterable[Frame]) -> None:
    """Once for a run, since one lens has usually taken all its files."""
    low, high = TESTED_FOV_DEG
    unusual = {
        frame.source: frame.camera
        for frame in frames
        if frame.people
        and frame.camera.focal_source in ("given", "exif")
        and not low <= round(_fov_deg(frame.camera)) <= high
    }
    if unusual:
        (source, camera), *others = unusual.items()
        more = f" (and {len(others)} more)" if others else ""
        warnings.warn(
            f"{source}{more}: a focal length of {camera.fx:.0f} px spans {_fov_deg(camera):.0f} "
            f"degrees of the longer side, outside the tested range of {low} to {high}. "
            f"Check that it is right for {camera.width}x{camera.height} pixels.",
            stacklevel=4,
        )


def _fov_deg(camera: Camera) -> float:
    focal_px = camera.fx if camera.width >= camera.height else camera.fy
    return fov_from_focal(focal_px, camera.width, camera.height)
