"""Pictures with a known lens: photos with EXIF, and views cut from 360° panoramas."""

import csv
import dataclasses
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image, ImageOps

from mp3d_jax.datasets.published import require
from mp3d_jax.io.files import reading

CANVAS_PX = (640, 448)
"""The longer and the shorter side of the default detector's input."""
_ASPECTS = (16 / 9, 16 / 9, 3 / 2, 4 / 3, 4 / 3, 1.0, 3 / 4, 9 / 16)

Pyramid = list[UInt8[np.ndarray, "_ _ 3"]]
"""One panorama at several sizes."""


class View(NamedTuple):
    """NaN stands for what is not known."""

    image: Image.Image
    log_focal: float
    """Of the focal length over the longer side."""
    pitch: float = math.nan
    """In radians, positive looking down."""
    roll: float = math.nan
    """In radians, positive where up points to the image's right."""


@dataclasses.dataclass(frozen=True)
class Listed:
    repository: str
    path: Path
    log_focal: float
    """NaN for a panorama."""


def read_list(table: Path, split: str) -> Iterator[Listed]:
    """The rows of one split. Each file lies at `REPOSITORY/PATH` beside the table."""
    with require(table, "docs/camera.md").open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["split"] == split]
    for row in rows:
        focal = float(row.get("focal_px", "nan")) / max(int(row["width"]), int(row["height"]))
        path = table.parent / row["repository"] / row["path"]
        yield Listed(row["repository"], path, math.log(focal))


def read_photo(path: Path, log_focal: float) -> View:
    return View(_read_image(path, 2 * CANVAS_PX[0]), log_focal)


def _read_image(path: Path, least_px: int) -> Image.Image:
    """Upright, and with a longer side of `least_px` or more if the file has that."""
    require(path, "the repository that its list names")
    with reading(path), Image.open(path) as image:
        scale = min(least_px / max(image.size), 1)
        image.draft("RGB", (round(image.width * scale), round(image.height * scale)))
        return ImageOps.exif_transpose(image).convert("RGB")


def _fitted_size(aspect: float) -> tuple[int, int]:
    height = min(CANVAS_PX[0] / max(aspect, 1), CANVAS_PX[1] / min(aspect, 1))
    return round(aspect * height), round(height)


def on_canvas(image: Image.Image) -> tuple[UInt8[np.ndarray, "height width 3"], np.ndarray]:
    """The image as the detector gets it, and the height and width that it fills."""
    width, height = _fitted_size(image.width / image.height)
    canvas = np.zeros((*(CANVAS_PX[::-1] if width >= height else CANVAS_PX), 3), np.uint8)
    canvas[:height, :width] = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    return canvas, np.array([height, width], np.int32)


def zoomed(view: View, zoom: float, aspect: float | None = None, turn: float = 0.0) -> View:
    """The middle of a view. `turn` rolls it, zooming further if a corner would be empty."""
    full = np.array(view.image.size, float)
    size = np.minimum(full, full[::-1] * [aspect, 1 / aspect]) if aspect else full
    turned = size * math.cos(turn) + size[::-1] * abs(math.sin(turn))
    size = size / max(zoom, *(turned / full))
    image = view.image
    if turn:
        image = image.rotate(-math.degrees(turn), Image.Resampling.BICUBIC)
    box = (*(full - size) / 2, *(full + size) / 2)
    image = image.resize(_fitted_size(size[0] / size[1]), Image.Resampling.BILINEAR, box)
    log_focal = view.log_focal + math.log(full.max() / size.max())
    return View(image, log_focal, view.pitch, view.roll + turn)


def random_zoom(view: View, rng: np.random.Generator) -> View:
    zoom = math.exp(max(rng.uniform(-0.45, 0.8), 0))
    wide = view.image.width > view.image.height and rng.random() < 0.3
    turn = rng.normal(0, 0.1) if rng.random() < 0.25 and math.isfinite(view.roll) else 0.0
    view = zoomed(view, zoom, 16 / 9 if wide else None, turn)
    return mirrored(view) if rng.random() < 0.5 else view


def mirrored(view: View) -> View:
    return view._replace(image=ImageOps.mirror(view.image), roll=-view.roll)


def read_panorama(path: Path) -> Pyramid:
    image = _read_image(path, 4096)
    return [np.asarray(image.reduce(factor)) for factor in (1, 2, 3)]


def random_view(panorama: Pyramid, rng: np.random.Generator) -> View:
    """Mostly as people hold cameras; some as cameras on walls and ceilings look down."""
    log_focal = float(np.clip(rng.normal(-0.2, 0.4), -1.0, 0.9))
    pitch = rng.uniform(10, 55) if rng.random() < 0.2 else rng.normal(3, 11)
    roll = rng.normal(0, 14 if rng.random() < 0.2 else 3)
    size = _fitted_size(rng.choice(_ASPECTS))
    view = cut_view(panorama, size, log_focal, *np.radians([rng.uniform(0, 360), pitch, roll]))
    return mirrored(view) if rng.random() < 0.5 else view


def cut_view(
    panorama: Pyramid,
    size: tuple[int, int],
    log_focal: float,
    yaw: float,
    pitch: float,
    roll: float,
) -> View:
    """What a pinhole camera sees of a level, equirectangular panorama."""
    focal_px = math.exp(log_focal) * max(size)
    # A panorama with more detail than the view would alias.
    pixels = min(panorama, key=lambda level: abs(math.log(level.shape[1] / (7 * focal_px))))
    x, y = ((np.arange(n, dtype=np.float32) - (n - 1) / 2) / focal_px for n in size)
    cos, sin = math.cos(roll), math.sin(roll)
    x, y = cos * x + sin * y[:, None], cos * y[:, None] - sin * x
    cos, sin = math.cos(pitch), math.sin(pitch)
    down, ahead = cos * y + sin, cos - sin * y
    column = (np.arctan2(x, ahead) + float(yaw)) / (2 * math.pi) * pixels.shape[1] - 0.5
    row = (np.arctan2(down, np.hypot(x, ahead)) / math.pi + 0.5) * pixels.shape[0] - 0.5
    return View(Image.fromarray(_sampled(pixels, row, column)), log_focal, pitch, roll)


def _sampled(
    pixels: UInt8[np.ndarray, "_ _ 3"],
    row: Float[np.ndarray, "height width"],
    column: Float[np.ndarray, "height width"],
) -> UInt8[np.ndarray, "height width 3"]:
    """Bilinear, and around the seam."""
    height, width, _ = pixels.shape
    row = np.clip(row, 0, height - 1.001)
    top, left = np.floor(row), np.floor(column)
    down, right = (row - top)[..., None], (column - left)[..., None]
    start, flat = top.astype(np.int32) * width, pixels.reshape(-1, 3)
    sides = [start + (left.astype(np.int32) + i) % width for i in (0, 1)]
    a, b, c, d = (flat.take(s + i, axis=0).astype(np.float32) for i in (0, width) for s in sides)
    upper, lower = a + (b - a) * right, c + (d - c) * right
    return (upper + (lower - upper) * down + 0.5).astype(np.uint8)


def degraded(view: View, rng: np.random.Generator) -> View:
    """Some views become small, compressed frames, and a few lose their colour."""
    image = view.image.convert("L").convert("RGB") if rng.random() < 0.04 else view.image
    if rng.random() < 0.35:
        scale, file = rng.uniform(0.45, 1), io.BytesIO()
        image = image.resize((round(image.width * scale), round(image.height * scale)))
        image.save(file, "JPEG", quality=int(rng.integers(35, 90)))
        image = Image.open(file)
    return view._replace(image=image)
