"""Warnings about results that deserve less trust than usual."""

import warnings
from collections.abc import Iterable, Sequence

from mp3d_jax.geometry.cameras import fov_from_focal
from mp3d_jax.geometry.people import People
from mp3d_jax.inference.lens import TESTED_FOV_DEG
from mp3d_jax.inference.origins import Origin
from mp3d_jax.inference.sequences import numbered_runs, people_carry_on
from mp3d_jax.io.stored import mapped, runs, stored
from mp3d_jax.scene import Camera, Frame

_FEWEST_FRAMES = 5


def warn_of_crowds(seen: Iterable[tuple[Origin, People]]) -> None:
    for source in dict.fromkeys(origin.source for origin, people in seen if people.overflow):
        warnings.warn(
            f"{source}: the crowd is more than the detector can count, so people may be missing. "
            "Use a larger copy of the image, or give --boxes.",
            stacklevel=3,
        )


def warn_of_frames(seen: Sequence[tuple[Origin, People]]) -> None:
    """Photos that were taken one by one, but look like the frames of a video."""
    shots = runs(seen, lambda a, b: a[0].shot == b[0].shot)
    photos = stored(shot[0] for shot in shots if len(shot) == 1 and shot[0][0].pixels is None)
    for run in numbered_runs([origin.source for origin, _ in photos]) or ():
        origins = mapped(lambda place: photos[place][0], list(run))
        people = mapped(lambda place: photos[place][1], list(run))
        one_size = len({origin.size_px for origin in origins}) == 1
        if len(run) >= _FEWEST_FRAMES and one_size and people_carry_on(people):
            warnings.warn(
                f"{origins[0].source} and the {len(run) - 1} after it look like the frames of a "
                "video. Add --sequence for lasting ids, one focal length and smooth motion.",
                stacklevel=3,
            )
            return


def warn_of_lenses(frames: Iterable[Frame]) -> None:
    """Once for a run, since one lens has usually taken all its files."""
    low, high = TESTED_FOV_DEG
    unusual = {
        frame.source: frame.camera
        for frame in frames
        if frame.people
        and frame.zoom == 1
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


def warn_of_zooms(frames: Iterable[Frame]) -> None:
    """A lens that is known has been changed, which its user may not expect."""
    known = (f for f in frames if f.zoom != 1 and f.camera.focal_source in ("given", "exif"))
    if frame := next(known, None):
        warnings.warn(
            f"{frame.source}: the camera zooms from frame {frame.index} on. The known focal length "
            "is taken as that at the start of the shot.",
            stacklevel=4,
        )


def _fov_deg(camera: Camera) -> float:
    focal_px = camera.fx if camera.width >= camera.height else camera.fy
    return fov_from_focal(focal_px, camera.width, camera.height)
