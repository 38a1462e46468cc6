"""The whole picture: the overlay, the two 3D views and a caption."""

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from mp3d_jax.geometry.cameras import fov_from_focal
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.scene import Frame
from mp3d_jax.viz.canvas import BACKGROUND, INK, MUTED, Canvas
from mp3d_jax.viz.overlay import draw_overlay
from mp3d_jax.viz.skeletons import INFERRED_OPACITY, pale
from mp3d_jax.viz.stage import Stage
from mp3d_jax.viz.views import draw_oblique, draw_plan

# All even, as H.264 needs.
_HEIGHT = 720
_PHOTO_WIDTHS = (400, 1280)
_VIEW_WIDTH = 634
_PLAN_HEIGHT = 250
_CAPTION_HEIGHT = 48
_GAP = 6
PHOTO_PX = _PHOTO_WIDTHS[1]
"""A photo with this many pixels on its longer side is drawn as well as a larger one."""
_FOCAL_SOURCES = {
    "given": "as given",
    "exif": "from EXIF",
    "estimated": "estimated",
    "assumed": "assumed",
}


def draw_picture(
    frame: Frame,
    pixels: UInt8[np.ndarray, "height width 3"] | None,
    skeleton: Skeleton,
    stage: Stage,
) -> Image.Image:
    """Draw one frame, on a plain canvas if there are no `pixels`."""
    stage = stage.under(frame)
    aspect = frame.camera.width / frame.camera.height
    photo_width = 2 * round(np.clip(_HEIGHT * aspect, *_PHOTO_WIDTHS) / 2)
    left, plan_top = photo_width + _GAP, _HEIGHT - _PLAN_HEIGHT
    picture = Image.new("RGB", (left + _VIEW_WIDTH, _HEIGHT + _CAPTION_HEIGHT), BACKGROUND)
    picture.paste(draw_overlay(frame, pixels, skeleton, (photo_width, _HEIGHT)))
    picture.paste(draw_oblique(frame, skeleton, stage, (_VIEW_WIDTH, plan_top - _GAP)), (left, 0))
    picture.paste(draw_plan(frame, skeleton, stage, (_VIEW_WIDTH, _PLAN_HEIGHT)), (left, plan_top))
    picture.paste(_draw_caption(frame, picture.width), (0, _HEIGHT))
    return picture


def _draw_caption(frame: Frame, width: int) -> Image.Image:
    canvas = Canvas(Image.new("RGB", (width, _CAPTION_HEIGHT), BACKGROUND))
    camera, count, middle = frame.camera, len(frame.people), _CAPTION_HEIGHT / 2
    focal_px = camera.fx if camera.width >= camera.height else camera.fy
    spread = f" ± {camera.focal_sd:.0f}" if camera.focal_sd >= 0.5 else ""
    parts = [
        *([] if frame.time is None else [f"{frame.time:.2f} s"]),
        f"{count} {'person' if count == 1 else 'people'}",
        f"field of view {fov_from_focal(float(focal_px), camera.width, camera.height):.0f}°",
        f"focal length {focal_px:.0f}{spread} px, {_FOCAL_SOURCES[camera.focal_source]}",
    ]
    canvas.text((16, middle), "   ·   ".join(parts), 20 if width > 1200 else 17, INK)

    x, colour = width - 16.0, (255, 138, 40)
    for name, shade, opacity in (
        ("inferred", colour, INFERRED_OPACITY),
        ("right", colour, 1.0),
        ("left", pale(colour), 1.0),
    ):
        x -= canvas.text_width(name, 15)
        canvas.text((x, middle), name, 15, MUTED)
        canvas.line([(x - 28, middle), (x - 7, middle)], shade, 4 * opacity, opacity)
        x -= 46
    return canvas.finish()
