"""A report's PCK curves, and its sheet of the best, median and worst cases."""

import textwrap
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from PIL import Image

from mp3d_jax.evaluation.clips import Clip
from mp3d_jax.evaluation.pose_table import corners
from mp3d_jax.evaluation.reports.report import Report
from mp3d_jax.evaluation.reports.tables import printable
from mp3d_jax.geometry.skeletons import Skeleton
from mp3d_jax.viz.canvas import Canvas
from mp3d_jax.viz.skeletons import draw_skeleton

_ROWS, _COLUMNS = {"Best": 0.0, "Median": 0.5, "Worst": 1.0}, 4
_TRUE, _FOUND = (0, 114, 178), (230, 159, 0)
_TILE_PX = (240, 360)


def draw_curves(report: Report) -> Figure:
    figure = Figure((6.4, 5.2), layout="constrained")
    axes, curves = figure.subplots(), report.as_json()["curves"]
    thresholds = curves.pop("thresholds")
    for name, values in curves.items():
        if None not in values:
            axes.plot(thresholds, values, label=name.replace("_", ", "))
    unit = report.benchmark.protocol.scale.unit
    axes.set(xlabel=f"Threshold ({unit})", ylabel="Joints within it (%)")
    axes.set(xlim=(0, thresholds[-1]), ylim=(0, 101))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    _caption(figure, report.caption, 85)
    return figure


def draw_cases(report: Report, folder: Path | None = None) -> Figure:
    """People at percentiles of their mean error, on their images if `folder` has them."""
    errors = report.scores.error
    ranked = np.flatnonzero(np.isfinite(errors))
    ranked = ranked[errors[ranked].argsort(kind="stable")]
    views = 2 if 3 in report.benchmark.protocol.spaces else 1
    figure = Figure((8 + 4 * views, 10), layout="constrained")
    # A percentile apart, since neighbours in rank are often neighbours in time.
    step = max(len(ranked) // 100, 1)
    spare = max(len(ranked) - 1 - step * (_COLUMNS - 1), 0)
    cases = figure.subfigures(len(_ROWS), _COLUMNS, squeeze=False)
    for row, (name, share) in zip(cases, _ROWS.items(), strict=True):
        for case, rank in zip(row, range(round(share * spare), len(ranked), step), strict=False):
            person, percentile = int(ranked[rank]), round(100 * rank / max(len(ranked) - 1, 1))
            where = _draw_case(np.ravel(case.subplots(1, views)).tolist(), report, person, folder)
            error = f"{errors[person]:.3g} {report.benchmark.protocol.scale.unit}"
            title = f"{name}, percentile {percentile}: {error}\n{printable(where)[-48:]}"
            case.suptitle(title, fontsize=9, parse_math=False)
    legend = [Line2D([], [], color=f"#{bytes(colour).hex()}") for colour in (_TRUE, _FOUND)]
    figure.legend(legend, ["Label", "Prediction"], loc="outside lower center", ncols=2)
    missed = len(errors) - len(ranked)
    note = f" {missed:,} poses were missed, and are not ranked." if missed else ""
    _caption(figure, report.caption + note, 110 + 45 * views)
    return figure


def _draw_case(views: list[Axes], report: Report, person: int, folder: Path | None) -> str:
    """Returns the name of the frame."""
    skeleton, frame = report.benchmark.protocol.skeleton, int(report.true.frame[person])
    for clip in report.benchmark.clips:
        if frame < len(clip):
            break
        frame -= len(clip)
    sides = [(report.true.renamed(skeleton), person), (report.found, report.scores.match[person])]
    pixels = [people.joints_px[i] for people, i in sides]
    # Prediction files put a joint that was not found at (0, 0).
    pixels = [np.where(xy.any(axis=1, keepdims=True), xy + 0.5, np.nan) for xy in pixels]
    _draw_pair(views[0], skeleton, pixels, _image(clip, frame, folder) if folder else None)
    if len(views) > 1:
        pelvis = skeleton.indices("pelvis")
        poses_mm = [people.joints_mm[i] - people.joints_mm[i, pelvis] for people, i in sides]
        _draw_pair(views[1], skeleton, [pose[:, [2, 1]] for pose in poses_mm])
        views[1].set_xlabel("from the side", fontsize=8)
    return clip.frame_names[frame]


def _draw_pair(
    axes: Axes,
    skeleton: Skeleton,
    pair: list[Float[np.ndarray, "joint 2"]],
    image: Image.Image | None = None,
) -> None:
    # Around the label alone, which a stray joint would otherwise shrink to a dot.
    low, high = np.nan_to_num(corners(pair[0][None])[:, 0])
    zoom = 0.7 * float(np.min(_TILE_PX / np.maximum(high - low, 1)))
    corner = (low + high) / 2 - np.divide(_TILE_PX, 2 * zoom)
    tile = Image.new("RGB", _TILE_PX, "white")
    if image:
        window = np.r_[corner, corner + np.divide(_TILE_PX, zoom)].tolist()
        tile = image.transform(_TILE_PX, Image.Transform.EXTENT, window, Image.Resampling.BILINEAR)
    canvas = Canvas(tile)
    # `Skeleton.bones` joins no torso that has a thorax in the place of a neck.
    named = Skeleton(tuple("neck" if name == "thorax" else name for name in skeleton.joints))
    for xy, colour, width in zip(pair, (_TRUE, _FOUND), (6.0, 2.5), strict=True):
        draw_skeleton(canvas, (xy - corner) * zoom, named.bones, colour, width)
    axes.imshow(canvas.finish())
    axes.set(xticks=[], yticks=[])


def _image(clip: Clip, frame: int, folder: Path) -> Image.Image | None:
    """At the size that its labels are for."""
    if not (folder / clip.files[0 if clip.decode else frame]).is_file():
        return None
    (pixels,), size_px = clip.pixels(folder, [frame]), clip.sizes_px[frame]
    width, height = np.where(np.isnan(size_px), pixels.shape[1::-1], size_px).astype(int)
    return Image.fromarray(pixels).resize((width, height))


def _caption(figure: Figure, text: str, width: int) -> None:
    figure.suptitle(textwrap.fill(printable(text), width), fontsize=9, parse_math=False)
