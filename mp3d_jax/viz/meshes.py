"""Shaded bodies that hide each other, by a depth buffer in NumPy."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from mp3d_jax.geometry.distortion import distort
from mp3d_jax.scene import Body, Camera
from mp3d_jax.viz.canvas import SUPERSAMPLE, Canvas, Colour

_SHADES = 256
_LIGHT = np.array([-0.35, -0.55, -0.76], np.float32)
"""From behind the viewer, above and to the left."""
# Bodies are drawn as dressed mannequins: in one colour, the people of a photo would look naked.
_BARE, _SHIRT, _TROUSERS, _SHOES = _GARMENTS = range(4)
_WORN = dict.fromkeys(("spine1", "spine2", "spine3", "collar", "shoulder"), _SHIRT)
_WORN |= dict.fromkeys(("pelvis", "hip", "knee"), _TROUSERS)
_WORN |= dict.fromkeys(("ankle", "foot"), _SHOES)
_MANNEQUIN, _DENIM = (200, 210, 228), (50, 68, 115)


class Mesh(NamedTuple):
    xy: Float[np.ndarray, "vertex 2"]
    """On the canvas. A face with a corner at NaN is left out."""
    nearness: Float[np.ndarray, " vertex"]
    """Positive, and linear across the canvas: 1 / z in perspective."""
    normals: Float[np.ndarray, "vertex 3"]
    """In the viewer's axes: x right, y down, z forward."""
    faces: Int[np.ndarray, "face 3"]
    garment: Float[np.ndarray, " vertex"]
    """Rounded at each pixel, so that hems are sharp."""
    colour: Colour


def through_lens(
    rays: Float[np.ndarray, "vertex 2"], camera: Camera
) -> Float[np.ndarray, "vertex 2"]:
    """From x/z and y/z to the photo's pixels, counted from its top left corner as on a canvas."""
    xy_px = distort(rays, camera.distortion) * (camera.fx, camera.fy)
    return xy_px + np.add((camera.cx, camera.cy), 0.5)


def garments(body: Body) -> Float[np.ndarray, " vertex"]:
    worn = [_WORN.get(bone.rpartition("_")[2], _BARE) for bone in body.model.bones]
    return np.asarray(body.model.weights) @ np.array(worn, np.float32)


def vertex_normals(
    vertices: Float[np.ndarray, "vertex 3"], faces: Int[np.ndarray, "face 3"]
) -> Float[np.ndarray, "vertex 3"]:
    a, b, c = vertices.take(faces.T, axis=0)
    by_face = np.cross(b - a, c - a).T
    sums = np.stack([np.bincount(faces.ravel(), x.repeat(3), len(vertices)) for x in by_face], 1)
    sums[~sums.any(axis=1)] = 1  # Any direction will do for a vertex without a surface.
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32)


def draw_meshes(
    canvas: Canvas, meshes: Sequence[Mesh], window: Float[np.ndarray, "2 2"], opacity: float = 1.0
) -> None:
    """Draw within `window`, which is its top left and its bottom right corner."""
    if not meshes:
        return
    xy = np.concatenate([mesh.xy for mesh in meshes])
    low = np.fmax(np.fmin.reduce(xy), window[0]) * SUPERSAMPLE
    high = np.fmin(np.fmax.reduce(xy), window[1]) * SUPERSAMPLE
    if (high <= low).any():
        return
    corner = np.floor(low).astype(int)
    width, height = (np.ceil(high).astype(int) - corner).tolist()
    # A positive float sorts as its bits do, so one maximum finds the nearest point and its ink.
    nearest = np.zeros(height * width, np.int64)
    inks = [np.zeros((len(_GARMENTS) * _SHADES, 4), np.uint8)]
    for mesh in meshes:
        lit = 0.62 * (mesh.normals @ _LIGHT).clip(0) + 0.38 * np.abs(mesh.normals[:, 2])
        xy = mesh.xy * SUPERSAMPLE - corner - 0.5
        values = np.c_[xy, mesh.nearness, (_SHADES - 1) * lit, mesh.garment + 0.5]
        pixel, (nearness, shade, garment) = _fragments(values[mesh.faces], width, height)
        ramp = garment.clip(0, _SHOES).astype(np.int32) + len(_GARMENTS) * len(inks)
        ink = shade.clip(0, _SHADES - 1).astype(np.int32) + _SHADES * ramp
        np.maximum.at(nearest, pixel, nearness.view(np.int32).astype(np.int64) << 32 | ink)
        inks.append(_ramps(mesh.colour, opacity))
    nearest &= 2**32 - 1
    rgba = np.concatenate(inks).view(np.uint32).take(nearest)
    canvas.paste(Image.fromarray(rgba.view(np.uint8).reshape(height, width, 4)), corner)


@functools.lru_cache(maxsize=256)
def _ramps(colour: Colour, opacity: float) -> np.ndarray:
    """RGBA from dark to light, for each garment in turn."""
    trousers = 0.1 * np.array(colour) + 0.9 * np.array(_DENIM)
    light = np.linspace(0, 1, _SHADES)[:, None]
    rgb = np.array([_MANNEQUIN, colour, trousers, _MANNEQUIN])[:, None] * (0.3 + 0.7 * light)
    rgb = (rgb + (255 - rgb) * 0.2 * light**3).reshape(-1, 3)
    return np.c_[rgb, np.full(len(rgb), 255 * opacity)].round().astype(np.uint8)


def _fragments(
    corners: Float[np.ndarray, "face 3 5"], width: int, height: int
) -> tuple[Int[np.ndarray, " n"], Float[np.ndarray, "3 n"]]:
    """From x, y and three values at each corner: the pixels covered, and the values at each."""
    u, v = corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]
    area = u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0]
    facing = np.flatnonzero(area < -1e-9)  # Anticlockwise, with y down.
    corners, u, v, area = corners[facing], u[facing].T, v[facing].T, area[facing]
    per_x, per_y = (u[2:] * v[1] - v[2:] * u[1]) / area, (v[2:] * u[0] - u[2:] * v[0]) / area

    order = corners[..., 1].argsort(axis=1)
    top, middle, bottom = corners[np.arange(len(order)), order.T].swapaxes(1, 2)
    rows, y = _ranges(*(np.ceil(end[1]).clip(0, height).astype(int) for end in (top, bottom)))

    def crossing(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        slope = (b[0] - a[0]) / np.maximum(b[1] - a[1], 1e-12)
        return a[0].repeat(rows) + slope.repeat(rows) * (y - a[1].repeat(rows))

    long = crossing(top, bottom)
    short = np.where(y < middle[1].repeat(rows), crossing(top, middle), crossing(middle, bottom))
    left, right = np.ceil([np.fmin(long, short), np.fmax(long, short)]).clip(0, width).astype(int)
    top, per_x, per_y = (x.repeat(rows, axis=1) for x in (top, per_x, per_y))
    at_left = top[2:] + per_x * (left - top[0]) + per_y * (y - top[1])

    lengths, step = _ranges(np.zeros_like(left), right - left)
    at_left, per_x = (x.astype(np.float32).repeat(lengths, axis=1) for x in (at_left, per_x))
    return (y * width + left).repeat(lengths) + step, at_left + per_x * step.astype(np.float32)


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The length of each range, and all their integers in turn."""
    lengths = stops - starts
    return lengths, np.arange(lengths.sum()) + (stops - np.cumsum(lengths)).repeat(lengths)
