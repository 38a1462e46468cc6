import re
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from PIL import Image

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"


def blocks(language):
    return "".join(re.findall(f"```{language}\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL))


def numbers(text):
    return [float(number) for number in re.findall(r"-?\d+\.?\d*", text)]


def test_the_page_runs_and_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(compile(blocks("python"), PAGE, "exec"), names)
    assert_allclose(numbers(capsys.readouterr().out), numbers(blocks("text")), rtol=0.02)
    assert names["ranged"].converged
    assert np.asarray(Image.open("tutorial.png")).std() > 10

    # Each plotted surface has its floor at the solver's cost.
    for _, values, result in names["panels"]:
        assert -1e-3 < values.min() - result.cost < 0.2
