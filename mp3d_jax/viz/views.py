"""The scene in 3D, in parallel projection: from the side and above, and from straight above."""

import dataclasses
import itertools
import math

import numpy as np
from jaxtyping import Float
from PIL import Image

from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.measure import distance_from_camera
from mp3d_jax.scene import Camera, Frame, Person
from mp3d_jax.viz.canvas import BACKGROUND, INK, MUTED, PANEL, Canvas
from mp3d_jax.viz.skeletons import colour_of, draw_person
from mp3d_jax.viz.stage import Stage

_AZIMUTH = math.radians(27)
_ELEVATION = math.radians(20)
_FLOOR = (44, 50, 64)
_GRID = (72, 80, 100)


@dataclasses.dataclass(frozen=True, eq=False)
class _View:
    axes: Float[np.ndarray, "2 3"]
    """The screen's right and down, in the stage's axes."""
    px_per_m: float
    origin_px: Float[np.ndarray, "2"]

    def __call__(self, stage_m: Float[np.ndarray, "*point 3"]) -> Float[np.ndarray, "*point 2"]:
        return stage_m @ self.axes.T * self.px_per_m + self.origin_px


def draw_oblique(
    frame: Frame, skeleton: Skeleton, stage: Stage, size: tuple[int, int]
) -> Image.Image:
    """The people on a floor grid, seen from above and to the right of the camera."""
    canvas = Canvas(Image.new("RGB", size, PANEL))
    right = np.array([math.cos(_AZIMUTH), math.sin(_AZIMUTH), 0.0])
    ahead = np.array([-right[1], right[0], 0.0]) * math.cos(_ELEVATION)
    ahead[2] = -math.sin(_ELEVATION)
    axes = np.stack([right, np.cross(ahead, right)])
    view = _fit(axes, _corners(stage.low_m, stage.high_m), canvas, (44, 18))
    _draw_floor(canvas, view, stage)

    people = [(person, stage.joints_m(person)) for person in frame.people if stage.holds(person)]
    people.sort(key=lambda pair: -stage.centre_m(pair[0]) @ ahead)
    width = float(np.clip(0.045 * view.px_per_m, 1.5, 5))
    for person, joints_m in people:
        shadow = view(joints_m * [1, 1, 0] + [0, 0, stage.low_m[2]])
        for a, b in skeleton.bones:
            canvas.line(shadow[[a, b]], BACKGROUND, 1.3 * width, 0.7)
        # Without a plumb line, someone above the floor would seem to stand further back on it.
        lowest = np.nanargmin(joints_m[:, 2])
        canvas.line([shadow[lowest], view(joints_m[lowest])], colour_of(person), 1.0, 0.5)
        canvas.dot(shadow[lowest], 0.6 * width, colour_of(person), 0.5)
    for person, joints_m in people:
        if person.body is None:
            draw_person(canvas, person, view(joints_m), skeleton, width)
    if any(person.body for person, _ in people):
        _draw_bodies(canvas, view, stage, [person for person, _ in people])

    _title(canvas, "3D view")
    if not frame.people:
        canvas.text(canvas.size * [0.5, 0.3], "Nobody found", 20, INK, "mm")
    elif far := len(frame.people) - len(people):
        canvas.text((size[0] - 14, 20), f"{far} more out of view", 14, MUTED, "rm")
    return canvas.finish()


def draw_plan(frame: Frame, skeleton: Skeleton, stage: Stage, size: tuple[int, int]) -> Image.Image:
    """The camera on the left, its field of view, and each person with their depth's spread."""
    canvas = Canvas(Image.new("RGB", size, PANEL))
    # Room on both sides of the camera, and beyond the furthest person for their bar.
    camera_m = np.outer([-0.12, 0.12], [stage.high_m[1], 0, 0])
    in_view_m = np.vstack([camera_m, _corners(stage.low_m, stage.high_m * [1, 1.1, 1])])
    view = _fit(np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0]]), in_view_m, canvas, (40, 30))
    _draw_ranges(canvas, view)
    _draw_camera(canvas, view, frame.camera, stage)

    width = float(np.clip(0.04 * view.px_per_m, 1.5, 3))
    for person in frame.people:
        joints_m, colour = stage.joints_m(person), colour_of(person)
        centre_m, (metres, sd) = stage.centre_m(person), distance_from_camera(person)
        if np.isnan(metres):
            continue
        centre = view(centre_m)
        if not ((centre >= 0) & (centre <= canvas.size)).all():
            canvas.tag(centre, f"#{person.id}  {metres:.0f} m", 12, colour)
            continue
        spread = np.fmin(sd / max(metres, 1e-3), 1.0)
        bar = view(np.outer([1 - spread, 1 + spread], centre_m))
        canvas.line(bar, colour, 3 * width, 0.3)
        draw_person(canvas, person, view(joints_m), skeleton, width)
        if len(frame.people) <= 8:
            canvas.tag(centre - [0, 5 + 0.3 * view.px_per_m], f"#{person.id}", 13, colour)
    _title(canvas, "From above")
    canvas.text((size[0] - 14, 20), "bars: depth ± 1 sd", 14, MUTED, "rm")
    return canvas.finish()


