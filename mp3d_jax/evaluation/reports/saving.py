"""A report as files."""

import json
from pathlib import Path

from mp3d_jax.evaluation.reports.report import Report
from mp3d_jax.evaluation.reports.tables import as_latex, as_markdown
from mp3d_jax.io.files import replacing


def save_json(report: Report, path: Path) -> None:
    _write(path, json.dumps(report.as_json(), indent=1) + "\n")


def save(report: Report, folder: Path, images: Path | None = None) -> None:
    """Every form of the report. The sheet of cases shows the frames that are under `images`."""
    from mp3d_jax.evaluation.reports import pictures  # Matplotlib is slow to load.

    save_json(report, folder / "scores.json")
    _write(folder / "scores.md", as_markdown(report))
    _write(folder / "scores.tex", as_latex(report))
    drawn = {"curves": pictures.draw_curves(report), "cases": pictures.draw_cases(report, images)}
    for name, figure in drawn.items():
        with replacing(folder / f"{name}.png") as partial:
            figure.savefig(partial, format="png", dpi=120)


def _write(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
