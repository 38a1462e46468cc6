"""A sheet of a dataset's examples with their labels, to check a reader by eye."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mp3d_jax.datasets.examples import Motion, Photo, decode
from mp3d_jax.geometry.skeletons import Skeleton

_TILE_PX, _CAPTION_PX, _COLUMNS = (960, 720), 40, 3
_PAPER, _INK, _FAINT, _BOX = "#161920", "#e8ecf3", "#919aac", "#46dc6e"
_SIDES = {"left": "#ff9030", "right": "#30b0ff"}
_POSES = 4
_MOTION_PX_PER_M = 260


def sheet(examples: Sequence[Photo | Motion], skeleton: Skeleton) -> Image.Image:
    """The subject's left is orange and their right blue. Regions to ignore have grey boxes."""
    (width, height), columns = _TILE_PX, min(len(examples), _COLUMNS)
    row_px = height + _CAPTION_PX
    page = Image.new("RGB", (columns * width, math.ceil(len(examples) / columns) * row_px), _PAPER)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(26)
    for i, example in enumerate(examples):
        x, y = i % columns * width, i // columns * row_px
        if isinstance(example, Photo):
            tile, caption = _photo(example, skeleton), example.name
        else:
            tile = _motion(example, skeleton)
            caption = f"{example.name}, {len(example.joints_world_m)} frames"
        page.paste(tile, (x, y + _CAPTION_PX))
        draw.text((x + 8, y + 6), caption[-60:], _INK, font)
    return page.reduce(2)  # Pillow draws without antialiasing.


def _photo(photo: Photo, skeleton: Skeleton) -> Image.Image:
    image = decode(photo)
    tile = ImageOps.contain(image, (_TILE_PX[0] - 8, _TILE_PX[1]))
    draw, scale = ImageDraw.Draw(tile), np.divide(tile.size, image.size)
    for person, box in enumerate(photo.boxes_xyxy_px):
        low, high = np.sort((box.reshape(2, 2) + 0.5) * scale - 0.5, axis=0).tolist()
        draw.rectangle([*low, *high], outline=_FAINT if photo.crowd[person] else _BOX, width=3)
        xy = (photo.joints_px[person] + 0.5) * scale - 0.5
        _figure(draw, xy, photo.labelled[person], skeleton)
        if photo.joints_camera_m is not None:
            depth = f"{np.nanmean(photo.joints_camera_m[person, :, 2]):.1f} m"
            draw.text((low[0] + 6, low[1] + 4), depth, _BOX, ImageFont.load_default(26))
    return tile


def _motion(motion: Motion, skeleton: Skeleton) -> Image.Image:
    """Frames from through the clip, seen from +z, with a line at y = 0."""
    tile = Image.new("RGB", _TILE_PX, _PAPER)
    draw, (width, height) = ImageDraw.Draw(tile), _TILE_PX
    floor = 0.9 * height
    draw.line([8, floor, width - 8, floor], _FAINT, 2)
    for i, share in enumerate((np.arange(_POSES) + 0.5) / _POSES):
        joints_m = motion.joints_world_m[int(share * len(motion.joints_world_m))]
        xy = (joints_m[:, :2] - [joints_m[:, 0].mean(), 0]) * [1, -1] * _MOTION_PX_PER_M
        at = np.array([(i + 0.5) / _POSES * width, floor])
        _figure(draw, xy + at, np.ones(len(skeleton), bool), skeleton)
    return tile


def _figure(
    draw: ImageDraw.ImageDraw,
    xy_px: Float[np.ndarray, "joint 2"],
    shown: Bool[np.ndarray, " joint"],
    skeleton: Skeleton,
) -> None:
    colours = [_SIDES.get(name.partition("_")[0], _INK) for name in skeleton.joints]
    for a, b in skeleton.bones:
        if shown[a] and shown[b]:
            colour = colours[a] if colours[a] == colours[b] else _INK
            draw.line(xy_px[[a, b]].ravel().tolist(), colour, 4)
    for joint in np.flatnonzero(shown):
        draw.circle(xy_px[joint].tolist(), 5, colours[joint])
