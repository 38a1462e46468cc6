"""Skeletons or bodies, and labels, on the photo."""

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.measure import distance_from_camera
from mp3d_jax.scene import Frame
from mp3d_jax.viz.canvas import BACKGROUND, Canvas
from mp3d_jax.viz.skeletons import colour_of, draw_person

_BLANK = (52, 57, 70)
_BODY_OPACITY = 0.92
_NEAREST_M = 0.02


def draw_overlay(
    frame: Frame,
    pixels: UInt8[np.ndarray, "height width 3"] | None,
    skeleton: Skeleton,
    size: tuple[int, int],
) -> Image.Image:
    """The photo fitted into `size`, or a plain canvas of its shape, with everyone on it."""
    image_size = np.array([frame.camera.width, frame.camera.height])
    fitted = np.maximum(np.rint(image_size * (size / image_size).min()), 1)
    corner = (size - fitted) // 2
    background = Image.new("RGB", size, BACKGROUND)
    photo = _resized(pixels, (int(fitted[0]), int(fitted[1])))
    background.paste(photo, (int(corner[0]), int(corner[1])))

    canvas = Canvas(background)
    people = sorted(frame.people, key=lambda p: -np.nan_to_num(distance_from_camera(p).metres))
    # The image's integer coordinates are pixel centres; the canvas's are corners.
    joints = [(np.asarray(p.joints_image) + 0.5) * fitted / image_size + corner for p in people]
    known = [xy[np.isfinite(xy).all(axis=1)] for xy in joints]
    spans = [np.ptp(xy, axis=0).max() if len(xy) else 0 for xy in known]
    for person, xy, span in zip(people, joints, spans, strict=True):
        if person.body is None:
            draw_person(canvas, person, xy, skeleton, float(np.clip(span / 50, 2, 7)))
    if any(person.body for person in people):
        _draw_bodies(canvas, frame, np.stack([corner, corner + fitted]))
    for person, xy, span in reversed(list(zip(people, known, spans, strict=True))):
        if not len(xy):
            continue
        top = np.array([np.median(xy[:, 0]), xy[:, 1].min() - 6 - 0.03 * span])
        metres = distance_from_camera(person).metres
        text = f"#{person.id}" + (f"  {metres:.1f} m" if np.isfinite(metres) else "")
        canvas.tag(top, text, 20 if len(people) <= 8 else 13, colour_of(person))
    return canvas.finish()


def _draw_bodies(canvas: Canvas, frame: Frame, window: Float[np.ndarray, "2 2"]) -> None:
    """`window` is where the photo lies on the canvas."""
    from mp3d_jax.viz.meshes import Mesh, draw_meshes, garments, through_lens, vertex_normals

    camera, meshes = frame.camera, []
    zoom = (window[1] - window[0]) / (camera.width, camera.height)
    for person in frame.people:
        if body := person.body:
            vertices = body.vertices
            nearness = 1 / np.where(vertices[:, 2] > _NEAREST_M, vertices[:, 2], np.nan)
            xy = through_lens(vertices[:, :2] * nearness[:, None], camera) * zoom + window[0]
            normals = vertex_normals(vertices, body.faces)
            meshes.append(
                Mesh(xy, nearness, normals, body.faces, garments(body), colour_of(person))
            )
    draw_meshes(canvas, meshes, window, _BODY_OPACITY)


def _resized(
    pixels: UInt8[np.ndarray, "height width 3"] | None, size: tuple[int, int]
) -> Image.Image:
    if pixels is None:
        return Image.new("RGB", size, _BLANK)
    # Filtering every pixel of a huge photo would take longer than the rest of the picture.
    step = max(min(pixels.shape[1] // size[0], pixels.shape[0] // size[1]) // 2, 1)
    return Image.fromarray(pixels[::step, ::step]).resize(size, Image.Resampling.BICUBIC)
