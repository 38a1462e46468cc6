import dataclasses
import json

import numpy as np
import pytest
from PIL import Image

from mp3d_jax.evaluation import evaluate, from_true_joints, save, show
from mp3d_jax.evaluation.benchmarks import published
from mp3d_jax.evaluation.reports.pictures import draw_cases, draw_curves
from mp3d_jax.evaluation.reports.tables import as_latex, as_markdown, tables
from tests.evaluation.sets import changed, rows_of


def test_the_paper_stands_beside_its_own_rows_and_protocol(suite):
    def first_table(report):
        return next(tables(report)).lines

    lines = first_table(changed(suite["setting 2"]))
    assert lines[1] == ["TS6", "100.0", "52.1", "100.0", "52.7", "100.0", "100.0"]
    assert lines[3][:3] == ["plain mean", "100.0", "-"]  # Theirs is over all 20 sequences.
    assert first_table(changed(suite["h36m"]))[1] == ["Walking", "0.0", "51.5", "0.0"]
    assert "Paper" not in first_table(changed(suite["panoptic"]))[0]
    coco = dataclasses.replace(suite["coco"], published=published.COCO)
    assert first_table(changed(coco))[2][:3] == ["Paper", "63.5", "86.2"]
    assert len(first_table(evaluate(coco, from_true_joints()))) == 2


def test_the_papers_rows_add_up_to_their_means():
    for paper in published.MUPOTS_SETTINGS.values():
        for metrics in paper.metrics.values():
            *rows, mean = metrics.values()
            assert np.mean(rows) == pytest.approx(mean, abs=0.1)


def test_names_stay_text(suite, capsys):
    report = changed(suite["3dhp"])
    name = "[b]a_b|<i>\\input{x}$^ 5%\x1b"
    report = dataclasses.replace(report, source=report.source._replace(name=name))
    assert r"\[b\]a\_b\|\<i\>\\input{x}\$^ 5%\\x1b" in as_markdown(report)
    assert r"{[}b{]}a\_b\textbar{}\textless{}i\textgreater{}\textbackslash{}input\{x\}\$" in (
        as_latex(report)
    )
    show(report)
    assert "[b]a_b|<i>" in capsys.readouterr().out


def test_curves_and_cases_show_the_errors(suite):
    def change(people):
        """The right knees of the six poses found in a clip are off by 145 mm, 290 mm..."""
        mm = people.joints_mm.copy()
        mm[:, people.skeleton.joints.index("right_knee"), 1] += 145 * np.arange(1, 7)
        return rows_of(people.replace(joints_mm=mm), slice(4))

    report = changed(suite["panoptic"], change)
    (relative,) = (x for x in draw_curves(report).axes[0].lines if x.get_label() == "relative")
    heights = dict(zip(*relative.get_data(), strict=True))
    assert [heights[mm] for mm in (0, 140, 150)] == pytest.approx([0, 5400 / 87, 5500 / 87])
    sheet = draw_cases(report, suite["panoptic"].data)
    titles = [case.get_suptitle() for case in sheet.subfigs]
    assert titles[0].startswith(f"Best, percentile 0: {145 / 14:.3g} mm")
    assert titles[-1].startswith(f"Worst, percentile 100: {4 * 145 / 15:.3g} mm")
    assert titles[-1].endswith("/000002.jpg") and "8 poses were missed" in sheet.get_suptitle()
    assert round(np.median(np.asarray(sheet.subfigs[-1].axes[0].images[0].get_array())) / 20) == 2


@pytest.mark.parametrize(("name", "found"), [("setting 1", 0), ("coco", 2)])
def test_every_form_is_saved_and_names_its_protocol_and_data(suite, tmp_path, name, found):
    benchmark = suite[name]
    save(changed(benchmark, lambda people: rows_of(people, slice(found))), tmp_path)
    about = json.loads((tmp_path / "scores.json").read_text(), parse_constant=pytest.fail)["about"]
    assert (about["protocol"], about["data"]) == (benchmark.protocol.name, str(benchmark.data))
    for text in ((tmp_path / f"scores.{suffix}").read_text() for suffix in ("md", "tex")):
        assert benchmark.protocol.name in text and benchmark.data.name in text
    for picture in ("curves.png", "cases.png"):
        with Image.open(tmp_path / picture) as image:
            assert np.asarray(image).std() > 0