def _draw_bodies(canvas: Canvas, view: _View, stage: Stage, people: list[Person]) -> None:
    from mp3d_jax.viz.meshes import Mesh, draw_meshes, garments, vertex_normals

    R_view_stage, meshes = np.vstack([view.axes, np.cross(*view.axes)]), []
    behind_all_m = (_corners(stage.low_m, stage.high_m) @ R_view_stage[2]).max() + 100
    for person in people:
        if body := person.body:
            stage_m = body.vertices @ stage.R_stage_cam.T
            view_m = stage_m @ R_view_stage.T
            nearness, normals = behind_all_m - view_m[:, 2], vertex_normals(view_m, body.faces)
            look = garments(body), colour_of(person)
            meshes.append(Mesh(view(stage_m), nearness, normals, body.faces, *look))
    draw_meshes(canvas, meshes, np.outer([0, 1], canvas.size))


def _draw_floor(canvas: Canvas, view: _View, stage: Stage) -> None:
    (left, near, floor), (right, far, _) = stage.low_m, stage.high_m
    step_m = _grid_step_m(max(right - left, far - near) / 12)
    canvas.polygon(view(_corners(stage.low_m, stage.high_m)[[0, 2, 6, 4]]), _FLOOR)
    for x in np.arange(math.ceil(left / step_m), right / step_m) * step_m:
        canvas.line(view(np.array([[x, near, floor], [x, far, floor]])), _GRID, 1.0)
    for i, y in enumerate(np.arange(math.ceil(near / step_m), far / step_m) * step_m):
        ends = view(np.array([[left, y, floor], [right, y, floor]]))
        canvas.line(ends, _GRID, 1.0)
        if i % math.ceil(44 / (step_m * view.px_per_m)) == 0:
            canvas.text(np.add(ends[1], (9, 6)), f"{y:g} m", 13, MUTED)


def _draw_ranges(canvas: Canvas, view: _View) -> None:
    step_m = _grid_step_m(48 / view.px_per_m)
    width, height = canvas.size
    for y in np.arange(step_m, (width - 20 - view.origin_px[0]) / view.px_per_m, step_m):
        column = view(np.array([0.0, y, 0.0]))[0]
        canvas.line([(column, 34), (column, height - 26)], _GRID, 1.0, 0.6)
        canvas.text((column, height - 14), f"{y:g} m", 13, MUTED, "mm")


def _draw_camera(canvas: Canvas, view: _View, camera: Camera, stage: Stage) -> None:
    edges = [[(u - camera.cx) / camera.fx, 0.0, 1.0] for u in (-0.5, camera.width - 0.5)]
    rays = np.array(edges) @ stage.R_stage_cam.T
    ends = view(rays / rays[:, 1:2].clip(0.1) * canvas.size[0] / view.px_per_m)
    canvas.polygon([view.origin_px, *ends], INK, 0.06)
    canvas.line([ends[0], view.origin_px, ends[1]], INK, 1.0, 0.3)
    body = [(0, -7), (-8, -3), (-8, -8), (-26, -8), (-26, 8), (-8, 8), (-8, 3), (0, 7)]
    canvas.polygon(view.origin_px + body, INK)


def _title(canvas: Canvas, text: str) -> None:
    canvas.text((14, 20), text, 16, INK)


def _fit(
    axes: Float[np.ndarray, "2 3"],
    points_m: Float[np.ndarray, "point 3"],
    canvas: Canvas,
    margin_px: tuple[int, int],
) -> _View:
    flat_m = points_m @ axes.T
    low_m, high_m = flat_m.min(axis=0), flat_m.max(axis=0)
    px_per_m = float(((canvas.size - 2 * np.array(margin_px)) / (high_m - low_m)).min())
    return _View(axes, px_per_m, canvas.size / 2 - (low_m + high_m) / 2 * px_per_m)


def _corners(
    low_m: Float[np.ndarray, "3"], high_m: Float[np.ndarray, "3"]
) -> Float[np.ndarray, "8 3"]:
    return np.array(list(itertools.product(*zip(low_m, high_m, strict=True))))


def _grid_step_m(at_least_m: float) -> float:
    """The next of 1, 2, 5, 10, 20, ... metres."""
    decade = 10.0 ** math.floor(math.log10(max(at_least_m, 1)))
    return next(n * decade for n in (1, 2, 5, 10) if n * decade >= at_least_m)
