"""A report's PCK curves, and its sheet of the best, median and worst cases."""

import textwrap
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mp3d_jax.evaluation.clips import Clip
from mp3d_jax.evaluation.pose_table import corners
from mp3d_jax.evaluation.reports.report import Report
from mp3d_jax.evaluation.reports.tables import printable
from mp3d_jax.geometry.skeletons import Skeleton

_ROWS, _COLUMNS = {"Best": 0.0, "Median": 0.5, "Worst": 1.0}, 4
_TRUE, _FOUND = "#0072b2", "#e69f00"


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
    legend = [Line2D([], [], color=_TRUE), Line2D([], [], color=_FOUND)]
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
    _draw_pair(views[0], skeleton, [np.where(xy.any(1)[:, None], xy, np.nan) for xy in pixels])
    if folder is not None:
        _draw_image(views[0], clip, frame, folder)
    if len(views) > 1:
        pelvis = skeleton.indices("pelvis")
        poses_mm = [people.joints_mm[i] - people.joints_mm[i, pelvis] for people, i in sides]
        _draw_pair(views[1], skeleton, [pose[:, [2, 1]] for pose in poses_mm])
        views[1].set_xlabel("from the side", fontsize=8)
    return clip.frame_names[frame]


def _draw_pair(axes: Axes, skeleton: Skeleton, pair: list[Float[np.ndarray, "joint 2"]]) -> None:
    # `Skeleton.bones` joins no torso that has a thorax in the place of a neck.
    named = Skeleton(tuple("neck" if name == "thorax" else name for name in skeleton.joints))
    for xy, colour, width in zip(pair, (_TRUE, _FOUND), (3.5, 1.6), strict=True):
        axes.plot(*xy[np.array(named.bones, int).reshape(-1, 2)].T, color=colour, linewidth=width)
        axes.plot(*xy.T, ".", color=colour, markersize=2.5 * width)
    # Around the label alone, which a stray joint would otherwise shrink to a dot.
    low, high = np.nan_to_num(corners(pair[0][None])[:, 0])
    (x, y), reach = (low + high) / 2, 0.7 * max(*(high - low) * [1.5, 1], 1)
    axes.set(xlim=(x - reach / 1.5, x + reach / 1.5), ylim=(y + reach, y - reach))
    axes.set(xticks=[], yticks=[], aspect="equal")


def _draw_image(axes: Axes, clip: Clip, frame: int, folder: Path) -> None:
    if (folder / clip.files[0 if clip.decode else frame]).is_file():
        (image,) = clip.pixels(folder, [frame])
        size_px = clip.sizes_px[frame]
        width, height = np.where(np.isnan(size_px), image.shape[1::-1], size_px)
        axes.imshow(image, extent=(-0.5, width - 0.5, height - 0.5, -0.5))


def _caption(figure: Figure, text: str, width: int) -> None:
    figure.suptitle(textwrap.fill(printable(text), width), fontsize=9, parse_math=False)
