"""A report's tables, for the terminal, Markdown and LaTeX. Names and paths stay text in each."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from mp3d_jax.evaluation.benchmarks.published import ALL
from mp3d_jax.evaluation.reports.report import Report

_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {c: f"{{{c}}}" for c in "[]"}
_LATEX |= {
    character: f"\\text{name}{{}}"
    for character, name in zip(
        "\\~^<>|",
        ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"),
        strict=True,
    )
}


class Table(NamedTuple):
    title: str
    lines: list[list[str]]
    """The headings, and then the rows."""


def tables(report: Report) -> Iterator[Table]:
    """A column without any metric is left out."""
    paper = report.published
    for title, names in report.benchmark.protocol.tables.items():
        ours = {heading: report.metrics.get(name, {}) for heading, name in names.items()}
        ours = {h: x for h, x in ours.items() if any(map(math.isfinite, x.values()))}
        if not ours:
            continue
        theirs = {h: paper.metrics[names[h]] for h in ours if paper and names[h] in paper.metrics}
        rows = list(next(iter(ours.values())))
        if rows == [ALL]:  # The paper then gets a row, not columns.
            sides = {"Scored": ours} | ({"Paper": theirs} if theirs else {})
            lines = [["", *ours]]
            lines += [[n, *(_cell(x.get(h, {}), ALL) for h in ours)] for n, x in sides.items()]
        else:
            columns = [
                column
                for heading in ours
                for column in ((heading, ours[heading]), ("Paper", theirs.get(heading, {})))
                if column[1]
            ]
            lines = [["", *(heading for heading, _ in columns)]]
            lines += [[printable(row), *(_cell(x, row) for _, x in columns)] for row in rows]
        yield Table(f"{title} (paper: {paper.paper})" if paper and theirs else title, lines)


def show(report: Report) -> None:
    console = Console()
    console.print(Text(printable(report.caption)))
    for title, (headings, *rows) in tables(report):
        console.print(f"\n{title}", style="bold", highlight=False)
        table = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
        table.add_column(no_wrap=True)
        for heading in headings[1:]:
            table.add_column(heading.replace(", ", ",\n"), justify="right", overflow="fold")
        for row in rows:
            table.add_row(*map(Text, row))
        console.print(table)


def as_markdown(report: Report) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$@:])", r"\\\1", text)

    parts = [escaped(printable(report.caption))]
    for title, lines in tables(report):
        text = [f"| {' | '.join(map(escaped, line))} |" for line in lines]
        text.insert(1, "|---|" + "--:|" * (len(lines[0]) - 1))
        parts += [f"### {title}", "\n".join(text)]
    return "\n\n".join(parts) + "\n"


def as_latex(report: Report) -> str:
    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    parts = []
    for title, lines in tables(report):
        headings, *rows = (" & ".join(map(escaped, line)) + r" \\" for line in lines)
        caption = escaped(printable(f"{title}. {report.caption}"))
        parts += [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}"]
        parts += [rf"\begin{{tabular}}{{l{'r' * (len(lines[0]) - 1)}}}", r"\hline", headings]
        parts += [r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(parts)


def _cell(metrics: dict[str, float], row: str) -> str:
    return f"{metrics[row]:.1f}" if math.isfinite(metrics.get(row, math.nan)) else "-"


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
