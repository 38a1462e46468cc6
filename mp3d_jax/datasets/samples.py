"""A sheet of a dataset's examples with their labels, to check a reader by eye."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mp3d_jax.datasets.examples import Motion, Photo, decode
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.viz.canvas import BACKGROUND, INK, MUTED, Canvas
from mp3d_jax.viz.skeletons import draw_skeleton

_TILE_PX, _CAPTION_PX, _COLUMNS = (480, 360), 20, 3
_BOX = (70, 220, 110)
_SIDES = {"left": (255, 144, 48), "right": (48, 176, 255)}
_POSES = 4
_MOTION_PX_PER_M = 130


def sheet(examples: Sequence[Photo | Motion], skeleton: Skeleton) -> Image.Image:
    """The subject's left is orange and their right blue. Regions to ignore have grey boxes."""
    (width, height), columns = _TILE_PX, min(len(examples), _COLUMNS)
    row_px, rows = height + _CAPTION_PX, math.ceil(len(examples) / columns)
    page = Image.new("RGB", (columns * width, rows * row_px), BACKGROUND)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(13)
    for i, example in enumerate(examples):
        x, y = i % columns * width, i // columns * row_px
        if isinstance(example, Photo):
            tile, caption = _photo(example, skeleton), example.name
        else:
            tile = _motion(example, skeleton)
            caption = f"{example.name}, {len(example.joints_world_m)} frames"
        page.paste(tile, (x, y + _CAPTION_PX))
        draw.text((x + 4, y + 3), caption[-60:], INK, font)
    return page


def _photo(photo: Photo, skeleton: Skeleton) -> Image.Image:
    image = decode(photo)
    canvas = Canvas(ImageOps.contain(image, (_TILE_PX[0] - 4, _TILE_PX[1])))
    scale = canvas.size / image.size
    for person, box in enumerate(photo.boxes_xyxy_px):
        corners = np.sort((box.reshape(2, 2) + 0.5) * scale, axis=0)
        canvas.box(corners.ravel(), MUTED if photo.crowd[person] else _BOX, 1.5)
        xy = (photo.joints_px[person] + 0.5) * scale
        _draw_sides(canvas, np.where(photo.labelled[person][:, None], xy, np.nan), skeleton)
        if photo.joints_camera_m is not None:
            depth = f"{np.nanmean(photo.joints_camera_m[person, :, 2]):.1f} m"
            canvas.text(np.add(corners[0], (3, 10)), depth, 13, _BOX)
    return canvas.finish()


def _motion(motion: Motion, skeleton: Skeleton) -> Image.Image:
    """Frames from through the clip, seen from +z, with a line at y = 0."""
    canvas, (width, height) = Canvas(Image.new("RGB", _TILE_PX, BACKGROUND)), _TILE_PX
    floor = 0.9 * height
    canvas.line([4, floor, width - 4, floor], MUTED, 1.0)
    for share in (np.arange(_POSES) + 0.5) / _POSES:
        joints_m = motion.joints_world_m[int(share * len(motion.joints_world_m))]
        xy = (joints_m[:, :2] - [joints_m[:, 0].mean(), 0]) * [1, -1] * _MOTION_PX_PER_M
        _draw_sides(canvas, np.add(xy, (share * width, floor)), skeleton)
    return canvas.finish()


def _draw_sides(canvas: Canvas, xy: Float[np.ndarray, "joint 2"], skeleton: Skeleton) -> None:
    colours = [_SIDES.get(name.partition("_")[0], INK) for name in skeleton.joints]
    draw_skeleton(canvas, xy, skeleton.bones, colours, 2.5)
